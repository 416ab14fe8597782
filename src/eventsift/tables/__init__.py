"""Files and frames in, typed and joined; results out."""

from eventsift.options import TableOptions
from eventsift.tables.cells.clock import Clock, read_time
from eventsift.tables.cells.columns import LABEL, TIME, WEIGHT, Column, Role
from eventsift.tables.cells.durations import (
    LONGEST,
    describe_duration,
    format_duration,
    parse_duration,
)
from eventsift.tables.cells.labels import is_positive
from eventsift.tables.cells.values import as_number, as_text
from eventsift.tables.files.formats import is_table, stem
from eventsift.tables.files.reading import Source, read_table, sources_in
from eventsift.tables.files.writing import check_output, write_table
from eventsift.tables.inference.layout import Files, check_one_label, learn_layout, sources_of
from eventsift.tables.raw import RawTable, find_column, listing, match_column
from eventsift.tables.sampling import sample_by_content, sample_by_key
from eventsift.tables.schema.joins import Join, Target
from eventsift.tables.schema.layout import Layout
from eventsift.tables.schema.logs import (
    LOG,
    ROWS,
    Log,
    full_name,
    option_for,
    stored_name,
    table_stored_as,
    title_of,
)
from eventsift.tables.schema.options import LogRequest, columns_named, log_sources, parse_logs
from eventsift.tables.schema.side_tables import Sides

__all__ = [
    "LABEL",
    "LOG",
    "LONGEST",
    "ROWS",
    "TIME",
    "WEIGHT",
    "Clock",
    "Column",
    "Files",
    "Join",
    "Layout",
    "Log",
    "LogRequest",
    "RawTable",
    "Role",
    "Sides",
    "Source",
    "TableOptions",
    "Target",
    "as_number",
    "as_text",
    "check_one_label",
    "check_output",
    "columns_named",
    "describe_duration",
    "find_column",
    "format_duration",
    "full_name",
    "is_positive",
    "is_table",
    "learn_layout",
    "listing",
    "log_sources",
    "match_column",
    "option_for",
    "parse_duration",
    "parse_logs",
    "read_table",
    "read_time",
    "sample_by_content",
    "sample_by_key",
    "sources_in",
    "sources_of",
    "stem",
    "stored_name",
    "table_stored_as",
    "title_of",
    "write_table",
]
