"""JSON Lines: one object to a line, with plain values read as text."""

import io
import json
from typing import IO

import polars as pl

from eventsift.errors import InputError

DEEPEST_NESTING = 16

_QUOTED = r'"(?:[^"\\]|\\.)*"'


def read_json_lines(stream: IO[bytes], name: str, encoding: str) -> pl.DataFrame:
    with io.TextIOWrapper(stream, encoding) as file:
        text = file.read().removeprefix("\ufeff")
    if not text.strip():
        raise InputError(f"{name} is empty. Give a table with at least one row.")
    lines = text.split("\n")
    _check_depth(pl.Series(lines), name)
    data = text.encode()
    try:
        found = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
        # Asking for text keeps long ids out of floats, where other lines hold fractions.
        schema = {key: kind if kind.is_nested() else pl.String() for key, kind in found.items()}
        return pl.read_ndjson(data, schema=schema)
    except pl.exceptions.PolarsError:
        _check_lines(lines, name)
        raise


def _check_depth(lines: pl.Series, name: str) -> None:
    """The parser recurses, so depth is checked first, by peeling the innermost brackets."""
    brackets = lines.str.replace_all(_QUOTED + r"|[^\[\]{}\"]+", "")
    for _ in range(DEEPEST_NESTING + 1):
        brackets = brackets.str.replace_all(r"\[\]|\{\}", "")
    too_deep = brackets.str.contains(r"[\[{]{2}|\[\]|\{\}") & (
        lines.str.count_matches(r"[\[{]") > DEEPEST_NESTING
    )
    if too_deep.any():
        raise InputError(
            f"{name}, line {too_deep.arg_true()[0] + 1}: brackets are not closed, or are nested "
            f"over {DEEPEST_NESTING} deep. Mend or flatten the line."
        )


def _check_lines(lines: list[str], name: str) -> None:
    """Name the first line that is not an object, which Polars does not."""
    for number, line in enumerate(lines, start=1):
        try:
            whole = not line.strip() or isinstance(json.loads(line), dict)
        except json.JSONDecodeError:
            whole = False
        if not whole:
            raise InputError(
                f"{name}, line {number}: {line[:80]!r} is not a JSON object. Write one whole "
                "object on each line, or export the file again if it was cut off."
            )
