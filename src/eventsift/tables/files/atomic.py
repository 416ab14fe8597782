"""Writes a file or a folder whole or not at all, even if the process or the machine dies.

A writer works in a `.writing-*` folder beside its target, and holds a lock there while it lives.
That is how the next writer tells an abandoned draft from one that is still being written.
"""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from eventsift.errors import InputError

DRAFT_PREFIX = ".writing-"
_MAX_IDLE_SECONDS = 3600  # A draft without a lock, such as Spark's, is abandoned after this long.


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a URL, which would otherwise make a local folder with a name like `s3:`."""
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", os.fspath(path)):
        raise InputError(
            f"Cannot write {path}: it is a URL. Give a path on this machine, and upload the result."
        )
    return Path(os.path.realpath(Path(path).expanduser()))


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a place where `draft_of` would fail, before the work that fills it."""
    target = local_path(path)
    # A bind mount from the same disk shows only in the system's list.
    mounts = {partition.mountpoint for partition in psutil.disk_partitions(all=True)}
    if os.path.ismount(target) or str(target) in mounts:
        way_out = f"Name one inside it, such as {target / 'model'}"
        raise InputError(
            f"Cannot write {path}: it is a mount point, which cannot be replaced. "
            f"{way_out if target.is_dir() else 'Mount its folder instead'}."
        )
    parent = next(parent for parent in target.parents if parent.exists())
    try:  # Permission bits do not tell of a read-only disk, or of a name that is too long.
        with tempfile.TemporaryDirectory(dir=parent, prefix=DRAFT_PREFIX) as trial:
            Path(trial, "trial", target.relative_to(parent)).mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path} in {parent}: {error.strerror}. Choose another place."
        ) from error
    return target


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to write a file or make a folder, which then takes the place of `path`."""
    target = local_path(path)
    try:
        remove_abandoned_drafts(target.parent)
        with _locked_folder(target.parent) as folder:
            draft, earlier = folder / "new" / target.name, folder / "replaced" / target.name
            yield draft
            for written in (*draft.rglob("*"), draft):
                sync(written)
            if draft.is_dir() and target.exists():  # Only a file can be renamed over another.
                earlier.parent.mkdir()
                target.rename(earlier)
            draft.replace(target)
            sync(target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another place.") from error


def sync(path: Path) -> None:
    """Make a file, or the names in a folder, last through a power cut."""
    if path.is_dir():
        with suppress(OSError):  # Not every system can sync a folder.
            _fsync(path, os.O_RDONLY)
    elif path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:
        _fsync(path, os.O_RDWR)  # A link is to a file of the user's, which we did not write.


def _fsync(path: Path, mode: int) -> None:
    handle = os.open(path, mode)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def remove_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(f"{DRAFT_PREFIX}*"):
        with suppress(OSError):  # It is another user's, or another writer has just removed it.
            if not folder.is_symlink() and folder.is_dir() and _is_abandoned(folder):
                _remove(folder)


@contextmanager
def _locked_folder(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=DRAFT_PREFIX))
    try:
        with (folder / "lock").open("wb") as lock:
            if _try_lock(lock):
                (folder / "locked").touch()  # Only now may others read a free lock as a death.
            (folder / "new").mkdir()
            yield folder
    finally:
        _remove(folder)


def _try_lock(file: IO[bytes]) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _is_abandoned(folder: Path) -> bool:
    if (folder / "locked").exists():
        with (folder / "lock").open("rb+") as lock:
            return _try_lock(lock)
    touched = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    return time.time() - touched > _MAX_IDLE_SECONDS


def _remove(folder: Path) -> None:
    """Remove a writer's folder. If it stopped between its two renames, the old target goes back."""
    for earlier in folder.glob("replaced/*"):
        unplaced = (folder / "new" / earlier.name).exists()
        if unplaced and not (target := folder.parent / earlier.name).exists():
            earlier.rename(target)
    shutil.rmtree(folder, ignore_errors=True)
