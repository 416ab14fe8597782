"""A model on disk: JSON, Parquet, safetensors and the boosters' own formats. Never code."""

import io
import json
import os
import re
import zlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from eventsift.errors import InputError
from eventsift.featurize.engine.evaluator import Table
from eventsift.featurize.engine.labels import LabelAvailability
from eventsift.featurize.specs import to_json
from eventsift.learners import Setup
from eventsift.pipeline.history import History
from eventsift.pipeline.model_parts import ModelParts
from eventsift.pipeline.options import thread_count
from eventsift.pipeline.pieces import Pieces
from eventsift.pipeline.state import Outside, State
from eventsift.selection.models.ensemble import Ensemble
from eventsift.selection.models.recipe import Recipe
from eventsift.tables import Layout, Sides, stored_name, table_stored_as
from eventsift.tables.files.atomic import check_writable, draft_of

FORMAT = 2  # It added named logs. A model without any is still written in format 1.
INDEX = "model.json"
REPORT = "report.html"
FEATURES = "features.json"
_FOR_PEOPLE = (REPORT, FEATURES)  # Scoring reads neither, so users may move or change them.
_IN_EVERY_MODEL = {"held_out.parquet", "tables.safetensors", "memory.safetensors"}
_DATA_FILE = re.compile(
    r"(held_out|side-\d+|(rows|events(-[\w-]+)?)(\.\d+)?)\.parquet|(tables|memory)\.safetensors"
    r"|learner-\d+-\d+(/.*)?"
)
_READ_LATER = {
    "options": {"positives_only", "role", "ignore"},
    "summary": {"metric", "estimate", "interval", "features", "leaderboard", "data", "rows"},
}
_DAMAGE = (AttributeError, IndexError, KeyError, TypeError, ValueError, RecursionError, OSError)


def check_destination(folder: str | os.PathLike[str]) -> Path:
    """Refuse a place where saving would fail, or destroy anything but an earlier model."""
    path = check_writable(folder)
    if path.exists() and not (path.is_dir() and (_own_files(path) or not any(path.iterdir()))):
        raise InputError(f"--out {folder} exists and is not a model. Choose another name.")
    if Path.cwd().is_relative_to(path):
        raise InputError(f"--out {folder} is the working folder or holds it. Name a new folder.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"--out {folder} is read-only. Choose another name.")
    return path


def _own_files(folder: Path) -> set[str]:
    """The files of the model in this folder. Where its index is damaged, their names tell."""
    try:
        return {INDEX, *_FOR_PEOPLE, *_read_index(folder)["files"]}
    except _DAMAGE:
        if sum((folder / name).exists() for name in _IN_EVERY_MODEL) < 2:
            return set()
        return {INDEX, *_FOR_PEOPLE, *filter(_DATA_FILE.fullmatch, _files(folder))}


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _index_checksum(index: dict[str, Any]) -> int:
    """Of what the index says, so that a change of line ends or indentation is no damage."""
    return zlib.crc32(json.dumps(index, sort_keys=True).encode())


def save_model(model: ModelParts, folder: str | os.PathLike[str]) -> None:
    target = check_destination(folder)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft_of(folder) as draft:
            draft.mkdir(0o700)
            _write(model, draft)
            for path in draft.rglob("*"):
                path.chmod(0o700 if path.is_dir() else 0o600)
            if target.exists():
                _carry_over(target, draft)
    except (OSError, SafetensorError, pl.exceptions.ComputeError) as error:
        raise InputError(f"Cannot write the model to {folder}: {error}.") from error


def _carry_over(earlier: Path, draft: Path) -> None:
    """Whatever users put beside a model, such as its scores, outlives it."""
    for name in set(_files(earlier)) - _own_files(earlier) - set(_files(draft)):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(earlier / name, draft / name, follow_symlinks=False)


def _write(model: ModelParts, folder: Path) -> None:
    state, ensemble, layout = model.state, model.ensemble, model.layout
    if state.pieces:
        state.pieces.copy_to(folder)
    else:
        history = state.read_history() if state.outside else state.history
        for name, table in history.tables().items():
            table.write_parquet(folder / f"{stored_name(name)}.parquet", compression="lz4")
    model.held_out.write_parquet(folder / "held_out.parquet")
    model.sides.save(folder, [column.name for column in layout.columns])
    graph = {} if ensemble.graph_nodes is None else {"graph": {"nodes": ensemble.graph_nodes}}
    names = {
        "tables": write_arrays(state.tables | graph, folder / "tables.safetensors"),
        "memory": write_arrays(state.memory, folder / "memory.safetensors"),
    }
    for place, bags in enumerate(ensemble.learners):
        for bag, learner in enumerate(bags):
            learner.save(folder / f"learner-{place}-{bag}")
    tables = layout.to_json()
    index = {
        "eventsift_format": FORMAT if "logs" in tables else 1,
        "files": {name: _checksum(folder / name) for name in _files(folder)},
        "summary": model.summary,
        "options": model.options,
        "layout": tables,
        "recipe": ensemble.recipe.to_json(),
        "bags": list(map(len, ensemble.learners)),
        "offset": ensemble.offset,
        "release": asdict(state.release),
        "clock": state.clock,
        "last_due": state.last_due,
        "outside": state.outside and asdict(state.outside.renamed(stored_name)),
        "pieces": state.pieces and state.pieces.count,
        "usual": model.usual,
        **names,
    }
    index = json.loads(json.dumps(index, default=str))  # As loading will see it.
    (folder / INDEX).write_text(json.dumps(index | {"checksum": _index_checksum(index)}, indent=1))
    specs = [to_json(node) for node in ensemble.recipe.inputs.features if not isinstance(node, str)]
    (folder / FEATURES).write_text(json.dumps(specs, indent=1))
    if model.report is not None:
        (folder / REPORT).write_text(model.report, encoding="utf-8")


def write_arrays(groups: dict[str, dict[str, np.ndarray]], file: Path) -> list[str]:
    """Store named groups of named arrays. Returns the groups' names, which `read_arrays` needs."""
    flat = {
        f"{place}/{name}": np.ascontiguousarray(array)
        for place, arrays in enumerate(groups.values())
        for name, array in arrays.items()
    }
    save_file(flat, file)
    return list(groups)


def read_arrays(file: Path, names: list[str]) -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = {name: {} for name in names}
    for key, array in load_file(file).items():
        place, _, name = key.partition("/")
        groups[names[int(place)]][name] = array
    return groups


def read_model(folder: str | os.PathLike[str], threads: int | None = None) -> ModelParts:
    path = Path(folder).expanduser()
    if not (path / INDEX).is_file():
        problem = f"has no {INDEX}" if path.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Name a folder that `eventsift fit --out` wrote.")
    try:
        present = _files(path)
        index = _read_index(path)
        if index["eventsift_format"] > FORMAT:
            raise InputError(
                f"{folder} has model format {index['eventsift_format']}, and this version of "
                f"eventsift reads up to {FORMAT}. Upgrade eventsift."
            )
        for name, checksum in index["files"].items():
            if _checksum(_regular(path, name, present)) != checksum:
                raise ValueError(f"{name} has changed")
        if links := [n for n in present if _DATA_FILE.fullmatch(n) and (path / n).is_symlink()]:
            raise ValueError(f"{links[0]} is a link")
        return _read(path, index, thread_count(threads))
    except InputError:
        raise
    except (*_DAMAGE, SafetensorError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"The model {folder} is damaged ({error}). Copy or fit it again."
        ) from error


def _read_index(folder: Path) -> dict[str, Any]:
    index = json.loads(_regular(folder, INDEX, [INDEX]).read_bytes())
    stored = index.pop("checksum", None)  # The first models of format 1 have none.
    is_readable = index["eventsift_format"] <= FORMAT
    if is_readable and stored is not None and stored != _index_checksum(index):
        raise ValueError(f"{INDEX} has changed")
    return index


def _read_report(file: Path) -> str | None:
    """Scoring does not need the report, so one that cannot be read is left out."""
    with suppress(OSError, UnicodeError):
        if file.is_file() and not file.is_symlink():
            return file.read_text(encoding="utf-8")
    return None


def _regular(folder: Path, name: str, present: list[str]) -> Path:
    """A link or a stored path could point at any file of the user's, so neither is followed."""
    if name not in present or (folder / name).is_symlink() or not (folder / name).is_file():
        raise ValueError(f"{name} is missing, or is not a plain file")
    return folder / name


def _read(folder: Path, index: dict[str, Any], threads: int) -> ModelParts:
    for part, names in _READ_LATER.items():
        if missing := names.difference(index[part]):
            raise ValueError(f"{min(missing)!r} is missing from its {part}")
    layout, recipe = Layout.from_json(index["layout"]), Recipe.from_json(index["recipe"])
    tables = read_arrays(folder / "tables.safetensors", index["tables"])
    graph_nodes = tables.pop("graph", {}).get("nodes")
    state = _read_state(folder, index, tables, list(layout.tables))
    learners = [
        [
            member.kind.load(
                folder / f"learner-{place}-{bag}", Setup(0, threads, "cpu", member.params)
            )
            for bag in range(bags)
        ]
        for place, (member, bags) in enumerate(zip(recipe.members, index["bags"], strict=True))
    ]
    return ModelParts(
        layout,
        Sides.load(folder, layout),
        Ensemble(recipe, learners, index["offset"], graph_nodes),
        state,
        index["summary"],
        pl.read_parquet(folder / "held_out.parquet", glob=False),
        index["options"],
        index["usual"],
        _read_report(folder / REPORT),
    )


def _read_state(
    folder: Path, index: dict[str, Any], tables: dict[str, Table], names: list[str]
) -> State:
    release = LabelAvailability(index["release"]["delay"], tuple(index["release"]["edges"]))
    if count := index.get("pieces"):
        if count > len(index["files"]):
            raise ValueError("pieces of its history are missing")
        pieces = Pieces.open(folder, count, names)
        return State.in_pieces(pieces, release, tables, index["last_due"])
    # Read now and parsed on demand, so that a new fit into the folder cannot change them.
    stored = {name: (folder / f"{stored_name(name)}.parquet").read_bytes() for name in names}

    def read_history() -> History:
        return History.of({name: pl.read_parquet(io.BytesIO(stored[name])) for name in names})

    schemas = {name: pl.read_parquet_schema(io.BytesIO(stored[name])) for name in names}
    blank = History.of({name: pl.DataFrame(schema=schema) for name, schema in schemas.items()})
    memory = read_arrays(folder / "memory.safetensors", index["memory"])
    outside = index.get("outside")
    outside = outside and Outside(**outside).renamed(table_stored_as)
    clock, last_due = index["clock"], index["last_due"]
    return State(read_history, blank, release, tables, memory, clock, last_due, outside)
