"""`fit` on the cluster: search on a sample, compute over everything, and train."""

from dataclasses import replace
from typing import Any

import polars as pl

from eventsift.errors import InputError
from eventsift.featurize.specs import formula
from eventsift.featurize.staged.plan import EVENTS, ROWS, tables_read
from eventsift.pipeline.fitting import fit_model
from eventsift.pipeline.history import History
from eventsift.pipeline.large.sampling import in_words
from eventsift.pipeline.large.staging import narrowed, shape_of
from eventsift.pipeline.large.training import Drawing
from eventsift.pipeline.model import Model
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.refitting import with_earlier
from eventsift.pipeline.state import Outside, State
from eventsift.progress import Stopwatch, say, warn
from eventsift.report.pages import add_report
from eventsift.selection.samples import FOR_TRAINING, shares_to_keep
from eventsift.selection.study import Study
from eventsift.spark.als import with_spark_als
from eventsift.spark.blocks import Cluster
from eventsift.spark.history import ADDED, FITTED, Merger
from eventsift.spark.reach import out_of_reach, without_features
from eventsift.spark.reading import local_joins
from eventsift.spark.running import Context
from eventsift.spark.sampling import TEST, Inputs, KeySample, quietly, sample_keys
from eventsift.spark.session import opened
from eventsift.spark.training import census, trained
from eventsift.tables import WEIGHT, Source


def fit(rows: Source, *, out: Any = None, spark: Any = None, **given: Any) -> Model:
    options = with_earlier(given)[0]
    if not options.label:
        raise InputError("Name the column to predict with --label.")
    with opened(spark, (rows, options.events, options.test)) as cluster:
        watch = Stopwatch()
        sides: dict[str, Any] = {
            "join": local_joins(cluster, options.join, keyed=True),
            "test_join": local_joins(cluster, options.test_join, keyed=False),
        }
        options, given = replace(options, **sides), given | sides
        inputs = Inputs.open(cluster, rows, options)
        sample = sample_keys(cluster, inputs, options)
        watch.lap("sample")
        model, study = _search(sample, inputs, options, given)
        watch.lap("search")
        searched = model
        # A sample that is all of the data leaves nothing to compute again.
        if not sample.whole or "xgboost" in options.models:
            model = _on_everything(cluster, inputs, model, study, whole=sample.whole)
            watch.lap("train")
    add_report(searched, study)  # The study's engine and tables are those of that model.
    model.report = searched.report
    watch.lap("report")
    model.summary["seconds"] = watch.laps
    if out is not None:
        model.save(out)
    return model


def _search(
    sample: KeySample, inputs: Inputs, options: FitOptions, given: dict[str, Any]
) -> tuple[Model, Study]:
    rows = sample.tables[ROWS]
    given = given | {"events": sample.tables.get(EVENTS), "test": sample.tables.get(TEST)}
    if given["test"] is None:
        given["test_join"] = ()
    if sample.whole:
        return fit_model(rows, given)
    if options.pseudo_labels or "gnn" in options.models:
        what = "--pseudo-labels" if options.pseudo_labels else "The learner 'gnn'"
        raise InputError(
            f"{what} needs all {inputs.size:,} rows and events on the driver. Leave it out, or "
            "raise spark.eventsift.sampleRows."
        )
    size = sum(table.frame.height for table in sample.tables.values())
    words = in_words(size, inputs.size, sample.key)
    say(f"Searching on {words}.")
    given |= {"pseudo_labels": False}
    model, study = fit_model(rows, given)

    recipe = model.ensemble.recipe
    lost = out_of_reach(recipe.inputs.features, sample.keys, len(model.state.release.edges))
    if lost:  # The learners are chosen and measured again, so that the estimate is of what is left.
        smaller = replace(model.ensemble, recipe=without_features(recipe, lost))
        first = model.summary
        with quietly():
            like = replace(model, ensemble=smaller)
            model, study = fit_model(rows, given | {"like": like, "features": None, "budget": None})
        model.summary |= {name: first[name] for name in ("features_tried", "repairs")}
    for node, reason in lost.items():
        warn(f"Left out {formula(node)}: {reason}.")
    model.summary["left_out"] |= {formula(node): reason for node, reason in lost.items()}
    model.summary["split"] += f" The search and this estimate used {words}."
    model.summary["spark"] = {"sample": size, "of": inputs.size, "key": sample.key}
    return model, study


def _on_everything(
    cluster: Cluster, inputs: Inputs, model: Model, study: Study, *, whole: bool
) -> Model:
    layout, state, recipe = model.layout, model.state, model.ensemble.recipe
    events_fit = not inputs.events or inputs.events.size <= cluster.sample_rows
    blank = state.blank if events_fit else narrowed(state.blank, layout, recipe.inputs.nodes)
    if layout.weight:
        blank = replace(blank, rows=blank.rows.with_columns(pl.Series(WEIGHT, [], pl.Float64)))
    shape = shape_of(layout, blank)
    context = Context(shape, model.sides.unchecked(), state.release, state.tables)
    nodes = None if events_fit else recipe.inputs.nodes  # A log that fits goes into the folder.
    merger = Merger(cluster.share(context), model.options["positives_only"], nodes=nodes)

    say(f"Computing {len(recipe.inputs.features)} features over {inputs.size:,} rows and events.")
    sources = [merger.rows(inputs.rows, FITTED, labelled=True)]
    # Without a time, frozen counts must be those that --history alone will give again.
    rows_fit = inputs.rows.size + (inputs.test.size if inputs.test else 0) <= cluster.sample_rows
    if inputs.test and (rows_fit or layout.rows_time):
        sources.append(merger.rows(inputs.test, ADDED, labelled=False))
    if inputs.events:
        sources.append(merger.events(inputs.events))
    world = merger.world(sources)
    if not whole:
        tables = with_spark_als(world, recipe.inputs.nodes, study.settings.seed)
        world = replace(world, context=cluster.share(replace(context, tables=tables)))

    drawing = Drawing(state.last_due, study.settings.seed, ranking=bool(layout.group))
    counts, last_label = census(world, drawing)
    drawing = replace(drawing, shares=shares_to_keep(counts, FOR_TRAINING, drawing.ranking))
    ensemble = trained(world, drawing, model, study)
    if whole:
        return replace(model, ensemble=ensemble)

    sizes = {table: world.sizes.get(table, 0) for table in (ROWS, EVENTS)}
    model.summary["data"] = {
        "labelled": int(counts.sum()),
        "positives": int(counts[1]),
        "history": sizes[ROWS],
        "events": sizes[EVENTS],
    }
    large = {} if events_fit else {EVENTS: sizes[EVENTS]}
    if not rows_fit or sizes[ROWS] > cluster.sample_rows:
        large[ROWS] = min(inputs.rows.size, sizes[ROWS])
    small = world.pieces.only(sizes.keys() - large.keys()).collect()
    rows = small.get(ROWS, blank.rows).drop(WEIGHT, strict=False)
    history = History(rows, small.get(EVENTS, state.blank.events))
    read = tuple(sorted(tables_read(recipe.inputs.nodes, shape) & large.keys()))
    until = last_label if state.release.delay is None else None
    outside = Outside(large, read, until) if large else None
    for table in read:
        option = "--history" if table == ROWS else "--events"
        say(f"The {table} stay outside the model's folder. When scoring, name them with {option}.")
    frozen = world.context.value.tables
    state = State(lambda: history, state.blank, state.release, frozen, {}, None, state.last_due)
    return replace(model, ensemble=ensemble, state=replace(state, outside=outside))
