from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from eventsift.errors import InputError
from eventsift.tables import TableOptions, as_number, as_text, learn_layout, read_table


def numbers(values):
    return as_number(read_table(pl.DataFrame({"x": values})), "x").to_list()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["007", " 12.0 ", "12.00", "", "NA", "1.2.0"], ["007", "12", "12", None, "NA", "1.2.0"]),
        ([12.0, 0.5, float("nan"), 1e17], ["12", "0.5", None, "100000000000000000"]),
        (pl.Series([2**64 - 1], dtype=pl.UInt64), ["18446744073709551615"]),
    ],
)
def test_ids_as_text(values, expected):
    assert as_text(pl.Series(values)).to_list() == expected


@pytest.mark.parametrize(
    "values",
    [
        ["1234.5", " -2 ", "NA"],
        ["1,234.5", "-2", "\\N"],
        ["1.234,5", "-2", "NULL"],
        ["1 234,50 €", "\u22122", ""],
        ["$1,234.50", "-$2.00", "inf"],
        [1234.5, -2.0, float("nan")],
    ],
)
def test_spellings_of_amounts(values):
    assert numbers(values) == [1234.5, -2.0, None]


def test_an_unclear_comma_is_refused():
    with pytest.raises(InputError, match=r"row 2.*'1,234'.*thousands or decimals"):
        numbers(["5", "1,234"])


def test_an_unclear_point_is_reported(caplog):
    learn_layout(TableOptions(), pl.DataFrame({"x": ["950", "1.200"]}))
    assert "If the point marks thousands" in caplog.text


def test_text_among_amounts_is_refused_unless_overruled():
    rows = pl.DataFrame({"x": [f"{n}.5" for n in range(30)] + ["lots"]})
    with pytest.raises(InputError, match=r"row 31.*'lots'.*--role x=category"):
        learn_layout(TableOptions(), rows)
    layout, _, typed, _ = learn_layout(TableOptions(role=("X=category",)), rows)
    assert (layout.forced, typed["x"][-1]) == (("x",), "lots")


def test_roles_follow_values_not_format_or_order(tmp_path):
    random, size = np.random.default_rng(0), 3000
    ids = random.integers(0, 900, size)
    cases = {
        "price": (random.random(size).astype(np.float32), "number", False),
        "followers": (random.lognormal(3, 1.5, size).astype(int), "number", False),
        "change": (ids - 400, "number", False),
        "flag": (ids % 2, "number", False),
        "user": (ids, "id", True),
        "channel": ((ids % 7 * 13).astype(float), "category", True),
        "gaps": ([None if n % 9 == 0 else int(n % 9) for n in ids], "category", True),
        "hash": (ids + 2**62, "id", False),
        "padded": ([f"{n:05}" for n in ids], "id", False),
        "ip": ([f"10.{100 + n % 99}.{100 + n // 9}.200" for n in ids], "id", False),
        "mixed": ([str(n % 30) if n % 30 else "other" for n in ids], "category", False),
        "version": ([f"1.{n % 9 + 1}.{10 + n % 5}" for n in ids], "category", False),
        "mobile": (ids % 3 == 0, "category", False),
        "title": ([f"page number {n}" for n in ids], "text", False),
        "joined": ([datetime(2024, 1, 1) + timedelta(hours=int(n)) for n in ids], "time", False),
    }
    rows = pl.DataFrame({name: case[0] for name, case in cases.items()})
    rows.reverse().to_pandas().to_csv(tmp_path / "t.csv", na_rep="NULL")

    layout, _, typed, _ = learn_layout(TableOptions(), rows)
    from_csv, _, typed_csv, _ = learn_layout(TableOptions(), tmp_path / "t.csv")

    found = {name: (column.role, column.numeric) for name, column in layout.rows.items()}
    assert found == {name: case[1:] for name, case in cases.items()}
    assert from_csv == layout
    assert_frame_equal(typed_csv.reverse(), typed, check_exact=True)


def test_both_unicode_spellings_of_an_accent_are_one_id():
    assert as_text(pl.Series(["Z\u00fcrich", "Zu\u0308rich"])).n_unique() == 1
