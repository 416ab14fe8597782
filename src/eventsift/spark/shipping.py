"""Takes a model's learners to the executors."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from eventsift.learners import Setup
from eventsift.selection.models.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Shipped:
    """An ensemble whose learners travel as their saved files, and load on one thread."""

    bare: Ensemble
    files: list[list[dict[Path, bytes]]]

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self:
        def saved(learner: Any) -> dict[Path, bytes]:
            with tempfile.TemporaryDirectory() as scratch:
                learner.save(folder := Path(scratch, "learner"))
                files = filter(Path.is_file, folder.rglob("*"))
                return {file.relative_to(folder): file.read_bytes() for file in files}

        files = [list(map(saved, bags)) for bags in ensemble.learners]
        return cls(replace(ensemble, learners=[]), files)

    @cached_property
    def ensemble(self) -> Ensemble:
        def loaded(member: Any, files: dict[Path, bytes]) -> Any:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(data)
                return member.kind.load(Path(folder), Setup(0, 1, "cpu", member.params))

        members = zip(self.bare.recipe.members, self.files, strict=True)
        return replace(self.bare, learners=[[loaded(m, f) for f in bags] for m, bags in members])
