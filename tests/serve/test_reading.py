"""The short cuts for plain cells read them exactly as a file's are read."""

import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventsift import InputError
from eventsift.featurize.engine.digests import digest_strings, digest_text
from eventsift.serve.requests.cells import Cells
from eventsift.serve.requests.reading import TypedColumns, read_column
from eventsift.tables import Clock, Column

TEXTS = [
    None,
    "",
    " ",
    "a",
    " a",
    "a\u00a0",
    "007",
    "12",
    "12.0",
    "12.50",
    "-3",
    "+3",
    "1e3",
    "1_0",
]
TEXTS += [".5", "5.", "1,234", "NA", "nan", "inf", "1e999", "True", "é", "\0", "20240131", "-1.00"]
TEXTS += ["1700000000", "1700000000123.25", "1700000000123", "2024-01-31T10:00:00.123456789Z"]
TEXTS += ["2024-01-31 10:00:00", "2024-02-31 10:00:00", "2024-01-31T10:00:00+02:00", "9" * 19]
COLUMNS = [Column("c", role) for role in ("id", "category", "number", "text", "time")]
COLUMNS += [Column("c", "id", numeric=True), Column("c", "time", clock=Clock(10**6))]
COLUMNS += [Column("c", "time", clock=Clock(19, dated=False))]


def outcome(read):
    try:
        return read().to_list()
    except InputError:
        return "refused"


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.role)
def test_cells_are_read_as_in_a_file(column):
    for texts in ([text, *more] for text in TEXTS for more in ([], ["1700000001"], [None])):
        cells = Cells(len(texts), {"c": texts})
        live = outcome(
            lambda c=cells: TypedColumns(c.size, {"c": read_column(column, c)}).series("c")
        )
        assert live == outcome(lambda c=cells: column.read(c.raw("c"), "c")), texts


@given(st.lists(st.none() | st.text("ab\0\1é", max_size=20)))
@settings(derandomize=True, deadline=None, database=None)
def test_a_list_has_the_digests_of_a_column(texts):
    expected = digest_text(pl.Series(texts, dtype=pl.String))
    np.testing.assert_array_equal(digest_strings(texts), expected)


def test_python_values_become_the_text_of_a_file():
    row = {"a": 7, "b": 0.1, "c": True, "d": {"e": ["x", 2]}, "f": float("nan"), "g": np.int64(3)}
    cells = Cells.of([row | {"h": datetime.datetime(2024, 1, 31, 10)}])
    texts = [texts[0] for texts in cells.columns.values()]
    assert texts == ["7", "0.1", "true", "x 2", None, "3", "2024-01-31 10:00:00"]
    assert "d.e" in cells.columns
