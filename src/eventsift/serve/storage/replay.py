"""Brings the live state up to the end of the journal, after a restart or for a new model."""

from collections.abc import Iterable

from eventsift.errors import InputError
from eventsift.pipeline.history import has_key
from eventsift.progress import warn
from eventsift.serve.live.state import LiveState
from eventsift.serve.requests.cells import Cells
from eventsift.serve.storage.journal import Entry

_AT_ONCE = 20_000


class Replay:
    def __init__(self, live: LiveState) -> None:
        self._live = live
        self._absent: set[str] = set()
        self._skipped: set[str] = set()

    def run(self, entries: Iterable[Entry], inherited: int) -> None:
        """Requests up to `inherited` were another model's. They are read in bulk, like files."""
        waiting: list[Entry] = []
        size = 0
        for entry in entries:
            in_bulk = entry.number <= inherited and not entry.kind.startswith("tables/")
            if not in_bulk or size > _AT_ONCE:
                self._together(waiting)
                waiting, size = [], 0
            if in_bulk:
                waiting.append(entry)
                size += entry.size
            else:
                self._one(entry)
        self._together(waiting)
        for name in sorted(self._absent):
            warn(f"Some recorded requests have no field {name!r}, so it is read as empty.")
        for kind in sorted(self._skipped):
            warn(f"The model has no use for what was sent to /{kind}. It stays in the journal.")

    def _together(self, entries: list[Entry]) -> None:
        sent = dict.fromkeys(entry.kind for entry in entries)
        for kind in sorted(sent, key=lambda kind: (kind == "labels", kind == "rows")):
            alike = [entry for entry in entries if entry.kind == kind]
            if kind == "rows" and has_key(self._live.layout):
                # A retried group must not look twice as large.
                alike = list({entry.text: entry for entry in alike}.values())
            try:
                self._take(kind, Cells.stacked([entry.cells() for entry in alike]))
            except InputError:  # Requests may spell a column in ways that one file could not.
                for entry in alike:
                    self._one(entry)

    def _one(self, entry: Entry) -> None:
        try:
            self._take(entry.kind, entry.cells())
        except InputError as error:
            raise InputError(
                f"This model cannot take over the state: it cannot read recorded request "
                f"{entry.number} ({error}) Serve the earlier model, or give a new --state."
            ) from error

    def _take(self, kind: str, cells: Cells) -> None:
        if not cells.size:
            return
        if kind not in self._live.kinds:
            self._skipped.add(kind)
            return
        cells.absent = self._absent
        with self._live.store.transaction():
            change = self._live.take(kind, cells, live=False)
        change.settle()
