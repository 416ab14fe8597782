"""Simulated bidders and their bids, shaped like Facebook's Human or Robot competition."""

import string
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.simulate import draws
from eventsift.simulate.simulation import Simulation

_BIDS = 7_656_334
_BIDDERS, _LABELLED, _SILENT_LABELLED = 6_614, 2_013, 29
_BOT_SHARE = 0.051
_SIZE_WITH_EVERY_BIDDER = 0.02
_BIDS_AT_QUANTILE = {
    0: 1,
    0.25: 3,
    0.5: 18,
    0.75: 187,
    0.9: 1_300,
    0.99: 18_000,
    0.999: 130_000,
    1: 515_033,
}
_OPEN_DAYS = np.array([0, 1, 2, 14, 15, 16, 28, 29, 30])
_FIRST_TICK = 9_631_916_842_105_263
_GOODS = pl.Series(
    [
        *("sporting goods", "mobile", "jewelry", "home goods", "office equipment"),
        *("computers", "books and music", "furniture", "clothing", "auto parts"),
    ]
)
_COUNTRIES = pl.Series([a + b for a in string.ascii_lowercase for b in string.ascii_lowercase])


@dataclass(frozen=True)
class _Bidders:
    bids: np.ndarray
    automation: np.ndarray
    """About 1 for a bot and 0 for a person, but some bots hide and some people use scripts."""

    def habit(self, rng: Generator, person: float, bot: float, spread: float) -> np.ndarray:
        return rng.normal(person + (bot - person) * self.automation, spread)


def auction_bids(size: float = 1.0, seed: int = 0) -> Simulation:
    """Bots bid more, faster, at any hour, straight after rivals, and through shared proxies.

    A smaller size shortens the histories first: from 0.02 up, all 2,013 labelled bidders are there.
    """
    rng = np.random.default_rng(seed)
    total = draws.scaled(_BIDS, size, least=40_000)
    count = min(draws.scaled(_BIDDERS, size / _SIZE_WITH_EVERY_BIDDER, least=2_000), _BIDDERS)
    labelled = count * _LABELLED // _BIDDERS
    is_bot = np.concatenate(
        [rng.permutation(part) < _BOT_SHARE * part for part in (labelled, count - labelled)]
    )
    automated = draws.happens(rng, np.where(is_bot, 0.88, 0.03))
    silent = ~is_bot & (rng.random(count) < _SILENT_LABELLED / _LABELLED)
    bids = np.zeros(count, dtype=np.int64)
    bids[~silent] = _bid_counts(rng, is_bot[~silent], total)

    people = pl.DataFrame(
        {
            name: draws.tokens(rng, count, 37, draws.HEX)
            for name in ("bidder_id", "payment_account", "address")
        }
    ).with_columns(outcome=pl.Series(is_bot, dtype=pl.Float64))
    bidders = _Bidders(bids, rng.normal(automated, 0.15))
    test = people[labelled:]
    return Simulation(
        tables={
            "train": people[:labelled],
            "test": test.drop("outcome"),
            "bids": _bids(rng, bidders, people["bidder_id"], size),
        },
        truth=test.select("bidder_id", "outcome"),
        options={
            "label": "outcome",
            "entity": "bidder_id",
            "events": "bids.csv",
            "event_id": "bid_id",
            "time": "time",
            "time_unit": "19ns",
            "test": "test.csv",
            "metric": "auc",
        },
    )


def _bid_counts(rng: Generator, is_bot: np.ndarray, total: int) -> np.ndarray:
    appetite = rng.normal(1.1 * is_bot, np.where(is_bot, 0.65, 1))
    quantile = appetite.argsort().argsort() / (len(appetite) - 1)
    at_full_size = np.exp(
        np.interp(quantile, list(_BIDS_AT_QUANTILE), np.log(list(_BIDS_AT_QUANTILE.values())))
    )
    # A power shortens long histories most, where a factor would leave most bidders with no bid.
    powers = np.linspace(0, 2, 101)
    totals = [np.log((at_full_size**power).sum()) for power in powers]
    shape = at_full_size ** np.interp(np.log(total), totals, powers) - 1
    extra = np.round(shape.cumsum() / shape.sum() * (total - len(shape)))
    return 1 + np.diff(extra, prepend=0).astype(np.int64)


def _bids(rng: Generator, bidders: _Bidders, ids: pl.Series, size: float) -> pl.DataFrame:
    auctions = draws.scaled(15_051, size, least=500)
    bidder, second, auction = _sittings(rng, bidders, auctions)

    def own_values(person: float, bot: float, growth: float) -> np.ndarray:
        variety = np.exp(bidders.habit(rng, person, bot, 0.9)) * bidders.bids**growth
        return draws.habitual(rng, bidder, np.minimum(variety, 2 * bidders.bids))

    def share(person: float, bot: float) -> np.ndarray:
        return draws.sigmoid(bidders.habit(rng, person, bot, 1.3))[bidder]

    # Owners keep their addresses, so the same draw decides whether one is a proxy, and which.
    address, proxy_share = own_values(-0.8, -0.2, growth=0.95), share(-4.2, -2.2)
    proxies = draws.scaled(40_000, size, least=400)
    ip = np.where(
        address < proxy_share, address / proxy_share * proxies, proxies + address * 2**26
    ).astype(np.int64)
    device = draws.popular(own_values(0.2, -0.4, growth=0.55), 7_351, skew=1.6)
    country = draws.popular(own_values(-1.0, -0.4, growth=0.35), 199, skew=1.6)
    urls = draws.scaled(3_000_000, size, least=10_000)
    url = (own_values(0.3, -0.3, growth=0.97) * urls).astype(np.int64)
    url[draws.happens(rng, share(-0.4, 0.3))] = 0
    goods = draws.popular(rng.random(len(ids)), len(_GOODS))
    return pl.DataFrame(
        {
            "bid_id": np.arange(len(bidder)),
            "bidder_id": ids[bidder],
            "auction": draws.tokens(rng, auctions, 5)[auction],
            "merchandise": _GOODS[goods[bidder]],
            "device": ("phone" + pl.Series(rng.permutation(7_351)).cast(pl.String))[device],
            "time": _FIRST_TICK + second * 10**9 // 19,
            "country": _COUNTRIES[rng.permutation(len(_COUNTRIES))][country],
            "ip": draws.ip_addresses(ip),
            "url": draws.tokens(rng, urls, 15)[url],
        }
    )


def _sittings(
    rng: Generator, bidders: _Bidders, auctions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bidder, second and auction of every bid, in time order. Bids come in bursts."""
    bidder, place = draws.places_in_runs(bidders.bids)
    burst = 1 + np.exp(bidders.habit(rng, 0.7, 1.4, 0.7))
    opens = (place == 0) | draws.happens(rng, 1 / burst[bidder])
    sitting, sitter = opens.cumsum() - 1, bidder[opens]

    day = rng.choice(_OPEN_DAYS, len(sitter))
    sleepless = draws.sigmoid(bidders.habit(rng, -1.5, 0.5, 1.3))[sitter]
    any_hour = day * draws.DAY + rng.integers(draws.DAY, size=len(day))
    start = draws.mixed(rng, sleepless, any_hour, draws.waking_times(rng, day))
    pace = np.exp(bidders.habit(rng, 4.2, 2.9, 1.0))
    elapsed = rng.exponential(pace[bidder]).cumsum()
    second = start[sitting] + (elapsed - elapsed[opens][sitting]).astype(np.int64)
    variety = np.exp(bidders.habit(rng, 0.4, -0.3, 0.8)) * bidders.bids**0.55
    auction = draws.popular(draws.habitual(rng, sitter, variety), auctions)[sitting]

    answers = draws.happens(rng, draws.sigmoid(bidders.habit(rng, -3.6, -2.0, 1.2))[bidder])
    rival = rng.choice(np.flatnonzero(~answers), answers.sum())
    second[answers] = second[rival] + rng.geometric(0.5, len(rival))
    auction[answers] = auction[rival]
    order = second.argsort(kind="stable")
    return bidder[order], second[order], auction[order]
