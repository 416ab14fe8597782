"""Flaws of real exports are found in each of their forms, and honest signals are not."""

import numpy as np
import polars as pl
import pytest
from logs import DAY, START, accounts, displays, formulas, named, quick_fit

import eventsift
from eventsift.pipeline.auditing import audited
from eventsift.pipeline.options import FitOptions
from eventsift.pipeline.preparing import Tables, study_of
from eventsift.selection.audit.findings import Audit

SIZE = 6000
BAD = pl.col("bad") == 1
TIMED, UNTIMED = {"id": "id", "time": "time"}, {"id": "id", "ignore": "time"}


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def payments(rng, size=SIZE, cards=1800, card_effect=0.0):
    card, amount = rng.integers(0, cards, size), rng.lognormal(3, 1, size).round(2)
    risk = card_effect * rng.normal(size=cards)[card]
    margin = 0.8 * (np.log(amount) - 3) - 2.5 + risk
    return pl.DataFrame(
        {
            "id": named("p", rng.integers(0, 2**60, size)),
            "time": START + np.sort(rng.integers(0, 60 * DAY, size)),
            "card": named("c", card),
            "shop": named("s", rng.integers(0, 100, size)),
            "amount": amount,
            "risk": risk,
            "luck": rng.random(size),
            "bad": (rng.logistic(size=size) < margin).astype(int),
        }
    )


def checked(rows, **given):
    options = FitOptions.of({"label": "bad", "threads": 1} | given)

    def studied(tables):
        history = tables.history(positives_only=False)
        return history, study_of(tables, history, options)

    tables = Tables.read(rows.drop("risk", "luck", strict=False), options)
    tables, _, study = audited(tables, studied, options.skip_check)
    return tables.audit, study


LUCK = pl.col("luck")
REPORTED = BAD & (LUCK < 0.6)
WRITTEN_LATER = {
    "zero": pl.col("amount") * REPORTED,
    "sentinel": pl.when(REPORTED).then(LUCK * 90).otherwise(-1.0),
    "none": pl.when(REPORTED).then("reason " + pl.col("card")).otherwise(pl.lit("none")),
    "flag": BAD & (LUCK < 0.15),
    "zero or empty": pl.when(REPORTED).then("amount").when(LUCK < 0.8).then(0.0),
    "goodwill too": pl.col("amount") * (REPORTED | (LUCK < 0.005)),
    "status": pl.when(REPORTED).then(pl.lit("lost")).otherwise((LUCK * 30 % 3).cast(int).cast(str)),
    "wiped": pl.when(~REPORTED).then(pl.col("amount") * 0.97).otherwise(0.0),
    "emptied": pl.when(~REPORTED).then(LUCK),
    "updated": pl.from_epoch(pl.col("time") + REPORTED * 9 * DAY),
}


@pytest.mark.parametrize("form", WRITTEN_LATER)
def test_a_column_written_after_the_outcome_is_left_out(form, rng):
    rows = payments(rng).with_columns(x=WRITTEN_LATER[form])
    assert list(checked(rows, **TIMED)[0].left_out) == ["x"]


@pytest.mark.parametrize("default", [0.0, "none"])
def test_so_is_one_in_the_log(default, rng):
    rows, log = accounts(1200)
    log = log.join(rows, on="user").with_columns(luck=rng.random(log.height))
    mark = LUCK.cast(type(default))
    log = log.with_columns(x=pl.when(BAD & (LUCK < 0.1)).then(mark).otherwise(pl.lit(default)))
    assert list(checked(rows, entity="user", events=log.drop("bad", "luck"))[0].left_out) == ["x"]


HITS = pl.col("bad").sum()
TALLIES = {
    "count": HITS,
    "rate": pl.col("bad").mean(),
    "ever": HITS > 0,
    "grade": pl.when(HITS > 0).then(pl.lit("watched")).otherwise(pl.lit("clear")),
    "money": (pl.col("bad") * pl.col("amount")).sum(),
    "with other disputes": HITS + (LUCK < 0.05).sum(),
    "with most disputes": (BAD & (LUCK < 0.7)).sum(),
    "last": pl.from_epoch(pl.col("time").filter(BAD).max()),
}


@pytest.mark.parametrize("card_effect", [0, 1])
@pytest.mark.parametrize("form", TALLIES)
def test_a_side_table_computed_from_the_outcome_is_left_out(form, card_effect, rng):
    rows = payments(rng, card_effect=card_effect)
    cards = rows.group_by("card").agg(x=TALLIES[form])
    assert list(checked(rows, join=(cards, "card"), **TIMED)[0].left_out) == ["x"]


def test_so_is_a_tally_that_was_joined_by_hand(rng):
    rows = payments(rng).with_columns(x=pl.col("bad").mean().over("shop"))
    assert list(checked(rows, **TIMED)[0].left_out) == ["x"]


def test_so_is_a_tally_of_the_accounts_that_share_a_value_in_the_log():
    rows, log = accounts()
    ips = log.join(rows, on="user").unique(["user", "ip"]).group_by("ip").agg(x=HITS)
    audit = checked(rows, entity="user", events=log, join=(ips, "ip"))[0]
    assert list(audit.left_out) == ["x"]


@pytest.mark.parametrize("options", [TIMED, UNTIMED], ids=["timed", "untimed"])
def test_strong_honest_columns_stay(options, rng):
    rows = payments(rng, card_effect=1.5).with_columns(
        trait="risk",
        grade=pl.col("risk").round(),
        proxy=pl.when(BAD).then(0.6).otherwise(0.03) > LUCK,
        score=pl.Series(rng.normal(size=SIZE)) + 2.5 * pl.col("bad"),
    )
    assert checked(rows, **options)[0] == Audit()


def with_verdicts(rng, rows, cards=1000):
    bad = (rng.random(cards) < 0.2)[rows["card"].str.slice(1).cast(int)]
    return rows.with_columns(bad=bad.astype(int), amount=pl.col("amount") * (1 + bad))


def assert_whole(study, keys):
    keys = np.asarray(keys)[study.rows]
    for split in study.splits + study.plan.inner(study.cases, 200):
        assert not set(keys[split.train]) & set(keys[split.valid])


@pytest.mark.parametrize("options", [TIMED, UNTIMED, TIMED | {"entity": "card"}], ids=str)
def test_an_id_with_one_label_stays_whole(options, rng):
    audit, study = checked(with_verdicts(rng, payments(rng, cards=1000)), **options)
    assert list(audit.constant_ids) == ["card"]
    assert_whole(study, study.engine.rows.table["card"])


def test_ids_that_come_and_go_are_held_out_in_their_order(rng):
    rows = payments(rng).with_columns(card=named("c", np.arange(SIZE) // 6))
    study = checked(with_verdicts(rng, rows), **TIMED)[1]
    assert_whole(study, study.engine.rows.table["card"])
    assert all(split.forward for split in study.splits)


def test_an_id_that_recurs_in_the_test_or_is_trusted_is_not_kept_whole(rng):
    rows = with_verdicts(rng, payments(rng, cards=1000))
    assert not checked(rows[:5000], test=rows[5000:], **TIMED)[0].constant_ids
    assert not checked(rows, skip_check="constant-labels", **TIMED)[0].constant_ids


def test_a_known_verdict_is_used_in_scoring_and_not_learned(tmp_path):
    rng = np.random.default_rng(0)
    rows = with_verdicts(rng, payments(rng, 3000, 600)).drop("risk", "luck")
    quick_fit(rows[:2500], **UNTIMED, folds=2, out=tmp_path / "model")
    model = eventsift.load(tmp_path / "model")
    assert model.summary["estimate"] < 0.85
    assert not any("label" in f and "card" in f for f in formulas(model))
    assert "constant within each card" in str(model)
    known = rows[2500:].filter(pl.col("card").is_in(rows["card"][:2500].implode()))
    assert (model.predict(known)["score"] - known["bad"]).abs().max() < 0.03
    assert eventsift.explain(model, known.filter(BAD))["reason_1"].str.contains("card").all()
    new = known.with_columns(card="new " + pl.col("card"))
    assert 0.5 < model.predict(new)["score"].sum() / new["bad"].sum() < 2
    again = quick_fit(rows[:2500], like=model, folds=2)
    assert again.ensemble.recipe.inputs == model.ensemble.recipe.inputs


def copied(rng, rows, which=True):
    rows = pl.concat([rows, *[rows.filter(which)] * 2])
    return rows.with_columns(id=named("p", rng.integers(0, 2**60, rows.height)))


@pytest.mark.parametrize("which", [True, BAD, LUCK < 0.2], ids=["all", "positives", "some"])
def test_copies_under_new_ids_count_once(which, rng):
    rows = payments(rng, 3000, cards=300, card_effect=1)
    study = checked(copied(rng, rows, which), **UNTIMED)[1]
    assert (len(study.rows), study.cases.labels.sum()) == (3000, rows["bad"].sum())


@pytest.mark.parametrize("odd", ["jitter", "batch"])
def test_copies_may_differ_in_one_column(odd, rng):
    rows = copied(rng, payments(rng, 2000, cards=300))
    noise = pl.Series(rng.random(rows.height))
    change = {"jitter": noise, "batch": (noise * 5).cast(int)}[odd]
    assert len(checked(rows.with_columns(x=change), **UNTIMED)[1].rows) == 2000


def test_copies_at_other_times_stay_on_one_side(rng):
    rows = copied(rng, payments(rng, 2000, cards=300))
    study = checked(rows.with_columns(pl.col("time").shuffle(0)), **TIMED)[1]
    table = study.engine.rows.table
    assert_whole(study, table["card"] + table["amount"].cast(str) + table["shop"])


def test_copied_lists_and_accounts_stay_on_one_side():
    shown = displays(600)[0].drop("time")
    twice = pl.concat([shown, shown.with_columns(pl.col("display") + "+")])
    study = checked(twice, group="display", item="ad")[1]
    assert_whole(study, study.engine.rows.table["display"].str.strip_suffix("+"))
    rows, log = (pl.concat([t, t.with_columns(pl.col("user") + "+")]) for t in accounts(600))
    study = checked(rows, entity="user", events=log, time="time")[1]
    assert_whole(study, study.engine.rows.table["user"].str.strip_suffix("+"))


def test_rows_that_are_equal_by_chance_all_count(rng):
    a, b = rng.integers(0, 12, (2, SIZE))
    rows = pl.DataFrame({"id": np.arange(SIZE), "a": a, "b": b, "bad": (a + b) % 5 == 0})
    assert len(checked(rows, id="id")[1].rows) == SIZE


DELAYS = {
    "even": lambda rng: rng.uniform(3, 40, SIZE),
    "long tail": lambda rng: rng.exponential(12, SIZE),
    "fixed": lambda rng: np.full(SIZE, 10),
    "some at once": lambda rng: rng.uniform(15, 25, SIZE) * (rng.random(SIZE) > 0.2),
}


@pytest.mark.parametrize("delay", DELAYS)
def test_rows_whose_labels_are_still_to_come_are_not_learned_from(delay, rng):
    rows = payments(rng)
    reported = rows["time"] + DELAYS[delay](rng) * DAY < START + 60 * DAY
    study = checked(rows.with_columns(pl.col("bad") * reported), **TIMED)[1]
    assert reported[: len(study.rows)].mean() > 0.85
    assert len(study.rows) > 0.25 * SIZE
    assert np.isnan(study.labels[len(study.rows) :]).all()
    trusted = checked(
        rows.with_columns(pl.col("bad") * reported), skip_check="late-labels", **TIMED
    )
    assert len(trusted[1].rows) == SIZE


def test_a_rush_of_good_rows_or_a_wave_of_fraud_is_no_late_label(rng):
    rows = payments(rng)
    rush = payments(rng, 3000).with_columns(time=START + 58 * DAY + pl.col("time") % DAY, bad=0)
    assert not checked(pl.concat([rows, rush], how="vertical_relaxed"), **TIMED)[0].late_labels
    wave = pl.col("time").is_between(START + 20 * DAY, START + 26 * DAY) & (LUCK < 0.4)
    assert not checked(rows.with_columns(bad=BAD | wave), **TIMED)[0].late_labels


def sessions(rng, size=3000):
    start = START + np.sort(rng.integers(0, 90 * DAY, size))
    who = np.repeat(np.arange(size), 3)
    log = {"session": who, "time": start[who] + rng.integers(0, 600, len(who))}
    log["page"] = named("g", rng.integers(0, 50, len(who)))
    rows = pl.DataFrame({"session": np.arange(size), "bad": rng.random(size) < 0.15})
    return rows, {"entity": "session", "events": pl.DataFrame(log), "time": "time"}


@pytest.mark.parametrize("labelled", [2000, 3000])
def test_later_entities_are_held_out(labelled, rng):
    rows, options = sessions(rng)
    study = checked(rows[:labelled], **options)[1]
    for split in study.splits + study.plan.inner(study.cases, 200):
        assert split.train.max() < split.valid.min()


def test_not_if_they_all_live_at_once_or_the_test_is_from_the_same_period(rng):
    rows, log = accounts(800)
    assert checked(rows, entity="user", events=log, time="time")[1].plan.method == "folds"
    rows, options = sessions(rng)
    assert checked(rows[::2], test=rows[1::2], **options)[1].plan.method == "folds"


def test_young_entities_whose_bans_are_still_to_come_count_as_unlabelled(rng):
    rows, options = sessions(rng)
    study = checked(rows.with_columns(pl.col("bad") & (pl.col("session") < 2200)), **options)[1]
    assert 1500 < len(study.rows) <= 2300


def test_choices_keep_an_account_whole_where_its_sessions_go_bad_in_runs(rng):
    rows, options = sessions(rng)
    account, period = np.arange(3000) % 50, np.arange(3000) // 250
    rows = rows.with_columns(
        account=named("a", account), bad=(rng.random((50, 12)) < 0.1)[account, period]
    )
    study = checked(rows[:2500], **options)[1]
    assert study.splits[0].forward
    for split in study.plan.inner(study.cases, 200):
        assert not set(account[split.train]) & set(account[split.valid])
