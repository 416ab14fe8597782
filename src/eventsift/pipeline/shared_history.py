"""For `evaluate --against`: gives each model what only the other has seen."""

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.frames import HELD, ROW, UNIT
from eventsift.featurize.specs import KINDS, Node, columns_of
from eventsift.pipeline.history import History, content_digests, places_in
from eventsift.pipeline.model_parts import ModelParts
from eventsift.pipeline.state import contents_of
from eventsift.progress import warn
from eventsift.tables import LABEL, ROWS, TIME, Sides, as_text, option_for
from eventsift.tables.schema.joins import KEY

_MAX_BLIND_SHARE = 0.03  # Of a model's gain, that may rest on columns which the other did not keep.


def borrowed_history(model: ModelParts, known: History, other: ModelParts) -> History:
    """The other model's rows and events, in the form in which they can join `known`."""
    theirs, layout = other.state.history, model.layout
    rows = known.rows.clear()
    if layout.rows_time and other.layout.rows_time:  # Without a time, counts over rows are frozen.
        same_label = (layout.label, layout.classes) == (other.layout.label, other.layout.classes)
        reads_new_labels = same_label and model.state.release.delay is not None
        given = theirs.rows if reads_new_labels else theirs.rows.drop(LABEL)
        rows = _converted(model, ROWS, known.rows, given)
    both = [name for name in known.logs if name in theirs.logs]
    return History(rows, {n: _converted(model, n, known.logs[n], theirs.logs[n]) for n in both})


def borrowed_sides(sides: Sides, other: Sides) -> Sides:
    """The side tables, with the keys that only the other model's have."""
    tables = dict(sides.tables)
    for name, own in sides.tables.items():
        theirs = other.tables.get(name)
        if theirs is not None and own.schema.items() <= theirs.schema.items():
            same = [column for column in (KEY, TIME) if column in own.columns]
            new = theirs.join(own, on=same, how="anti", maintain_order="left")
            tables[name] = pl.concat([own, new.select(new[column] for column in own.columns)])
    return Sides(sides.layout, tables)


def _converted(
    model: ModelParts, table: str, known: pl.DataFrame, theirs: pl.DataFrame
) -> pl.DataFrame:
    def convert(own: pl.Series) -> pl.Series:
        if own.name not in theirs.columns:
            return pl.repeat(None, theirs.height, dtype=own.dtype, eager=True).alias(own.name)
        given = theirs[own.name]
        if given.dtype == own.dtype:
            return given
        return as_text(given) if own.dtype == pl.String else given.cast(own.dtype, strict=False)

    converted = pl.DataFrame([convert(column) for column in known])
    # Two models may know a row by different columns, so rows are matched on those that both kept.
    # What a join brought may have been corrected since, and identifies nothing.
    layout = model.layout
    own = layout.own(table)
    names = [n for n in (*layout.keys, layout.entity, *own, TIME) if n in theirs.columns]
    held, new = (pl.DataFrame({ROW: content_digests(one, names)}) for one in (known, converted))
    places = places_in(held, new)
    if (places < 0).any():
        _check_columns(model, table, set(known.columns) - {*theirs.columns, LABEL, UNIT, HELD})
    digests = np.where(places >= 0, known[ROW].to_numpy()[places], theirs[ROW].to_numpy())
    return converted.with_columns(pl.Series(ROW, digests))


def _check_columns(model: ModelParts, table: str, missing: set[str]) -> None:
    read = {node: _past_columns(node) & missing for node in model.ensemble.recipe.inputs.features}
    if not (names := set().union(*read.values())):
        return
    option, what = option_for(table), contents_of(table)
    problem = (
        f"One model has {what} that the other has not seen, but did not keep their column "
        f"{min(names)!r}, which the other reads. Name the {what} between the two fits with "
        f"{option}, so that both see the same history."
    )
    if model.gains(node for node in read if read[node]).sum() > _MAX_BLIND_SHARE:
        raise InputError(problem)
    warn(problem)


def _past_columns(node: Node) -> set[str]:
    """The columns that a feature reads of other rows than the one that is scored."""
    if isinstance(node, str):
        return set()
    if not node.expansion and KINDS[node.kind].form == "aggregate" and node.source != "group":
        return columns_of([node])
    inputs = [node.expansion] if node.expansion else node.inputs
    return {name for inner in inputs for name in _past_columns(inner)}
