"""A copy of the live state, from which a restart replays only the newer requests."""

import json
import threading
import time
import zlib
from dataclasses import asdict
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from eventsift.errors import InputError
from eventsift.pipeline.history import content_digests
from eventsift.pipeline.model import Model
from eventsift.progress import warn
from eventsift.serve.live.state import Arrays, LiveState
from eventsift.serve.storage.journal import Journal
from eventsift.tables import stored_name
from eventsift.tables.files.atomic import draft_of

FILE = "snapshot.safetensors"
_LAYOUT = 5  # Raise it with any change to what is saved. Older snapshots are then rebuilt.
_VERSION = version("eventsift")
_WORK_BETWEEN = 5.0  # Seconds of requests, and so about the longest replay.
_WORK_PER_SAVING = 10  # A large state is saved less often, so that saving stays a small share.


def fingerprint(model: Model) -> str:
    """A digest of all in the model that the live state is built from: all but the learners."""
    state, history = model.state, model.state.history
    tables = {stored_name(name): table for name, table in history.tables().items()}
    tables |= {f"side {name}": table for name, table in model.sides.tables.items()}
    arrays = {name: _row_digests(table) for name, table in tables.items()}
    for formula, learned in state.tables.items():
        arrays |= {f"{formula} {name}": array for name, array in learned.items()}
    facts = [model.layout.to_json(), model.ensemble.recipe.inputs.to_json(), asdict(state.release)]
    facts.append({name: array.shape for name, array in arrays.items()})
    digest = blake2b(json.dumps(facts, sort_keys=True).encode(), digest_size=16)
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _row_digests(table: pl.DataFrame) -> np.ndarray:
    """Of every column, since a row's own digest leaves out what was joined to it."""
    signed = table.with_columns(pl.col(pl.UInt64).reinterpret(signed=True))
    return content_digests(signed, sorted(table.columns))


def _checksum(arrays: Arrays) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return str(checksum)


class Snapshots:
    def __init__(self, folder: Path, model: str, journal: Journal) -> None:
        self._file, self._model, self._journal = folder / FILE, model, journal
        self._writer: threading.Thread | None = None
        self._work = self._cost = 0.0
        self.number = -1  # The last request that the snapshot holds.

    def _owner(self, number: int) -> str:
        """All that a snapshot's values depend on: the code, the model and the journal."""
        return f"{_VERSION} {_LAYOUT} {self._model} {self._journal.checksum(number)}"

    def load(self) -> Arrays | None:
        """The snapshot, if it was made from what it would be made from now."""
        if not self._file.exists():
            return None
        try:
            with safe_open(self._file, "np") as stored:
                facts = stored.metadata()
                if facts["owner"] != self._owner(int(facts["number"])):
                    return None
                arrays = {name: stored.get_tensor(name) for name in stored.offset_keys()}
            if _checksum(arrays) != facts["checksum"]:
                raise ValueError("it has changed")
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            warn(f"{self._file} is damaged ({error}), so it is rebuilt from the journal.")
            return None
        self.number = int(facts["number"])
        return arrays

    def is_due(self, work: float) -> bool:
        self._work += work
        if self._work < max(_WORK_BETWEEN, _WORK_PER_SAVING * self._cost):
            return False
        return not (self._writer and self._writer.is_alive())

    def save(self, live: LiveState) -> None:
        """Copy now, and write while requests go on."""
        self.wait()
        if (number := self._journal.last) != self.number:
            self._work, began = 0, time.perf_counter()
            arguments = live.saved(), self._owner(number), number, began
            self._writer = threading.Thread(target=self._write, args=arguments)
            self._writer.start()

    def _write(self, arrays: Arrays, owner: str, number: int, began: float) -> None:
        facts = {"owner": owner, "number": str(number), "checksum": _checksum(arrays)}
        try:
            with draft_of(self._file) as draft:
                save_file(arrays, draft, facts)
                draft.chmod(0o600)
            self.number = number
        except (InputError, SafetensorError) as error:
            cause = error.__cause__ or error
            warn(f"Cannot write {self._file} ({cause}). Nothing is lost, but a restart is slower.")
        self._cost = time.perf_counter() - began

    def wait(self) -> None:
        if self._writer:
            self._writer.join()
