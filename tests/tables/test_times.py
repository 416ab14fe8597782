from datetime import date, datetime

import polars as pl
import pytest

from eventsift.errors import InputError
from eventsift.tables import (
    Clock,
    describe_duration,
    format_duration,
    parse_duration,
    read_table,
    read_time,
)

SECOND = 10**9
DAY = 1_711_324_800 * SECOND  # 25 March 2024.
MOMENT = DAY + (14 * 3600 + 30 * 60) * SECOND


def table(values):
    return read_table(pl.DataFrame({"t": values}), name="log")


def read(values, **options):
    clock, times = read_time(table(values), "t", **options)
    return clock, times.to_list()


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-25 14:30:00",
        "2024-03-25T14:30:00Z",
        "2024-03-25T16:30:00+02:00",
        "2024-03-25 09:30:00.000 -0500",
        "2024-03-25 14:30:00 UTC",
        " 2024/03/25 14:30 ",
        "25.03.2024 14:30",
        "25/03/24 14:30",
        "3/25/2024 2:30 PM",
        "Mar 25, 2024 2:30:00 PM",
        "25/Mar/2024:14:30:00 +0000",
        "Mon, 25 Mar 2024 14:30:00 GMT",
        20240325143000,
        datetime(2024, 3, 25, 14, 30),
        *(MOMENT // tick for tick in (SECOND, 10**6, 10**3, 1)),
        "1711377000.0",
        "1.711377e9",
    ],
)
def test_spellings_of_one_moment(value):
    clock, times = read([value])
    assert times == [MOMENT]
    assert clock.dated and clock.known


def test_spellings_may_be_mixed_and_keep_nanoseconds():
    values = ["2024-03-25", "2024-03-25T14:30:00.123456789", "2024-03-25 15:30:00+01"]
    assert read(values)[1] == [DAY, MOMENT + 123_456_789, MOMENT]
    assert read([date(2024, 3, 25)])[1] == read([20240325])[1] == [DAY]


@pytest.mark.parametrize("value", ["1711377000000.125", 1711377000000.125, "1711377000000,1250"])
def test_fractional_epochs(value):
    assert read([value])[1] == [MOMENT + 125_000]


def test_long_counters_stay_exact():
    ticks = 9_631_916_842_105_263
    assert read([str(ticks)], unit="19ns") == (Clock(19, dated=False), [ticks * 19])
    assert read([f"{2**63 - 9}.0"]) == (Clock(1, known=False, dated=False), [2**63 - 9])


def test_a_plain_counter_takes_ticks_and_refuses_units():
    clock, times = read([0, 86_400])
    assert times == [0, clock.duration(86_400, "--label-delay")]
    with pytest.raises(InputError, match=r"--label-delay is 7d.*--time-unit"):
        clock.duration("7d", "--label-delay")


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match=r"row 1.*'03/04/2024'.*--time-format"):
        read(["03/04/2024", "05/06/2024"])
    april_third = [DAY + 9 * 86_400 * SECOND]
    assert read(["03/04/2024"], format="%d/%m/%Y")[1] == april_third
    clock, _ = read(["04/03/2024", "03/25/2024"])
    assert clock.read(table(["04/03/2024"]), "t").to_list() == april_third


def test_a_clock_reads_other_spellings_but_not_other_kinds():
    assert Clock().read(table([MOMENT // 10**6, None]), "t").to_list() == [MOMENT, None]
    with pytest.raises(InputError, match="a plain counter, but"):
        Clock().read(table([5]), "t")
    with pytest.raises(InputError, match="a date, but"):
        Clock(dated=False).read(table(["2024-03-25"]), "t")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["2024-03-25", "soon"], {}, "log, row 2: column 't' holds 'soon'.*--time-format"),
        (["2024-03-25", "2024-02-30"], {}, "row 2.*not a time"),
        (["2024-03-25", " "], {}, "row 2: column 't' is empty"),
        (["25/03/2024", "03/25/2024"], {}, "not a time"),
        (["1", "2", "x"], {}, "row 3.*'x'"),
        ([1.0, float("nan")], {}, "row 2"),
        (["9999-12-31"], {}, "1678 to 2261"),
        ([1, 10**12], {"unit": "1s"}, "row 2.*too large"),
        ([1], {"unit": "0s"}, "--time-unit"),
        (["x"], {"format": "%Q"}, "--time-format"),
    ],
)
def test_bad_times(values, options, message):
    with pytest.raises(InputError, match=message):
        read(values, **options)


@pytest.mark.parametrize(
    ("text", "nanoseconds", "short", "words"),
    [
        ("19ns", 19, "19ns", "19 nanoseconds"),
        ("60m", 3600 * SECOND, "1h", "1 hour"),
        ("1.5h", 5400 * SECOND, "90m", "1.5 hours"),
        ("2w", 14 * 86_400 * SECOND, "14d", "14 days"),
    ],
)
def test_durations(text, nanoseconds, short, words):
    assert parse_duration(text) == parse_duration(short) == nanoseconds
    assert (format_duration(nanoseconds), describe_duration(nanoseconds)) == (short, words)


@pytest.mark.parametrize("text", ["7", "-1d", "1M", "1y", "", "99999999w"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="duration"):
        parse_duration(text)
