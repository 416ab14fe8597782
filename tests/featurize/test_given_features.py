"""The job of `eventsift features ROWS --spec FILE`."""

import polars as pl
import pytest

import eventsift
from eventsift.errors import InputError

ROWS = """When,Card No,amount,joined,note
2024-01-01 10:30,007,$3.00,2023-12-31 10:30,b
2024-01-01 10:00,007,1,2023-12-31 10:00,a
2024-01-01 10:00,7,2,2024-01-01 09:00,x
2024-01-01 11:30, 007 ,5,,c
2024-01-01 11:30,,4,2024-01-01 11:00,d
"""
CARD = {"by": "card_no"}


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS)
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"kind": "count", "over": "1h", **CARD}, [1, 0, 0, 1, None]),
        ({"kind": "count"}, [2, 0, 0, 3, 3]),
        ({"kind": "count", "by": "amount"}, [0, 0, 0, 0, 0]),
        ({"kind": "distinct", "of": "note", **CARD}, [1, 0, 0, 2, None]),
        ({"kind": "mean", "of": "amount", **CARD}, [1.0, None, None, 2.0, None]),
        ({"kind": "sum", "of": "card_no", **CARD}, [7.0, 0.0, 0.0, 14.0, None]),
        ({"kind": "last", "of": "note", **CARD}, ["a", None, None, "b", None]),
        ({"kind": "log", "of": {"kind": "last", "of": "amount", "by": "note"}}, [None] * 5),
        ({"kind": "hour", "of": "joined"}, [10.0, 10.0, 9.0, None, 11.0]),
        ({"kind": "minus", "of": ["when", "joined"]}, [86400.0, 86400.0, 3600.0, None, 1800.0]),
    ],
)
def test_a_spec_gives_a_column_in_input_order(rows, spec, expected):
    got = eventsift.features(
        rows, spec=[spec | {"name": "a"}, spec | {"name": "b"}], time="when", threads=2
    )
    assert got.to_dict(as_series=False) == {"a": expected, "b": expected}
    assert got["a"].dtype.is_integer() == (spec["kind"] in ("count", "distinct"))


def test_without_a_time_counts_are_of_the_other_rows(rows):
    got = eventsift.features(rows, spec=[{"kind": "count", **CARD}], threads=1)
    assert got["count(by card_no)"].to_list() == [2, 2, 0, 2, None]


def test_hindsight_allows_later_events(rows):
    specs = [{"kind": "next_gap", "whole": True, **CARD}]
    got = eventsift.features(rows, spec=specs, time="When", hindsight=True, threads=1)
    assert got.to_series().to_list() == [3600, 1800, None, None, None]


def test_a_counter_takes_windows_in_ticks():
    got = eventsift.features(
        pl.DataFrame({"t": [5, 1, 3]}), spec=[{"kind": "count", "over": 2}], time="t", threads=1
    )
    assert got.to_series().to_list() == [1, 0, 1]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "label_rate", **CARD}, "--label"),
        ({"kind": "count", "by": "cart"}, "no column 'cart'"),
        ({"kind": "sum", "of": "note"}, "row 1: column 'note' holds 'b', which is not a number"),
        ({"kind": "hour", "of": "note"}, "column 'note' holds 'b', which is not a time"),
        ({"kind": "count", "over": "1h"}, "--time"),
        ({"kind": "span"}, "--time"),
        ({"kind": "words", "of": "note"}, "several values in each row"),
    ],
)
def test_what_cannot_be_computed_is_refused(rows, spec, message):
    with pytest.raises(InputError, match=message):
        eventsift.features(rows, spec=[spec], threads=1)


def test_an_amount_that_looks_like_a_date_stays_an_amount():
    specs = [{"kind": "nonzero", "of": "a"}]
    got = eventsift.features(pl.DataFrame({"a": ["20240101"]}), spec=specs, threads=1)
    assert got.item() == 20240101
