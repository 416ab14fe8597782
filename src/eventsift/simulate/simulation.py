"""What every generator returns: a simulated competition's files and its hidden answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from eventsift.errors import InputError


@dataclass(frozen=True)
class Simulation:
    tables: dict[str, pl.DataFrame]
    """By file stem."""
    truth: pl.DataFrame
    """The keys and labels of the test table, in its order."""
    options: dict[str, Any]
    """Keyword options for `eventsift.fit`. They name CSV files, relative to the folder."""
    train: str = "train"
    test: str = "test"
    rings: pl.DataFrame | None = None
    """The planted rings, as `account` and `ring`, where the generator has any."""

    def write(self, folder: Path | str, suffix: str = ".csv") -> None:
        """Write the tables into the folder. The truth stays out of it."""
        if suffix not in (".csv", ".parquet"):
            raise InputError(f"Simulated tables are written as .csv or .parquet, not {suffix!r}.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        write = pl.DataFrame.write_csv if suffix == ".csv" else pl.DataFrame.write_parquet
        for stem, table in self.tables.items():
            write(table, Path(folder, stem + suffix))

    def options_for(self, suffix: str) -> dict[str, Any]:
        """The options, naming the files that `write` makes with this suffix."""

        def renamed(value: Any) -> Any:
            if isinstance(value, list):
                return [renamed(item) for item in value]
            return value.replace(".csv", suffix)

        return {name: renamed(value) for name, value in self.options.items()}
