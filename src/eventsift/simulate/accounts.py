"""Simulated accounts and their follow and like requests, shaped like ByteDance's competition."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.simulate import draws
from eventsift.simulate.simulation import Simulation

_ACCOUNTS, _REQUESTS = 4_579_520, 8_227_327
_KNOWN_BAD, _KNOWN_GOOD = 10_667, 102_630
_FIRST_SECOND = 1_617_235_200
_DAYS = 7
_PHONE_MODELS = 1_500
_APP_VERSIONS = pl.Series([f"{major}.{minor}.0" for major in (15, 14, 13) for minor in (6, 3, 0)])
_NO_RING = -1
_SHARED_BY_A_RING = 3
_DEVICES, _IPS, _TARGETS = range(3)


@dataclass(frozen=True)
class _Population:
    ids: np.ndarray
    is_bad: np.ndarray
    acts_bad: np.ndarray
    """Some bad accounts were stolen and still look ordinary; some good ones are just eager."""
    ring: np.ndarray

    @property
    def rings(self) -> int:
        return int(self.ring.max()) + 1


def social_accounts(size: float = 1.0, seed: int = 0) -> Simulation:
    """Cheats are new, follow many and post little. Most work in rings.

    A ring shares a few rare devices, addresses or paying targets. Honest accounts share things
    too: a carrier's address, a household's, a popular phone, a celebrity to follow.
    """
    rng = np.random.default_rng(seed)
    count = draws.scaled(_ACCOUNTS, size, least=6_000)
    labelled = draws.scaled(_KNOWN_BAD + _KNOWN_GOOD, size, least=2_000)
    people = _population(rng, count, labelled)
    labels = pl.DataFrame({"user_id": people.ids, "label": people.is_bad.astype(np.int8)})
    truth = labels.slice(labelled, labelled // 2)
    members = pl.DataFrame({"account": people.ids, "ring": people.ring})
    return Simulation(
        tables={
            "train": labels[:labelled],
            "test": truth.drop("label"),
            "requests": _requests(rng, people),
            "profiles": _profiles(rng, people),
        },
        truth=truth,
        options={
            "label": "label",
            "entity": "user_id=request_user",
            "events": "requests.csv",
            "counterpart": "request_target",
            "time": "request_time",
            "time_unit": "1s",
            "join": ["profiles.csv:user_id"],
            "test": "test.csv",
            "metric": "f1",
        },
        rings=members.filter(pl.col("ring") != _NO_RING).sort("ring", "account"),
    )


def _population(rng: Generator, count: int, labelled: int) -> _Population:
    bad_share = _KNOWN_BAD / (_KNOWN_BAD + _KNOWN_GOOD)
    is_bad = np.concatenate(
        [rng.permutation(part) < round(bad_share * part) for part in (labelled, count - labelled)]
    )
    recruits = rng.permutation(np.flatnonzero(is_bad & (rng.random(count) < 0.7)))
    ring_sizes = 8 + rng.lognormal(2.6, 0.9, len(recruits) // 8).astype(np.int64)
    ring_of_recruit, _ = draws.places_in_runs(ring_sizes[ring_sizes.cumsum() <= len(recruits)])
    ring = np.full(count, _NO_RING)
    ring[recruits[: len(ring_of_recruit)]] = ring_of_recruit
    acts_bad = draws.happens(rng, np.where(is_bad, 0.75, 0.03))
    return _Population(10**9 + rng.permutation(count), is_bad, acts_bad, ring)


def _profiles(rng: Generator, people: _Population) -> pl.DataFrame:
    fame = rng.normal(size=len(people.ids))

    def tally(good: float, bad: float) -> np.ndarray:
        return rng.lognormal(np.where(people.acts_bad, bad, good) + fame, 1).astype(np.int64)

    age = rng.lognormal(np.where(people.acts_bad, 4.4, 5.6), 0.9).clip(max=2_000) * draws.DAY
    return pl.DataFrame(
        {
            "user_id": people.ids,
            "followers": tally(3.2, 2.4),
            "follows": tally(3.8, 4.8),
            "posts": tally(1.5, 0.6),
            "likes": tally(4.5, 5.0),
            "register_time": _FIRST_SECOND - age.astype(np.int64),
        }
    ).sort("user_id")


def _request_counts(rng: Generator, people: _Population) -> np.ndarray:
    count = len(people.ids)
    returns = draws.happens(rng, np.where(people.acts_bad | people.is_bad, 0.6, 0.145))
    appetite = rng.lognormal(0.5 * people.acts_bad, 1.2) * returns
    spare = count * _REQUESTS // _ACCOUNTS - count - returns.sum()
    return 1 + returns + rng.multinomial(spare, appetite / appetite.sum())


def _requests(rng: Generator, people: _Population) -> pl.DataFrame:
    count = len(people.ids)
    user = np.repeat(np.arange(count), _request_counts(rng, people))
    ring = people.ring[user]
    # A ring has one speciality, and now and then shares the other things too.
    speciality = rng.permutation(people.rings) % 3

    def pooled(kind: int, ordinary: np.ndarray, rare: np.ndarray) -> np.ndarray:
        """Ordinary values, with some of each ring's swapped for its own few of the rare ones."""
        pools = rng.choice(rare, (people.rings, _SHARED_BY_A_RING), replace=False)
        shared = pools[ring, rng.integers(_SHARED_BY_A_RING, size=len(user))]
        chance = np.where(speciality == kind, 0.85, 0.15)[ring] * (ring != _NO_RING)
        return draws.mixed(rng, chance, shared, ordinary)

    # Rare values come from the range that honest accounts use, so none is bad by its look alone.
    gateways, homes, rare_models = count // 600, 2 * count, count // 8
    gateway = draws.popular(rng.random(len(user)), gateways)
    home = gateways + rng.integers(homes, size=count)
    on_mobile = rng.beta(0.5, 1.2, count)
    ip = draws.mixed(rng, on_mobile[user], gateway, home[user])
    ip = pooled(_IPS, ip, gateways + np.arange(homes))
    rare_model = _PHONE_MODELS + rng.integers(rare_models, size=count)
    model = draws.mixed(rng, 0.06, rare_model, draws.popular(rng.random(count), _PHONE_MODELS, 1.8))
    model = pooled(_DEVICES, model[user], _PHONE_MODELS + np.arange(rare_models))
    celebrity = rng.permutation(count)[draws.popular(rng.random(len(user)), count // 10, skew=1.5)]
    target = draws.mixed(rng, 0.5, celebrity, rng.integers(count, size=len(user)))
    target = pooled(_TARGETS, target, np.arange(count))
    target = np.where(target == user, (target + 1) % count, target)

    models = _PHONE_MODELS + rare_models
    staleness = rng.binomial(len(_APP_VERSIONS) - 1, np.where(people.acts_bad, 0.3, 0.2))
    channel = draws.popular(rng.random(count) ** np.where(people.acts_bad, 0.7, 1), 40)
    return pl.DataFrame(
        {
            "request_user": people.ids[user],
            "request_target": people.ids[target],
            "request_time": _FIRST_SECOND + _request_seconds(rng, people, user),
            "request_ip": draws.ip_addresses(ip),
            "request_model_id": rng.permutation(models)[model],
            "request_device_type": draws.tokens(rng, 60, 6)[rng.integers(60, size=models)[model]],
            "request_app_version": _APP_VERSIONS[staleness[user]],
            "request_app_channel": draws.tokens(rng, 40, 8)[channel[user]],
        }
    ).sort("request_time", maintain_order=True)


def _request_seconds(rng: Generator, people: _Population, user: np.ndarray) -> np.ndarray:
    """Requests scatter around a moment of the account's own, or of its ring's campaign."""
    count = len(people.ids)
    moment = draws.waking_times(rng, rng.integers(_DAYS, size=count))
    campaign = rng.integers(_DAYS * draws.DAY, size=people.rings)[people.ring]
    moment = draws.mixed(rng, 0.6 * (people.ring != _NO_RING), campaign, moment)
    span = rng.lognormal(np.where(people.acts_bad, 7.0, 9.0), 1.6)
    return (moment[user] + rng.exponential(span[user]).astype(np.int64)) % (_DAYS * draws.DAY)
