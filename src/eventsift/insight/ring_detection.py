"""Finds rings in the graph of entities and their rare values.

Honest people share things too, so each value is weighed first. Evidence is in log odds, and adds
up: its holders are risky, came to it in step, share other values, or are unusually many.
"""

import numpy as np
import polars as pl
from scipy import sparse

from eventsift.insight.links import Links

MIN_RING_SIZE = 3
_CORE_EVIDENCE = 8.0  # From this much evidence, a value is the core of a ring.
# Low scores or loose timing count against a value by at most this, so that a ring still shows if
# the model has missed it or its members act slowly.
_MAX_COUNTER_EVIDENCE = 2.0
_BAD_SHARE = 0.9  # The share of a ring's members that are assumed to be bad.
_TIGHTNESS = (8.0, 60.0, 600.0)  # How many times closer than by chance those in step may be.
_SECOND_LINK = 4.5  # The evidence of each further value that an entity shares with a ring.
_FIRST_LINK = -1.6  # Below 0, since a bystander's score has already risen with the shared value.
_PURITY_PRIOR = 3  # Pseudo-counts of members and of bystanders, for a value with few holders.
# Sharing alone is a link if under this share of entities have so widely held a value of the column,
# and the group is larger than a household and smaller than a crowd.
_RARE_SHARE, _RARE_LINK_SIZES = 0.1, (5, 50)
_MIN_VISIT_GAP = 0.01  # Moments closer than this share of the log may belong to one visit.


def find_rings(links: Links, risk: np.ndarray, timed: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The members (ring, entity), and what each ring shares (ring, value, members)."""
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    held, count = links.held, links.values.height
    entities, values = held["entity"].to_numpy(), held["value"].to_numpy()
    holds = sparse.csr_array((np.ones(len(held)), (values, entities)), (count, len(links.ids)))
    moment = links.values["column"].to_numpy() < 0
    pairs = _overlaps(holds, moment, links.values["when"].to_numpy())
    pairs = _without_implied(pairs, links.values)
    base = float(np.clip(risk.mean(), 1e-4, 0.5)) if len(risk) else 0.5

    overlap = np.zeros(count)
    np.maximum.at(overlap, pairs["a"].to_numpy(), pairs["surprise"].to_numpy())
    # The model has seen the value too, so its holders' scores are far from independent.
    sizes = holds.sum(axis=1)
    risky = holds @ _risk_evidence(risk, base, _BAD_SHARE) * np.sqrt(MIN_RING_SIZE / sizes)
    known = (risk == 0) | (risk == 1)  # Labels are independent, and may be all that shows.
    by_labels = holds @ np.where(known, _risk_evidence(risk, base, _BAD_SHARE), 0)
    risky = np.maximum(
        np.where(by_labels > 0, np.maximum(risky, by_labels), risky), -_MAX_COUNTER_EVIDENCE
    )
    in_step = np.maximum(_step_evidence(links), -_MAX_COUNTER_EVIDENCE) if timed else 0
    rarity = links.values["rarity"].to_numpy()
    rare_link = (
        (rarity > -np.log(_RARE_SHARE))
        & (sizes >= _RARE_LINK_SIZES[0])
        & (sizes <= _RARE_LINK_SIZES[1])
    )
    rare_link &= links.values["private"].to_numpy() & ~moment
    evidence = np.where(rare_link, np.inf, overlap + risky + in_step + rarity)
    held = held.with_columns(rare_link=rare_link[values], moment=moment[values])
    # Acting in the same moment once may be chance, so a moment counts only by its overlaps.
    suspect = (np.where(moment, overlap, evidence) >= _CORE_EVIDENCE) & (sizes >= MIN_RING_SIZE)

    a, b = pairs["a"].to_numpy(), pairs["b"].to_numpy()
    tied = suspect[a] & suspect[b] & pairs["close"].to_numpy()
    graph = sparse.csr_array((np.ones(tied.sum()), (a[tied], b[tied])), (count, count))
    cores = pl.DataFrame({"ring": connected_components(graph, directed=False)[1]})
    cores = cores.with_row_index("value").filter(suspect)
    members = _members(held, cores, risk, base, timed)
    shared = _shared(links, members, cores)
    members = _members(held, shared.select("value", "ring"), risk, base, timed)
    return members, _shared(links, members, cores)


def _risk_evidence(risk: np.ndarray, base: float, among: float | np.ndarray) -> np.ndarray:
    """For an entity's coming from a group in which `among` are bad, and not from the crowd."""
    return np.log(among * risk / base + (1 - among) * (1 - risk) / (1 - base))


def _closeness(gaps: np.ndarray) -> np.ndarray:
    """The evidence in gaps whose mean by chance is 1, if about half of a ring acts in step."""
    tight = np.mean([k * np.exp(-(k - 1) * gaps) for k in _TIGHTNESS], axis=0)
    return np.log(0.5 + 0.5 * tight)


def _step_evidence(links: Links) -> np.ndarray:
    gap = pl.col("when").diff().over("value") * pl.len().over("value")
    gaps = links.held.sort("value", "when").select("value", gap=gap).drop_nulls()
    gaps = gaps.with_columns(column=links.values["column"].gather(gaps["value"]))
    # Everyone on a short-lived value, such as an auction, is in step. So gaps are measured against
    # those that are usual in the value's column.
    usual = (pl.median("gap") / np.log(2)).clip(upper_bound=1)
    pace = pl.when(pl.len() >= 200).then(usual).otherwise(1).over("column")
    scaled = gaps.select((pl.col("gap") / pace).fill_nan(1)).to_series().to_numpy()
    return np.bincount(gaps["value"].to_numpy(), _closeness(scaled), links.values.height)


def _overlaps(holds: sparse.csr_array, moment: np.ndarray, when: np.ndarray) -> pl.DataFrame:
    """Pairs of values with holders in common, and how far beyond chance that is."""
    from scipy.stats import poisson

    sizes, degrees = holds.sum(axis=1), holds.sum(axis=0)
    reach, parts = holds @ (degrees - 1), []
    holders = holds.T.tocsr()
    # In pieces, since most pairs have one holder in common and are dropped at once.
    piece = np.cumsum(reach) // 10_000_000
    for rows in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(piece)) + 1):
        common = (holds[rows] @ holders).tocoo()
        a, b = rows[common.row], common.col
        one_visit = moment[a] & moment[b] & (np.abs(when[a] - when[b]) < _MIN_VISIT_GAP)
        kept = (common.data > 1) & (a != b) & (moment[a] == moment[b]) & ~one_visit
        parts.append((a[kept], b[kept], common.data[kept]))
    a, b, both = map(np.concatenate, zip(*parts, strict=True))
    expected = reach[a] * sizes[b] / max(holds.nnz, 1)
    surprise = -poisson.logpmf(both, expected) - np.log(max(len(sizes), 1))
    close = both >= 0.15 * np.sqrt(sizes[a] * sizes[b])
    # Two who share a home and a phone are a couple, so it takes three to be evidence.
    counts = (both >= MIN_RING_SIZE) & (both >= 0.2 * sizes[a]) & (both > expected)
    return pl.DataFrame(
        {"a": a, "b": b, "surprise": np.where(counts, np.maximum(surprise, 0), 0), "close": close}
    )


def _without_implied(pairs: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """Where one column implies another, as an address does its provider, overlap says nothing."""
    eligible = (pl.col("holders") >= MIN_RING_SIZE).sum().over("column")
    values = values.with_columns(eligible=eligible)
    own, other = values[pairs["a"]], values[pairs["b"]]
    pairs = pairs.with_columns(own["column"], own["eligible"], other=other["column"])
    overlapping = pl.col("a").filter(pl.col("surprise") > 0).n_unique().over("column", "other")
    implied = (overlapping > pl.col("eligible") / 2) & (overlapping > 50)
    return pairs.with_columns(surprise=pl.col("surprise") * ~implied)


def _members(
    held: pl.DataFrame, values: pl.DataFrame, risk: np.ndarray, base: float, timed: bool
) -> pl.DataFrame:
    """Those who hold a ring's values, without the bystanders. Each joins its likeliest ring."""
    when = pl.col("when")
    nearest = pl.min_horizontal(when.diff(), -when.diff(-1)).over("ring").fill_null(1)
    found = (
        held.join(values, on="value")
        .group_by("ring", "entity")
        .agg(when.min(), pl.min("value"), pl.max("rare_link"), links=pl.len() - pl.max("moment"))
        .filter(pl.col("links") > 0)  # One moment in common is no link.
        .sort("ring", "when", "entity")
        .with_columns(gap=2 * nearest * pl.len().over("ring"))
    )
    found = found.with_columns(risk=risk[found["entity"].to_numpy()])
    among = found.select((2 * pl.mean("risk")).over("ring")).to_series().to_numpy()
    odds = _risk_evidence(found["risk"].to_numpy(), base, np.clip(among, base, 0.97))
    odds += _SECOND_LINK * (found["links"].to_numpy() - 1.0 + found["rare_link"].to_numpy())
    if timed:  # Only a ring that acts in step can tell its bystanders by their timing.
        steps = found.select("ring", step=_closeness(found["gap"].to_numpy()))
        odds += steps.select(pl.col("step") * (pl.sum("step") > 0).over("ring"))["step"].to_numpy()
    odds = _with_purity(odds, found, held.join(values, on="value"))
    return (
        found.with_columns(odds=odds)
        .filter(pl.col("odds") > 0)
        .sort("odds", "ring", descending=True)
        .unique("entity", keep="first")
        .filter(pl.len().over("ring") >= MIN_RING_SIZE)
        .select("ring", "entity")
    )


def _with_purity(odds: np.ndarray, found: pl.DataFrame, held: pl.DataFrame) -> np.ndarray:
    """Raise the odds of an entity if the other holders of its value are likely members too."""
    held = held.join(found.with_row_index("place"), on=["ring", "entity"]).sort("place", "value")
    places, values = held["place"].to_numpy(), held["value"].to_numpy()
    own = found["value"].to_numpy()
    others, prior = np.bincount(values)[own] - 1, np.zeros(len(odds))
    for _ in range(4):
        member = 0.5 + 0.5 * np.tanh((odds + prior) / 2)
        members = np.bincount(values, member[places])[own] - member
        prior = _FIRST_LINK + np.log((members + _PURITY_PRIOR) / (others - members + _PURITY_PRIOR))
    return odds + prior


def _shared(links: Links, members: pl.DataFrame, cores: pl.DataFrame) -> pl.DataFrame:
    """A ring's cores, and the other values that mostly its members hold."""
    counts = links.held.join(members, on="entity").group_by("ring", "value").agg(members=pl.len())
    about = links.values[counts["value"]]
    mostly = (2 * counts["members"] >= about["holders"]) & (about["column"] >= 0)
    is_core = counts["value"].is_in(cores["value"].implode())
    return counts.filter((counts["members"] > 1) & (mostly | is_core))
