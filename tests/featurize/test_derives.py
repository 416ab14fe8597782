"""Kinds that read one row."""

import numpy as np
import polars as pl
import pytest

from eventsift.featurize.engine.digests import digest_text, encode
from eventsift.featurize.engine.evaluator import Engine, SetColumn
from eventsift.featurize.engine.frames import Frame
from eventsift.featurize.specs import KINDS, make

DIRTY = ["", " ", None, "nan", "inf", "1e999", "9" * 400, "%zz", "\x00", "é\n😀", "(*[\\", "..."]


def computed(spec, dtype=pl.String, sets=None, **columns):
    frame = Frame(pl.DataFrame(columns, dict.fromkeys(columns, dtype)))
    value = Engine(frame, sets=sets or {}).value(spec, frame)
    return pl.Series(value, nan_to_null=True).to_list()


@pytest.mark.parametrize(
    ("kind", "arg", "cases"),
    [
        ("number", None, {"007": 7, "-1.5": -1.5, "inf": None, "x": None}),
        ("version", None, {"Android_8.1.2": 8.0102, "4.4W": 4.04, "%E5%20v1": 1, "GA": None}),
        ("spelling", None, {"zh-CN": "zhcn", "Zh_cn": "zhcn"}),
        ("without_digits", None, {"Android_8.1.0": "Android"}),
        ("prefix", 2, {"10.2.3.4": "10.2", "US>CA>807": "US>CA", "a": "a", "/a/b/c": "/a/b"}),
        ("first_word", None, {" Hello, you": "hello", "...": None}),
        ("shape", None, {"Abc-12": "Aa-9"}),
        ("length", None, {"é😀": 2}),
        ("digits", None, {"a1": 0.5, "": 0}),
        ("capitals", None, {"Éa": 0.5}),
        ("signs", None, {"a b!": 0.5}),
        ("equals", 7, {"7": 1, "007": 0}),
        ("has_word", "Free", {"FREE gift": 1, "freedom": 0}),
    ],
)
def test_text_is_parsed(kind, arg, cases):
    got = computed(make(kind, "a", arg=arg), a=[None, *cases, *cases])
    assert got == pytest.approx([None, *cases.values(), *cases.values()])


@pytest.mark.parametrize(
    "kind",
    [name for name, entry in KINDS.items() if "text" in entry.takes and entry.form == "derive"],
)
@pytest.mark.parametrize(
    "values", [DIRTY, [None], [""], []], ids=["dirty", "null", "blank", "none"]
)
def test_any_text_gives_a_value_per_row(kind, values):
    spec = make(kind, *("a" for _ in KINDS[kind].takes), arg=1)
    got = computed(make("size", spec) if KINDS[kind].gives == "bag" else spec, a=values)
    assert len(got) == len(values) and np.inf not in got


def test_words_and_trigrams_are_bags():
    assert computed(make("size", make("words", "a")), a=["a B b", None, "!"]) == [2, 0, 0]
    assert computed(make("size", make("trigrams", "a")), a=["abcd", "a"]) == [4, 1]
    similarity = make("cosine", make("words", "a"), make("words", "b"))
    got = computed(similarity, a=["x y", "x", None], b=["y z", "z", "x"])
    assert got == pytest.approx([0.5, 0, None])


def test_a_set_column_is_a_bag_per_key():
    members = pl.DataFrame({"key": list("ppq"), "value": list("xyx"), "weight": [3.0, 4.0, 1.0]})
    sets = {"s": SetColumn("a", Frame(members))}
    got = computed(make("cosine", "s", "b"), sets=sets, a=["p", "q", "r"], b=["x"] * 3)
    assert got == pytest.approx([0.6, 1, None])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (make("plus", "a", "b"), 7.25),
        (make("minus", "b", "a"), -7.25),
        (make("times", "a", "a"), 52.5625),
        (make("ratio", "a", "b"), None),
        (make("ratio", "a", "b", arg=2), 3.625),
        (make("log", "a"), np.log(8.25)),
        (make("nonzero", "b"), None),
        (make("cents", "a"), 25),
        (make("coarse", "a", arg=5), 5),
        (make("at_most", "b", arg=0), 1),
        (make("above", "b", arg=0), 0),
        (make("where", "a", "b"), None),
        (make("differs", "a", "b"), 1),
        (make("hour", "a", arg="Asia/Kolkata"), 5),
        (make("minute", "a", arg="Asia/Kolkata"), 30),
        (make("weekday", "a"), 4),
        (make("day_of_month", "a"), 1),
        (make("period", "a", over=2 * 10**9), 3),
        (make("start_day", "b", "a"), -7),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_arithmetic_keeps_empty_values_empty(spec, expected):
    got = computed(spec, pl.Float64, a=[7.25, None], b=[0, None])
    assert got == pytest.approx([expected, None])


def test_texts_that_look_alike_have_their_own_digests():
    texts = ["", "\x00", "7", "007", "1234567", "12345678", "1234567\x00", "x" * 12, "x" * 13]
    digests = digest_text(pl.Series([None, *texts]))
    assert digests[0] == 0 and len(set(digests)) == len(texts) + 1


def test_codes_survive_a_growing_table():
    digests = digest_text(pl.Series(np.random.default_rng(0).integers(0, 10**6, 400_000)).cast(str))
    codes = encode(digests)
    assert len(codes) == len(np.unique(digests))
    assert (codes.keys[codes.rows] == digests).all() and (codes.find(digests) == codes.rows).all()


def test_a_digest_depends_on_the_text_alone():
    texts = pl.Series(["a", None, "b" * 12, "c" * 13, "", "é" * 40])
    expected = digest_text(texts).tolist()
    # Stored models hold these.
    assert expected == [
        11031147078215108756,
        0,
        14637267783233282536,
        10170699512809119499,
        5197578548964807871,
        4540403421076262502,
    ]
    cut = (texts + "and more").str.head(-8)
    chunked = pl.concat([cut.slice(3), cut.slice(0, 0), cut.slice(1, 2)])
    assert digest_text(chunked).tolist() == expected[3:] + expected[1:3]


@pytest.mark.parametrize(
    "spec",
    [
        *(make(kind, "text") for kind in ("version", "digits", "capitals", "signs")),
        *(make(kind, "date") for kind in ("log", "nonzero", "times_log_step")),
        make("weighted_mean", *[make("log", "date"), make("digits", "text")] * 9),
    ],
    ids=lambda spec: spec.kind,
)
def test_a_row_alone_gets_the_bits_that_it_gets_in_a_batch(spec):
    rng = np.random.default_rng(0)
    texts = [f"{'V' * (b % 7)}{a % 3}.{b}.{c}" for a, b, c in rng.integers(0, 99, (60, 3))]
    table = pl.DataFrame({"text": texts, "date": rng.integers(0, 2 * 10**9, 60)})

    def of(rows):
        frame = Frame(rows)
        return Engine(frame).value(spec, frame).tolist()

    assert [of(row)[0] for row in table.iter_slices(1)] == of(table)
