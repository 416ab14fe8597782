"""`fit --like`: what a new fit takes over from an earlier model."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.engine.digests import combine, digest_column, encode
from eventsift.featurize.specs import columns_of, source_readers
from eventsift.pipeline.model import Model, load_model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables
from eventsift.selection.audit.findings import Audit
from eventsift.selection.models.recipe import Recipe
from eventsift.selection.study import Study
from eventsift.tables import LABEL, LOG, ROWS, TIME, Layout, LogRequest, full_name, parse_logs
from eventsift.validation.splits import Split


def with_earlier(given: dict[str, Any]) -> tuple[FitOptions, Model | None]:
    """The options of a fit, and the model that `like` names."""
    if (like := given.get("like")) is None:
        return FitOptions.of(given), None
    like = load_model(like)
    return FitOptions.of(_inherited(like, given)), like


def _inherited(like: Model, given: dict[str, Any]) -> dict[str, Any]:
    """The earlier model's options and roles, under any that the user gives anew."""
    layout, used = like.layout, columns_of(like.ensemble.recipe.inputs.nodes)
    roles = [
        f"{full_name(table, name)}={column.role}"
        for table, columns in layout.tables.items()
        for name, column in columns.items()
        # A link is an id in any case, and may have another name in the log's file.
        if name in used and column.role != "set" and name not in layout.links(table)
    ]
    fresh = {name: value for name, value in given.items() if value is not None}
    if fresh.keys() & {"min_precision", "max_fpr", "flag_rate"}:
        fresh = dict.fromkeys(("min_precision", "max_fpr", "flag_rate")) | fresh
    if "features" in fresh:
        raise InputError("--like keeps the earlier model's features. Leave out it or --features.")
    if "events" in fresh:
        requests = parse_logs(fresh["events"]).items()
        fresh["events"] = {name: _keyed_alike(layout, name, one) for name, one in requests}
    return FitOptions.passed_on(like.options) | {"role": [*like.options["role"], *roles]} | fresh


def _keyed_alike(layout: Layout, name: str, request: LogRequest) -> LogRequest:
    """A log keeps the key and the time that it had, unless the user gives others."""
    if (log := layout.logs.get(name)) is None or (name == LOG and name in layout.entity_logs):
        return request
    key = f"{full_name(log.through or ROWS, log.by)}={log.key_in_file}"
    return replace(request, key=request.key or key, time=request.time or log.time)


def _check_alike(like: Model, layout: Layout) -> None:
    used = columns_of(like.ensemble.recipe.inputs.nodes)
    for table, own in like.layout.tables.items():
        if lost := sorted(used.intersection(own).difference(layout.tables.get(table, ()))):
            raise InputError(
                f"The model given with --like reads {full_name(table, lost[0])!r}, which these "
                "tables lack. Give the same columns, --events and --join as when it was fitted."
            )


def read_alike(like: Model, given: dict[str, Any], tables: Tables) -> Tables:
    """The new tables, without the columns that the earlier model left out."""
    layout, lost = tables.layout, like.summary["left_out"]
    _check_alike(like, layout)
    if given.get("role") is None:
        # A role that is only passed on does not shield a column, as one that the user gave does.
        layout = replace(layout, forced=tuple(n for n in layout.forced if n in like.layout.forced))
    audit = Audit({name: lost[name] for name in lost if name not in layout.forced})
    return replace(tables, layout=layout).with_audit(audit)


def is_sound(like: Model, study: Study, left_out: Collection[str]) -> bool:
    """Whether none of the earlier model's features rests on a flaw of these tables."""
    nodes = like.ensemble.recipe.without_known_label().inputs.nodes
    sources = {ROWS, *(spec.source for spec in source_readers(nodes))}
    read = {full_name(source, name) for source in sources for name in columns_of(nodes)}
    return read.isdisjoint(left_out) and not any(map(study.context.recalls_label, nodes))


def chosen_until(like: Model) -> int | None:
    """The time of the last row that may have had a say in the model's features."""
    if (stored := like.summary.get("chosen_until")) is not None:
        return stored
    if not like.layout.rows_time or like.state.outside:
        return None
    return int(like.state.held_rows([TIME, LABEL]).drop_nulls(LABEL)[TIME].to_numpy().max())


@dataclass(frozen=True, eq=False)
class Refit:
    recipe: Recipe  # The earlier model's.
    splits: list[Split]  # Without the rows that chose its features; none if too few are left.

    @classmethod
    def of(cls, like: Model, study: Study) -> Self:
        recipe = replace(like.ensemble.recipe.without_known_label(), findings=dict(like.summary))
        cases = study.cases
        seen = encode(cases.units[_had_a_say(like, study)]).find(cases.units) >= 0
        fresh = [split.measuring(~seen[split.valid]) for split in study.splits]
        fresh = [split for split in fresh if cases.minority_count(split.valid)]
        before, after = (
            sum(cases.minority_count(split.valid) for split in splits)
            for splits in (study.splits, fresh)
        )
        return cls(
            recipe, fresh if after >= min(before, study.effort.holdout_cases / 2) / 2 else []
        )

    @property
    def in_words(self) -> str:
        if self.splits:
            return "Only rows that had no say in the features of the --like model are measured."
        return (
            "These rows may have chosen the features of the --like model, so the estimate comes "
            "from a new search without the held-out rows."
        )


def _had_a_say(like: Model, study: Study) -> np.ndarray:
    """For each labelled row. Where that cannot be told, it had."""
    rows, everyone = study.engine.rows.table[study.rows], np.ones(len(study.rows), bool)
    if like.layout.rows_time:
        until = chosen_until(like)
        return rows[TIME].to_numpy() <= until if until is not None and TIME in rows else everyone
    # A model that took its features from another does not hold the rows that chose them.
    if like.state.outside or not like.summary["features_tried"]:
        return everyone
    read = sorted(columns_of(like.ensemble.recipe.inputs.nodes) & set(like.layout.own_rows))
    keys = [key for key in like.layout.keys if key in rows]
    earlier = like.state.held_rows([*keys, *read, LABEL]).drop_nulls(LABEL)
    seen = ~everyone if keys or read else everyone
    for columns in filter(None, (keys, read)):
        known = encode(_digests(earlier, columns))
        # Rows may have been given new ids, but only unusual values tell that one is the same.
        if columns is keys or not keys or len(known) > 0.9 * earlier.height:
            seen = seen | (known.find(_digests(rows, columns)) >= 0)
    return seen


def _digests(rows: pl.DataFrame, columns: list[str]) -> np.ndarray:
    return combine([digest_column(rows[name]) for name in columns], strict=False)
