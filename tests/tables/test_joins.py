import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from eventsift.errors import InputError
from eventsift.tables import TIME, Sides, TableOptions, learn_layout


@pytest.fixture
def displays(write):
    """Ads shown on pages, where three tables mean different things by `page`."""
    write("shown.csv", "display,ad,clicked\n1,10,0\n1,11,1\n2,12,1\n2,10,0\n")
    write("displays.csv", "display,user,page,ms\n2,bob,101,900\n1,ann,100,61\n")
    write("ads.csv", "ad,page,payer\n10.0,200,p\n11,201,q\n")
    write("topics.csv", "page,topic,share\n100,5,0.75\n100,6,0.25\n200,5,0.5\n")
    write("views.csv", "user,page,ms\nann,200,5\n")
    joins = (
        "displays.csv:display",
        "ad=ads.csv:ad",
        "here=topics.csv:page",
        f"there={Path('topics.csv').absolute()}:ad.page=page",
    )
    options = TableOptions(
        label="clicked",
        group="display",
        item="ad",
        entity="user",
        event_item="ad.page=page",
        time="ms",
        time_unit="1ms",
        join=joins,
        events="views.csv",
    )
    return learn_layout(options, "shown.csv")


def join(rows, side, key, log=None, **options):
    options = TableOptions(
        join=((pl.DataFrame(side), key),), events=log and pl.DataFrame(log), **options
    )
    return learn_layout(options, pl.DataFrame(rows))


def test_chained_joins_bring_the_entity_the_time_and_sets(displays, caplog):
    layout, sides, rows, _ = displays
    assert rows["user"].to_list() == ["ann", "ann", "bob", "bob"]
    assert rows[TIME].to_list() == [61 * 10**6] * 2 + [900 * 10**6] * 2
    assert rows["ad.payer"].to_list() == ["p", "q", None, "p"]
    assert layout.own_rows == ("ad",)
    assert layout.rows["there.topic"].key == "ad.page"
    assert layout.tables["log"]["here.topic"].role == "set"
    assert sides.sets("here.topic").rows() == [
        ("100", "5", 0.75),
        ("100", "6", 0.25),
        ("200", "5", 0.5),
    ]
    assert "1 of 3 values of ad have no match" in "".join(
        record.message for record in caplog.get_records("setup")
    )


def test_saved_sides_hold_only_what_is_needed(displays):
    layout, sides, rows, _ = displays
    sides.save("model", keep={"there.topic"})
    loaded = Sides.load("model", layout)
    again, _ = layout.read_rows("shown.csv", loaded, labelled=True)
    assert_frame_equal(again, rows.drop("page", "ad.payer"))
    assert_frame_equal(loaded.sets("there.topic"), sides.sets("there.topic"))
    assert str(Path.cwd()) not in json.dumps(layout.to_json())

    Path("model/side-0.parquet").write_text("cut")
    with pytest.raises(InputError, match="damaged"):
        Sides.load("model", layout)


def test_a_dropped_column_still_serves_as_a_key(displays):
    layout, sides, _, _ = displays
    narrow = layout.without(["ad.page", "ad.payer"])
    rows, _ = narrow.read_rows("shown.csv", sides, labelled=False)
    assert "ad.page" not in narrow.rows and "ad.payer" not in rows.columns
    assert rows["ad.page"].to_list() == ["200", "201", None, "200"]


def test_refreshing_adds_and_replaces_by_name(displays, write):
    layout, sides, _, _ = displays
    write("more.csv", "AD,payer,page\n11,r,201\n12,s,202\n")
    topics = pl.DataFrame({"page": [100], "topic": [9], "share": [1.0]})
    fresh = sides.refreshed(layout, ["ad=more.csv", ("here", topics)])
    rows, _ = layout.read_rows("shown.csv", fresh, labelled=False)
    assert rows["ad.payer"].to_list() == ["p", "r", "s", "p"]
    assert fresh.sets("here.topic")["value"].to_list() == ["9", "5"]
    assert fresh.sets("there.topic")["value"].to_list() == ["5", "6", "5"]
    with pytest.raises(InputError, match=r"no side table named 'more'.*displays, ad"):
        sides.refreshed(layout, ["more.csv"])


def test_a_row_whose_time_is_in_no_side_table_is_refused(displays):
    layout, sides, _, _ = displays
    with pytest.raises(InputError, match=r"row 1.*'displays' gives no 'ms' for display '3'"):
        layout.read_rows(pl.DataFrame({"display": [3], "ad": [10]}), sides, labelled=False)


def test_a_dated_join_takes_the_latest_row_strictly_before():
    rows = {"k": ["a", "a", "b", "a", None], "t": [30, 10, 30, 20, 30]}
    side = {"k": ["a", "a", "a"], "since": [20, 10, 20], "plan": ["top", "free", "paid"]}
    typed = join(rows, side, "k@since", time="t")[2]
    assert typed["plan"].to_list() == ["top", None, None, "free", None]


def test_many_dated_rows_per_key_need_a_decision():
    side = {"k": ["a", "a"], "since": ["2024-01-01", "2024-02-01"], "plan": ["free", "paid"]}
    with pytest.raises(InputError, match=r"k@since.*--ignore since"):
        join({"k": ["a"]}, side, "k")
    sides = join({"k": ["a"]}, side, "k", ignore=("since",))[1]
    assert sides.sets("plan").rows() == [("a", "free", 1.0), ("a", "paid", 1.0)]


def test_a_repeated_row_does_not_make_a_set():
    assert join({"k": [1]}, {"k": [1, 1], "v": ["x", "x"]}, "k")[2]["v"].to_list() == ["x"]


def test_a_clash_needs_a_name():
    table = {"k": [1], "v": ["x"]}
    with pytest.raises(InputError, match="both have a column 'v'"):
        join(table, table, "k")
    assert list(join(table, table, "side=k")[0].rows) == ["k", "v", "side.v"]


def test_profiles_go_to_the_rows_only_and_describe_bare_ids():
    users = {"user": [1, 2]}
    layout, sides, rows, events = join(
        users, users | {"age": [0.5, 1.5]}, "user", users, entity="user"
    )
    bare = layout.entity_rows(pl.Series([2, 9]), sides)
    assert events["log"].columns == ["user"]
    assert (bare.schema, bare["age"].to_list()) == (rows.schema, [1.5, None])


def test_far_fewer_matches_stop_scoring_but_a_few_new_keys_do_not():
    layout, sides, _, _ = join({"k": range(50)}, {"k": range(50), "v": [0.5] * 50}, "ads=k")
    few, _ = layout.read_rows(pl.DataFrame({"k": [70, 71] * 50}), sides, labelled=False)
    assert few["ads.v"].null_count() == 100
    with pytest.raises(InputError, match=r"only 2 of 52.*--join ads=FILE"):
        layout.read_rows(pl.DataFrame({"k": range(48, 100)}), sides, labelled=False)


@pytest.mark.parametrize("key", ["k", "k@at"])
def test_a_long_side_table_joins_a_few_rows_as_a_short_one_does(key, monkeypatch):
    rows = {"k": ["3", "nobody", None, "3", "40"], "t": [5, 5, 5, 9, 1]}
    side = {"k": list(map(str, range(50))), "at": [2] * 50, "v": [n / 2 for n in range(50)]}
    if "@" in key:
        side = pl.concat(
            [pl.DataFrame(side), pl.DataFrame(side | {"at": [7] * 50, "v": [-1.5] * 50})]
        )
    options = TableOptions(join=((pl.DataFrame(side), key),), time="t")
    expected = learn_layout(options, pl.DataFrame(rows))[2]
    monkeypatch.setattr("eventsift.tables.schema.side_tables._MIN_INDEXED_ROWS", 1)
    assert_frame_equal(learn_layout(options, pl.DataFrame(rows))[2], expected)
    assert expected["v"][0] == 1.5
