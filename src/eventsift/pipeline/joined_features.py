"""`features --spec` where specs read more than one bare table: a log, joins or labels."""

from dataclasses import replace

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.spec_files import SpecSource
from eventsift.featurize.specs import Spec
from eventsift.pipeline.given_features import as_column
from eventsift.pipeline.history import identify_rows, set_columns
from eventsift.pipeline.log_match import check_logs
from eventsift.pipeline.options import FitOptions, thread_count
from eventsift.pipeline.preparing import Tables, describes_entities, label_delay
from eventsift.tables import LABEL, TIME, Layout, Source
from eventsift.validation.splits import block_edges


def joined_specs(spec: SpecSource, options: FitOptions, layout: Layout) -> list[Spec]:
    specs = options.read_specs(spec, layout)
    if not layout.label and (needy := [one.name for one in specs if one.reads_labels]):
        raise InputError(f"{needy[0]} reads labels. Name their column with --label.")
    return specs


def compute_joined(rows: Source, spec: SpecSource, options: FitOptions) -> pl.DataFrame:
    tables = Tables.read(rows, options)
    layout, history = tables.layout, tables.history(positives_only=False)
    specs = joined_specs(spec, options, layout)
    if not any(one.on for one in specs):  # With `on`, a spec may reach the log by another key.
        check_logs(layout, tables.rows, tables.logs)
    edges = block_edges(history.rows[TIME].to_numpy(), None, None) if layout.rows_time else ()
    release = LabelAvailability(label_delay(options, layout), edges)
    engine = history.engine(
        set_columns(layout, tables.sides), release=release, threads=thread_count(options.threads)
    )
    if describes_entities(layout):
        engine = replace(engine, entities=Frame(tables.bare_entities(history.entity_ids(layout))))
    asked = Frame(identify_rows(layout, tables.rows).drop(LABEL))
    return pl.DataFrame(engine.seeing(history.labels()).compute(specs, asked, as_column))
