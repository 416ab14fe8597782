"""Learners on disk: named arrays and a little JSON, so that loading runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

_FILE = "learner.safetensors"


def save_state(folder: Path, facts: dict[str, Any], **parts: dict[str, np.ndarray]) -> None:
    """Store JSON-ready facts, and the arrays of each named part."""
    arrays = {
        f"{part}/{name}": np.asarray(array, order="C")
        for part, members in parts.items()
        for name, array in members.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _FILE).write_bytes(save(arrays, metadata={"facts": json.dumps(facts)}))


def load_state(folder: Path) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
    parts: dict[str, dict[str, np.ndarray]] = {}
    with safe_open(folder / _FILE, framework="numpy") as file:
        for key in file.offset_keys():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = file.get_tensor(key)
        return json.loads(file.metadata()["facts"]), parts
