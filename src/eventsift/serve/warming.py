"""Runs each path once at the start, so that no request waits for Numba to compile or load."""

from contextlib import suppress

import numpy as np

from eventsift.errors import InputError
from eventsift.serve.compute.streams import HELD_ROWS
from eventsift.serve.live.identity import enter
from eventsift.serve.live.state import LiveState
from eventsift.serve.requests.cells import Cells
from eventsift.serve.responses import Responses
from eventsift.tables import ROWS, Column


def _sample_request(live: LiveState, where: str, size: int) -> Cells:
    """Rows of the history, as far as it kept their fields."""
    history, layout = live.model.state.history, live.layout
    table, reader = history.tables()[where].tail(size), live.readers[where]
    stored = {own: name for name, own in reader.outputs.items()}

    def texts(column: Column) -> list[str | None]:
        if stored.get(column.name, "") not in table:
            return [None] * table.height
        values = table[stored[column.name]].to_list()
        if column.role == "time":
            clock = column.clock or layout.clock
            values = [value and value // (clock.tick if clock else 10**9) for value in values]
        return [None if value is None else str(value) for value in values]

    columns = {column.name: texts(column) for column in reader.own}
    return Cells(table.height, columns, dict(columns))


def warm_up(live: LiveState, responses: Responses) -> None:
    key, first = np.ones(1, np.uint64), np.arange(1)
    with live.store.transaction(keep=False):  # The rows below may be held, and write nothing.
        enter(live.store, HELD_ROWS, key, first, first)
        live.store.following(HELD_ROWS, 0, key, first, 0, 1)
    for size in (1, 2):  # One row has other memory layouts than several.
        with suppress(InputError), live.store.transaction(keep=False):
            cells = _sample_request(live, ROWS, size)
            responses.columns(live.take_rows(cells, live=True)[0], cells, 0)
        for name in live.layout.logs:
            if (cells := _sample_request(live, name, size)).size:
                with suppress(InputError), live.store.transaction(keep=False):
                    live.take_events(name, cells, live=True)
