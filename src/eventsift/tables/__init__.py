"""Files and frames in; roles of columns; joins; results out."""

from eventsift.tables.clock import Clock, read_time
from eventsift.tables.columns import LABEL, TIME, WEIGHT, Column, Role
from eventsift.tables.durations import describe_duration, format_duration, parse_duration
from eventsift.tables.formats import is_table, stem
from eventsift.tables.layout import Layout
from eventsift.tables.learning import Files, check_one_label, learn_layout
from eventsift.tables.options import TableOptions
from eventsift.tables.raw import RawTable, find_column, listing, match_column
from eventsift.tables.reading import Source, read_table, sources_in
from eventsift.tables.sides import Sides
from eventsift.tables.values import as_number, as_text
from eventsift.tables.writing import check_output, write_table

__all__ = [
    "LABEL",
    "TIME",
    "WEIGHT",
    "Clock",
    "Column",
    "Files",
    "Layout",
    "RawTable",
    "Role",
    "Sides",
    "Source",
    "TableOptions",
    "as_number",
    "as_text",
    "check_one_label",
    "check_output",
    "describe_duration",
    "find_column",
    "format_duration",
    "is_table",
    "learn_layout",
    "listing",
    "match_column",
    "parse_duration",
    "read_table",
    "read_time",
    "sources_in",
    "stem",
    "write_table",
]
