"""A copy of the live state, from which a restart replays only the newer requests."""

import json
import os
import threading
import time
import zlib
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from eventsift.featurize.engine.frames import ROW
from eventsift.pipeline.model import Model
from eventsift.progress import warn
from eventsift.serve.journal import sync_folder
from eventsift.serve.live import Arrays, Live

FILE = "snapshot.safetensors"
_LAYOUT = 2  # Raise it with any change to the tracks. Older snapshots are then rebuilt.
_WORK_BETWEEN = 5.0  # Seconds of requests, and so about the longest replay.
_WORK_PER_SAVING = 10  # A large state is saved less often, so that saving stays a small share.


def fingerprint(model: Model) -> str:
    """A digest of all that the live state was built from."""
    state, history = model.state, model.state.history
    facts = [model.layout.to_json(), model.ensemble.recipe.inputs.to_json(), asdict(state.release)]
    digest = blake2b(json.dumps(facts, sort_keys=True).encode(), digest_size=16)
    arrays = [history.rows[ROW].to_numpy(), np.nan_to_num(history.labels(), nan=-1)]
    arrays += [] if history.events is None else [history.events[ROW].to_numpy()]
    for _, table in sorted(state.tables.items()):
        arrays += [table[name] for name in sorted(table)]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _checksum(arrays: Arrays) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return str(checksum)


class Snapshots:
    def __init__(self, folder: Path, model: str) -> None:
        self._file, self._owner = folder / FILE, f"{_LAYOUT} {model}"
        self._writer: threading.Thread | None = None
        self._work = self._cost = 0.0
        self.number = -1  # The last request that the snapshot holds.

    def load(self, last: int) -> Arrays | None:
        """The snapshot, if it is this model's and is no newer than the journal."""
        if not self._file.exists():
            return None
        try:
            with safe_open(self._file, "np") as stored:
                facts = stored.metadata()
                if facts["owner"] != self._owner or int(facts["number"]) > last:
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

    def save(self, live: Live, number: int) -> None:
        """Copy now, and write while requests go on."""
        self.wait()
        if number != self.number:
            self._work, began = 0, time.perf_counter()
            self._writer = threading.Thread(target=self._write, args=(live.saved(), number, began))
            self._writer.start()

    def _write(self, arrays: Arrays, number: int, began: float) -> None:
        draft = self._file.with_suffix(".draft")
        facts = {"owner": self._owner, "number": str(number), "checksum": _checksum(arrays)}
        try:
            for left in self._file.parent.glob(".tmp*"):  # From a writer that was killed.
                left.unlink()
            save_file(arrays, draft, facts)
            draft.chmod(0o600)
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
            draft.replace(self._file)
            sync_folder(self._file.parent)
            self.number = number
        except (OSError, SafetensorError) as error:
            draft.unlink(missing_ok=True)
            warn(f"Cannot write {self._file} ({error}). Nothing is lost, but a restart is slower.")
        self._cost = time.perf_counter() - began

    def wait(self) -> None:
        if self._writer:
            self._writer.join()
