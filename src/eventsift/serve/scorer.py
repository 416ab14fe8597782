"""The scorer: what the service does, for use inside a Python process."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from eventsift.errors import InputError
from eventsift.pipeline.model import Model, load_model
from eventsift.progress import say
from eventsift.serve.live.state import Change, LiveState
from eventsift.serve.requests.cells import Cells, Rows
from eventsift.serve.requests.sides import UnknownTable
from eventsift.serve.responses import Responses
from eventsift.serve.storage.journal import Folder, Journal
from eventsift.serve.storage.replay import Replay
from eventsift.serve.storage.snapshots import Snapshots, fingerprint
from eventsift.serve.warming import warm_up
from eventsift.tables import LOG, ROWS, Source, match_column, stored_name
from eventsift.tables.files.atomic import local_path

MAX_REASONS = 20
MAX_KEY_LENGTH = 255


class KeyReused(InputError):
    """An idempotency key came again with other rows."""


class Scorer:
    """Scores rows as `predict` would, and remembers them in the folder `state`.

    >>> with Scorer("model", "state") as scorer:
    ...     scorer.score([{"click_id": "c1", "ts": "2024-05-01T10:00:00", "ip": "10.0.0.7"}])

    Rows are dicts, or a table. Each method returns only when its rows are safely on disk, and
    changes nothing if it raises. Threads may share a scorer: they take turns.
    """

    def __init__(
        self,
        model: Model | Folder,
        state: Folder,
        *,
        max_leap: str | float | None = None,
        history: Source | None = None,
        events: Source | None = None,
        threads: int = 1,
    ) -> None:
        opened = load_model(model, threads)
        if opened.options["hindsight"]:
            raise InputError(
                "The model was fitted with --hindsight, so its features read later events, which "
                "a live row does not have yet. Fit it again without --hindsight."
            )
        self.model = _with_history(opened, history, events)
        self.counts: Counter[tuple[str, str]] = Counter()  # By kind of request and outcome.
        self.unseen: Counter[str] = Counter()  # Values that the fit never saw, by column.
        self._turn, self._closed = threading.Lock(), False
        self._folder = local_path(state)
        self._journal = Journal(self._folder)
        try:
            self._resume(max_leap)
        except BaseException:
            self._journal.close()
            raise

    def _resume(self, max_leap: str | float | None) -> None:
        journal, layout, own = self._journal, self.model.layout, fingerprint(self.model)
        task = {"label": layout.label, "keys": list(layout.keys)}
        earlier = journal.facts().get("model", {})
        if journal.last and earlier["task"] != task:
            raise InputError(
                f"The state {self._folder} is of a model with {_named(earlier['task'])}, and "
                f"this one has {_named(task)}. Give a new --state."
            )
        since = earlier.get("since", 0)  # The requests up to here were another model's.
        # The first release noted no digest. Its requests are read again as they were taken.
        if earlier.get("digest", own) != own and journal.last:
            say(f"A new model takes over {self._folder}, and reads its {journal.last:,} requests.")
            since = journal.last
        owner = {"digest": own, "task": task, "since": since}
        self._snapshots = Snapshots(self._folder, f"{own} {since}", journal)
        self.live = LiveState(self.model, self._snapshots.load(), max_leap)
        saved = max(self._snapshots.number, 0)
        self.replayed = journal.last - saved  # The requests that this start had to read again.
        Replay(self.live).run(journal.entries(saved), since)
        if owner != earlier:
            journal.note("model", owner)
        self.responses = Responses(self.live)
        self._snapshots.save(self.live)
        warm_up(self.live, self.responses)

    @property
    def recorded(self) -> int:
        """The number of requests in the journal."""
        return self._journal.last

    def score(
        self,
        rows: Rows,
        *,
        record: bool = True,
        reasons: int = 0,
        idempotency_key: str | None = None,
    ) -> list[dict[str, Any]]:
        """A dict per row, with the columns of `predict` and this many reasons (True is 3)."""
        count = 3 if reasons is True else reasons
        if not (isinstance(count, int) and 0 <= count <= MAX_REASONS):
            raise InputError(f"'reasons' must be true, false or a number up to {MAX_REASONS}.")
        cells, layout = Cells.of(rows), self.model.layout
        others = [name for name in cells.columns if name not in layout.inputs[ROWS]]
        if label := others and match_column(layout.label or "", others):
            del cells.columns[label]  # The label of a scored row is never read.

        def work() -> tuple[Change, Any]:
            frame, change = self.live.take_rows(cells, live=True)
            columns = self.responses.columns(frame, cells, count)
            change.counts.update(scored=cells.size, flagged=sum(columns.get("flag", ())))
            names, lines = list(columns), zip(*columns.values(), strict=True)
            return change, [dict(zip(names, line, strict=False)) for line in lines]

        return self._take("rows", cells, work, idempotency_key, record) if cells.size else []

    def add_events(
        self, log: str | Rows = LOG, rows: Rows | None = None, *, idempotency_key: str | None = None
    ) -> dict[str, int]:
        """Add to a log, whose name may be left out if it is the only one.

        Counts the events that were `new`, already `held`, and `late`.
        """
        name, rows = (LOG, log) if rows is None else (str(log), rows)
        if not self.model.layout.logs:
            raise InputError("The model was fitted without a log. Send its 'rows' to /score.")
        try:
            kind = stored_name(self.model.layout.log_named(name), "/")
        except InputError as error:
            raise UnknownTable(str(error)) from None
        return self._report(kind, rows, idempotency_key, ("new", "held", "late"))

    def add_labels(self, rows: Rows, *, idempotency_key: str | None = None) -> dict[str, int]:
        """Label earlier rows. Counts the labels `applied`, and those `waiting` for the next fit."""
        return self._report("labels", rows, idempotency_key, ("applied", "waiting"))

    def update_table(
        self, name: str, rows: Rows, *, idempotency_key: str | None = None
    ) -> dict[str, int]:
        """Add rows to a side table, or replace those with the same key."""
        table = self.live.sides[name].join.name
        return self._report(f"tables/{table}", rows, idempotency_key, ("updated",))

    def _report(self, kind: str, rows: Rows, key: str | None, names: tuple[str, ...]) -> Any:
        cells = Cells.of(rows)

        def work() -> tuple[Change, Any]:
            change = self.live.take(kind, cells, live=True)
            return change, {name: change.counts[name] for name in names}

        return self._take(kind, cells, work, key, True) if cells.size else dict.fromkeys(names, 0)

    def _take(
        self,
        kind: str,
        cells: Cells,
        work: Callable[[], tuple[Change, Any]],
        key: str | None,
        record: bool,
    ) -> Any:
        if key is not None and not (0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
            raise InputError(
                f"'idempotency_key' must be 1 to {MAX_KEY_LENGTH} printable characters."
            )
        text = json.dumps(cells.columns, separators=(",", ":")) if record else ""
        with self._turn:
            if self._closed:
                raise InputError("The scorer is closed. Open another.")
            if record and key is not None and (earlier := self._journal.answered(key)):
                if earlier[0] != kind or json.loads(earlier[1]) != cells.columns:
                    raise KeyReused(f"The 'idempotency_key' {key!r} was used for other rows.")
                self.counts[kind, "held"] += cells.size
                return json.loads(earlier[2])
            began = time.perf_counter()
            with self.live.store.transaction(keep=record):
                change, answer = work()
                if record:
                    self._journal.append(kind, cells.size, text, key, answer)
            if record:
                change.settle()
            for outcome, count in change.counts.items():
                if record or outcome in ("scored", "flagged"):
                    self.counts[kind, outcome] += count
            self.unseen.update(change.unseen)
            if record and self._snapshots.is_due(time.perf_counter() - began):
                self._snapshots.save(self.live)
            return answer

    def snapshot(self) -> None:
        """Save the live state now. This also happens now and then, and on closing."""
        with self._turn:
            self._snapshots.save(self.live)
            self._snapshots.wait()

    def close(self) -> None:
        with self._turn:
            if self._closed:
                return
            self._closed = True
        try:
            self.snapshot()
        finally:
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _named(task: dict[str, Any]) -> str:
    return f"the label {task['label']!r} and the keys {task['keys']}"


def _with_history(model: Model, history: Source | None, events: Source | None) -> Model:
    """A model whose history was too large for its folder is given it again."""
    given = model.layout.added_logs(events) | ({} if history is None else {ROWS: history})
    if model.state.outside:
        state, given = model.state.restored(
            model.layout,
            model.sides,
            given,
            positives_only=model.options["positives_only"],
            everything=False,
        )
        model = replace(model, state=state)
    if given:
        raise InputError(
            "--history and --events are for tables that were too large for the model's folder. "
            "Send what has happened since the fit to /score and /events."
        )
    return model
