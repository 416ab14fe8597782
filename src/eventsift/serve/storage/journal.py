"""Every recorded request, in SQLite. It is the state: all else can be rebuilt from it."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from eventsift.errors import InputError
from eventsift.serve.requests.cells import Cells
from eventsift.tables.files.atomic import sync

type Folder = str | os.PathLike[str]

FORMAT = 1
FILE = "journal.sqlite"
_LOCK = "lock"
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE requests (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, size INTEGER NOT NULL, cells TEXT NOT NULL,
    key TEXT, answer TEXT
);
CREATE UNIQUE INDEX requests_by_key ON requests (key) WHERE key IS NOT NULL;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StoreError(OSError):
    """The request could not be written, as on a full disk. It changed nothing: send it again."""


class Entry(NamedTuple):
    number: int
    kind: str  # rows, labels, events, events/NAME or tables/NAME.
    size: int
    text: str

    def cells(self) -> Cells:
        return Cells(self.size, json.loads(self.text))


def _check_format(found: int, folder: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{folder} has state format {found}, and this version of eventsift reads up to "
            f"{FORMAT}. Upgrade eventsift."
        )


def _entries(database: sqlite3.Connection, after: int) -> Iterator[Entry]:
    query = "SELECT number, kind, size, cells FROM requests WHERE number > ? ORDER BY number"
    return map(Entry._make, database.execute(query, (after,)))


def read_journal(folder: Path) -> Iterator[Entry]:
    """The requests recorded so far. It takes no lock, so the service may go on."""
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} has no {FILE}. Name the folder that was given to --state.")
    try:
        with closing(sqlite3.connect(folder / FILE)) as database:
            _check_format(database.execute("PRAGMA user_version").fetchone()[0], folder)
            yield from _entries(database, 0)
    except sqlite3.Error as error:
        raise InputError(f"Cannot read the state {folder}: {error}.") from error


class Journal:
    def __init__(self, folder: Path) -> None:
        self._opened: list[sqlite3.Connection] = []
        try:
            self._open(folder)
        except (OSError, sqlite3.Error) as error:
            self.close()
            raise InputError(f"Cannot open the state {folder}: {error}.") from error
        except InputError:
            self.close()
            raise

    def _connect(self, file: Path, patience: float) -> sqlite3.Connection:
        if not file.exists():  # Closing a file that SQLite has locked would drop that lock.
            file.touch(0o600)
        self._opened.append(
            sqlite3.connect(file, timeout=patience, isolation_level=None, check_same_thread=False)
        )
        return self._opened[-1]

    def _open(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        names = {path.name for path in folder.iterdir()} - {"lost+found"}
        if names and not names & {FILE, _LOCK}:
            raise InputError(f"--state {folder} holds other files. Name a new or empty folder.")
        try:  # The system drops this lock with the process, however that ends.
            lock = self._connect(folder / _LOCK, 0.2)
            lock.executescript("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise InputError(
                f"The state {folder} is in use by another process or scorer. Stop that one, or "
                "give each its own --state."
            ) from None
        self._database = database = self._connect(folder / FILE, 5)
        found = database.execute("PRAGMA user_version").fetchone()[0]
        _check_format(found, folder)
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        if not found:
            database.executescript(_SCHEMA)
            sync(folder.resolve().parent)
        self.last = database.execute("SELECT coalesce(max(number), 0) FROM requests").fetchone()[0]

    def facts(self) -> dict[str, Any]:
        return {k: json.loads(v) for k, v in self._database.execute("SELECT * FROM facts")}

    def note(self, name: str, value: Any) -> None:
        try:
            self._commit("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))
        except StoreError as error:
            raise InputError(f"Cannot write the state: {error.__cause__}.") from error

    def append(self, kind: str, size: int, text: str, key: str | None, answer: Any) -> None:
        """Returns once the request is on the disk itself."""
        kept = None if key is None else json.dumps(answer)
        row = self.last + 1, kind, size, text, key, kept
        self._commit("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?)", *row)
        self.last += 1

    def _commit(self, statement: str, *values: Any) -> None:
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise StoreError(
                f"Cannot write the state ({error}), so nothing was recorded. Free some space, "
                "and send the request again."
            ) from error

    def answered(self, key: str) -> tuple[str, str, str] | None:
        """The kind, the cells and the answer of the request that had this idempotency key."""
        query = "SELECT kind, cells, answer FROM requests WHERE key = ?"
        return self._database.execute(query, (key,)).fetchone()

    def checksum(self, number: int) -> int:
        """Of one request. It tells this journal from one that was put in its place."""
        query = "SELECT number, kind, cells FROM requests WHERE number = ?"
        found = self._database.execute(query, (number,)).fetchone()
        return zlib.crc32(json.dumps(found).encode())

    def entries(self, after: int) -> Iterator[Entry]:
        return _entries(self._database, after)

    def close(self) -> None:
        while self._opened:
            self._opened.pop().close()
