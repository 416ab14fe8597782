import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from small_fits import FORMULA, MARKUP, QUICK, fitted

import eventsift
from eventsift.cli.main import main
from eventsift.insight.links import Links, Log
from eventsift.insight.ring_detection import find_rings
from eventsift.simulate import social_accounts
from eventsift.tables import TIME


def groups_in(table, columns):
    links = Links.of(Log(table, "who", columns), None)
    members, _ = find_rings(links, np.full(len(links.ids), 0.05), TIME in table.columns)
    named = members.with_columns(who=links.ids.gather(members["entity"]))
    return sorted(sorted(ring["who"]) for ring in named.partition_by("ring"))


def test_planted_rings_are_found_among_crowds(tmp_path, monkeypatch):
    simulation = social_accounts(0.002, seed=5)
    simulation.write(tmp_path)
    monkeypatch.chdir(tmp_path)
    found = eventsift.rings(eventsift.fit("train.csv", **simulation.options, **QUICK))
    planted = simulation.rings["account"].cast(pl.String)
    right = found["user_id"].is_in(planted.implode()).sum()
    assert right >= 0.9 * len(planted) and right >= 0.9 * found.height
    assert found["risk"].is_sorted(descending=True)
    assert found["ring"].n_unique() == pytest.approx(simulation.rings["ring"].n_unique(), rel=0.3)


def test_a_rare_device_is_a_link_and_a_carrier_is_not(tmp_path):
    fitted("entities").save(tmp_path / "model")
    assert main(["rings", str(tmp_path / "model"), "--out", str(tmp_path / "rings.csv")]) == 0
    found = pl.read_csv(tmp_path / "rings.csv")
    assert set(found["account"]) == {"bot0", MARKUP, f"'{FORMULA}", "bot3", "bot4", "bot5"}
    ring = found.select("ring", "size", "known_bad", "shared").unique()
    assert ring.rows() == [(1, 6, 4, f"device @{MARKUP} (6)")]


def test_new_events_bring_new_members():
    late = pl.DataFrame({"account": "bot9", "ts": 1_701_000_001, "device": f"@{MARKUP}", "ip": "x"})
    assert "bot9" in eventsift.rings(fitted("entities"), events=late)["account"]


def test_rings_repeat_exactly():
    assert_frame_equal(*(eventsift.rings(fitted("entities")) for _ in range(2)))


def test_those_who_only_act_in_step_are_a_ring():
    rng = np.random.default_rng(0)
    crowd = pl.DataFrame(
        {"who": rng.integers(2000, size=8000), TIME: rng.integers(10**9, size=8000)}
    )
    moments = rng.integers(10**9, size=6)
    ring = pl.DataFrame({"who": np.tile(-np.arange(1, 6), 6), TIME: np.repeat(moments, 5)})
    table = pl.concat([crowd, ring]).cast({"who": pl.String})
    assert groups_in(table, []) == [["-1", "-2", "-3", "-4", "-5"]]


def test_a_hub_costs_no_more_than_its_events():
    """Pairs of these entities, or of the first one's values, would not fit in memory."""
    many = [str(n) for n in range(100_000)]
    table = pl.DataFrame(
        {"who": many * 2 + ["0"] * len(many), "ip": ["hub"] * len(many) + many * 2}
    )
    assert groups_in(table, ["ip"]) == []


def test_a_model_of_rows_needs_to_be_told_the_entity():
    with pytest.raises(eventsift.InputError, match="--entity"):
        eventsift.rings(fitted("rows"))
    with pytest.raises(eventsift.InputError, match="kept only the columns"):
        eventsift.rings(fitted("rows"), entity="nothing")
    assert eventsift.rings(fitted("rows"), entity="id").is_empty()
