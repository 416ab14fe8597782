"""After a search on a sample: the chosen features over a history on disk, and training on them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.staged.dealing import compact
from eventsift.featurize.staged.on_disk import OnDisk, side_by_side
from eventsift.featurize.staged.plan import ASKED, EVENTS, ROWS
from eventsift.pipeline.history import set_columns
from eventsift.pipeline.large.pieces import Pieces, file_of
from eventsift.pipeline.large.shelving import Shelved
from eventsift.pipeline.large.staging import shape_of, worker_for
from eventsift.pipeline.large.training import Drawing, feature_columns
from eventsift.pipeline.state import State
from eventsift.progress import steps
from eventsift.selection.inputs import Inputs
from eventsift.selection.samples import FOR_TRAINING, Sample, shares_to_keep
from eventsift.selection.study import Study


def over_everything(
    shelved: Shelved, study: Study, inputs: Inputs, kept: Collection[str], due: int | None
) -> tuple[Sample, State, dict[str, int]]:
    """The rows to train on, the model's state, and the sizes for its summary.

    `study` is the sample's, and `kept` are the columns that the model stores.
    """
    layout, settings, searched = study.layout, study.settings, study.engine
    tables, sets = searched.freeze(inputs.nodes), set_columns(layout, shelved.thin.sides)
    empty = {name: table.clear() for name, table in shelved.thin.parts().items()}
    blank = shelved.thin.holding(empty).history(positives_only=False).keeping(kept)
    engine = replace(worker_for(blank, sets, searched.release, tables), threads=settings.threads)
    disk = OnDisk(engine, shape_of(layout, blank), inputs.nodes)
    drawing = Drawing(due, settings.seed, ranking=layout.group is not None)
    shares = shares_to_keep(shelved.classes, FOR_TRAINING, drawing.ranking)
    drawing = replace(drawing, shares=shares)

    def store(piece: int) -> tuple[pl.DataFrame, np.ndarray]:
        history = shelved.history(piece)
        asked, stored = history.rows.filter(drawing.drawn(history.rows)), history.keeping(kept)
        for name, table in ((ROWS, stored.rows), (EVENTS, stored.events)):
            if table is not None:
                table.write_parquet(file_of(shelved.folder, name, piece), compression="lz4")
                disk.put(name, piece, table)
        disk.put(ASKED, piece, asked)
        heights = [history.rows.height, 0 if stored.events is None else stored.events.height]
        return compact(asked), np.append(drawing.classes(history.rows), heights)

    pieces = range(shelved.count)
    asked, counts = zip(*side_by_side(store, pieces, settings.threads, "Storing"), strict=True)
    disk.run()
    drawn = [
        rows.hstack(feature_columns(inputs, engine, Frame(rows.hstack(disk.answers(piece)))))
        for piece, rows in enumerate(steps(asked, "Features"))
        if rows.height
    ]
    sample = drawing.sample(pl.concat(drawn), study, replace(engine, events=searched.events))

    history = Pieces.open(
        shelved.folder, shelved.count, has_log=blank.events is not None, scratch=shelved.scratch
    )
    state = State.in_pieces(history, searched.release, tables, due)
    negatives, positives, rows, events = np.sum(counts, axis=0).tolist()
    labelled = negatives + positives
    sizes = {"labelled": labelled, "positives": positives, "history": rows, "events": events}
    return sample, state, sizes
