import json

import polars as pl
import pytest

from eventsift.errors import InputError
from eventsift.tables import LABEL, TIME, WEIGHT, Layout, TableOptions, learn_layout

ROWS = {"id": ["a", "b", "c"], "user": ["007", "7", "8"], "x_1": [0.5, 1.5, 2.5], "y": [0, 1, None]}


def learn(rows=ROWS, log=None, **options):
    options = TableOptions(**{"label": "y", "events": log and pl.DataFrame(log)} | options)
    return learn_layout(options, pl.DataFrame(rows))


@pytest.mark.parametrize(
    ("values", "positive"),
    [
        (["0.0", "1.0", ""], None),
        (["False", "TRUE", "NA"], None),
        (["no", " yes", None], None),
        ([False, True, None], None),
        ([-1.0, 1.0, float("nan")], None),
        (["none", "Bot", None], "bot"),
        ([1, 0, None], 0),
    ],
)
def test_spellings_of_labels(values, positive):
    assert learn({"y": values}, positive=positive)[2][LABEL].to_list() == [0, 1, None]


def test_grades_and_positives_only():
    layout, _, rows, _ = learn(ROWS | {"y": [0, 3, 1]}, group="id", item="user")
    assert (layout.graded, layout.keys, rows[LABEL].to_list()) == (True, ("id", "user"), [0, 3, 1])
    assert learn({"y": [1, None]}, positives_only=True)[2][LABEL].to_list() == [1, None]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": [1, 1, None]}, {}, "only '1'.*--positives-only"),
        ({"y": [None] * 3}, {}, "'y' is empty"),
        ({"y": ["bot", "human", None]}, {}, "bot, human.*--positive"),
        ({"y": [0, 1, 2]}, {}, "not clear"),
        ({}, {"positive": "bot"}, "never holds 'bot'"),
        ({"user": ["7", "7", "8"]}, {"entity": "user"}, "rows 1, 2: user '7' is labelled both"),
        ({"user": ["7", " ", "8"]}, {"entity": "user"}, "row 2: column 'user' is empty"),
        ({"x_1": [1, -1, 1]}, {"weight": "x_1"}, "row 2.*'-1'.*weight"),
        ({"x_1": [0, 0, 1]}, {"weight": "x_1"}, "0 in every labelled row"),
        ({}, {"group": "id"}, "--group needs --item"),
        ({}, {"log": ROWS}, "--events needs --entity"),
        ({}, {"id": "y"}, "--label and --id both"),
        ({}, {"ignore": ("z",)}, r"no column 'z' \(--ignore\)"),
        ({}, {"role": ("user=amount",)}, "COLUMN=ROLE"),
        (dict.fromkeys(ROWS, ()), {}, "has no rows"),
    ],
)
def test_bad_input(changes, options, message):
    with pytest.raises(InputError, match=message):
        learn(ROWS | changes, **options)


def test_the_log_takes_the_entitys_name_and_keeps_anonymous_events():
    log = {"n": [1, 2], "uid": ["007", None], "to": [8, 7], "at": [5, 3]}
    layout, _, rows, events = learn(
        log=log, entity="user=uid", time="at", event_id="n", counterpart="to", ignore=("id",)
    )
    assert (layout.rows_time, layout.logs["log"].time) == (None, "at")
    assert (layout.own_rows, layout.own("log")) == (("user", "x_1"), ("user", "to"))
    assert rows.columns == ["user", "x_1", LABEL]
    assert events["log"].to_dict(as_series=False) == {
        "user": ["007", None],
        "to": ["8", "7"],
        "n": ["1", "2"],
        TIME: [5 * 10**9, 3 * 10**9],
    }


def test_scoring_matches_columns_loosely_and_returns_keys_as_typed(write):
    layout, sides, _, _ = learn(id="id")
    file = write("new.csv", "X-1,extra,USER,Id,y\n,1,007,12.0,junk\n")
    rows, keys = layout.read_rows(file, sides, labelled=False)
    assert rows.to_dicts() == [{"user": "007", "x_1": None, "id": "12", LABEL: None}]
    assert keys.to_dicts() == [{"id": "12.0"}]
    with pytest.raises(InputError, match=r"row 1.*'junk'.*labels"):
        layout.read_rows(file, sides, labelled=True)


def test_only_known_columns_are_required():
    layout, sides, _, _ = learn(ROWS | {"w": [1, 2, 3]}, id="id", weight="w")
    new = pl.DataFrame({"id": ["d"], "user": [9]})
    with pytest.raises(InputError, match="no column 'x_1'"):
        layout.read_rows(new, sides, labelled=True)
    rows, _ = layout.without(["x_1"]).read_rows(new, sides, labelled=True)
    assert rows.to_dicts() == [{"user": "9", "id": "d", LABEL: None, WEIGHT: 1.0}]


def test_a_header_alone_scores_as_no_rows(write):
    layout, sides, fitted, _ = learn(ROWS | {"t": ["2024-01-01"] * 3}, id="id", time="t")
    rows, _ = layout.read_rows(write("new.csv", "id,user,x_1,t,y\n"), sides, labelled=True)
    assert (rows.height, rows.schema) == (0, fitted.schema)


def test_json_keeps_the_layout_and_its_order():
    layout = learn({"z": ["2024-01-01"] * 3} | ROWS, ROWS, group="id", item="x_1", entity="user")[0]
    loaded = Layout.from_json(json.loads(json.dumps(layout.to_json(), sort_keys=True)))
    assert (loaded, list(loaded.rows)) == (layout, ["z", "user", "x_1"])
    assert loaded.logs["log"].item == ("x_1", "x_1")
    with pytest.raises(InputError, match="damaged"):
        Layout.from_json({"rows": 3})
