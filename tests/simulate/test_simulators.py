from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from eventsift.errors import InputError
from eventsift.simulate import SIMULATORS, auction_bids

TINY = 1e-6
every_simulator = pytest.mark.parametrize("name", SIMULATORS)


@cache
def tiny(name):
    return SIMULATORS[name](TINY, seed=0)


def forest_auc(features, labels):
    forest = RandomForestClassifier(30, min_samples_leaf=3, random_state=0)
    return cross_val_score(forest, features.to_numpy(), labels, cv=3, scoring="roc_auc").mean()


@every_simulator
def test_the_seed_decides_everything(name):
    first, again, other = tiny(name), SIMULATORS[name](TINY, 0), SIMULATORS[name](TINY, 1)
    for stem, table in first.tables.items():
        assert_frame_equal(table, again.tables[stem], check_exact=True)
    assert not first.truth.equals(other.truth)


@every_simulator
def test_truth_holds_the_labels_that_the_test_table_lacks(name):
    simulation = tiny(name)
    label, keys = simulation.options["label"], simulation.truth.columns[:-1]
    train, test = simulation.tables[simulation.train], simulation.tables[simulation.test]
    assert test.columns == train.drop(label).columns
    assert_frame_equal(simulation.truth.drop(label), test.select(keys))
    assert pl.concat([train.select(keys), test.select(keys)]).is_unique().all()
    assert min(train[label].sum(), simulation.truth[label].sum()) >= 30


@every_simulator
def test_neither_ids_nor_row_order_give_the_label_away(name):
    simulation = tiny(name)
    train = simulation.tables[simulation.train]
    labels = train[simulation.options["label"]]
    for order in (np.arange(len(train)), train[simulation.truth.columns[0]].rank()):
        assert roc_auc_score(labels, order) == pytest.approx(0.5, abs=0.12)


@every_simulator
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_options_name_the_files_written(name, suffix, tmp_path):
    simulation, folder = tiny(name), tmp_path / "simulated"
    simulation.write(folder, suffix)
    options = simulation.options_for(suffix)
    joined = [join.split(":")[0].split("=")[-1] for join in options.get("join", [])]
    named = {options[option] for option in ("test", "events") if option in options} | set(joined)
    assert named <= {path.name for path in folder.iterdir()}
    read = pl.read_csv if suffix == ".csv" else pl.read_parquet
    assert read(folder / options["test"]).shape == simulation.tables[simulation.test].shape


@every_simulator
@pytest.mark.parametrize("size", [0, -1, float("nan")])
def test_a_size_must_be_positive(name, size):
    with pytest.raises(InputError, match="share of the full shape"):
        SIMULATORS[name](size)


def test_an_unknown_file_type_is_refused(tmp_path):
    with pytest.raises(InputError, match="xlsx"):
        tiny("ad_clicks").write(tmp_path, ".xlsx")


def test_a_small_auction_keeps_its_bidders_and_bots_are_findable_but_not_plain():
    tables = auction_bids(0.02).tables
    train, bids = tables["train"], tables["bids"]
    assert (len(train), train["outcome"].sum(), len(bids)) == (2_013, 103, 153_127)
    assert bids["time"].is_sorted() and bids["time"].min() > 2**53
    assert bids["time"].is_duplicated().any()
    habits = bids.group_by("bidder_id").agg(
        pl.len(),
        pl.col("auction", "device", "ip", "url").n_unique() / pl.len(),
        pl.col("time").diff().median(),
    )
    rows = train.join(habits, on="bidder_id", how="left", maintain_order="left")
    assert rows["len"].null_count() > 0
    assert 0.8 < forest_auc(rows.drop(train.columns), rows["outcome"]) < 0.97


def test_clicks_are_dirty_and_fraud_is_findable_but_not_plain():
    clicks = tiny("ad_clicks").tables["train"]
    assert {"8.1.0", "Android_9"} <= set(clicks["osv"])
    assert {"5", "v5", "GA3"} <= set(clicks["version"])
    assert {"zh-CN", "zh_CN", "Zh-CN", None} <= set(clicks["lan"])
    assert (clicks["android_id"] == 0).mean() == pytest.approx(0.25, abs=0.03)
    features = clicks.select("media_id", "package", "dev_height", "dev_width")
    assert 0.7 < forest_auc(features, clicks["label"]) < 0.97


def test_rings_are_bad_accounts_that_share_something_rare():
    simulation = tiny("social_accounts")
    rings, requests = simulation.rings, simulation.tables["requests"]
    known = simulation.tables["train"].join(rings, left_on="user_id", right_on="account")
    assert known["label"].min() == 1
    requests = requests.join(rings, left_on="request_user", right_on="account", how="left")
    linked = set()
    for column in ("request_ip", "request_model_id", "request_target"):
        users = requests.unique([column, "request_user"]).with_columns(all=pl.len().over(column))
        mostly_one_ring = pl.len().over(column, "ring") > pl.max_horizontal(2, pl.col("all") / 2)
        linked |= set(users.filter(mostly_one_ring)["ring"].drop_nulls())
    assert linked == set(rings["ring"])


def test_the_busiest_address_is_an_honest_crowd_and_most_accounts_act_once():
    simulation = tiny("social_accounts")
    requests = simulation.tables["requests"]
    crowd = requests.filter(pl.col("request_ip") == pl.col("request_ip").mode().first())
    assert crowd["request_user"].is_in(simulation.rings["account"].implode()).mean() < 0.2
    assert (requests["request_user"].unique_counts() == 1).mean() == pytest.approx(0.8, abs=0.03)


@pytest.fixture
def shown():
    simulation = tiny("ad_displays")
    tables = simulation.tables
    ads = tables["promoted_content"].select("ad_id", landing="document_id")
    rows = pl.concat([tables["clicks_train"], simulation.truth])
    return rows.join(tables["events"], on="display_id").join(ads, on="ad_id")


def test_each_display_has_one_click_among_two_to_twelve_ads(shown):
    displays = shown.group_by("display_id").agg(pl.len(), pl.sum("clicked"))
    assert displays["len"].is_between(2, 12).all()
    assert (displays["clicked"] == 1).all()


def test_half_the_test_displays_come_after_training(shown):
    tables = tiny("ad_displays").tables
    train, test = (
        tables["events"].join(tables[stem], on="display_id", how="semi")["timestamp"]
        for stem in ("clicks_train", "clicks_test")
    )
    assert (test > train.max()).mean() == pytest.approx(0.5, abs=0.05)


def test_later_page_views_give_clicks_away_and_earlier_ones_only_hint(shown):
    views = tiny("ad_displays").tables["page_views"]
    views = views.select("uuid", landing="document_id", viewed="timestamp")
    visited, wait = (
        shown.join(views, on=["uuid", "landing"]),
        pl.col("viewed") - pl.col("timestamp"),
    )
    assert visited.filter(wait.is_between(1, 120_000))["clicked"].mean() > 0.9
    assert shown["clicked"].mean() < visited.filter(wait < 0)["clicked"].mean() < 0.6


def test_readers_click_on_the_topics_that_they_read(shown):
    tables = tiny("ad_displays").tables
    topics = tables["documents_topics"].filter(pl.col("confidence_level") >= 0.4)
    read = tables["page_views"].join(topics, on="document_id").group_by("uuid", "topic_id").len()
    favourites = read.filter((pl.col("len") > 2) & (pl.col("len") == pl.max("len").over("uuid")))
    on_topic = shown.join(topics, left_on="landing", right_on="document_id").join(
        favourites, on=["uuid", "topic_id"]
    )
    assert on_topic["clicked"].mean() > 1.4 * shown["clicked"].mean()
