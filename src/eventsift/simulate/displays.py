"""Simulated ad displays and page views, shaped like Outbrain's click prediction competition."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.simulate import draws
from eventsift.simulate.documents import Tastes, document_tables, pages_read
from eventsift.simulate.simulation import Simulation

_TRAINING_DAYS, _DAYS = 13, 15
_MILLISECONDS_A_DAY = 1_000 * draws.DAY
_SAME_PERIOD_TEST_SHARE = (_DAYS - _TRAINING_DAYS) / _TRAINING_DAYS
_DISPLAYS_AT_A_TIME = 1_000_000
_OTHER_VIEWS_PER_DISPLAY = 2
_CLICKS_SEEN_AS_VIEWS = 0.1
_PLATFORMS = 3
_PLACES = pl.Series(
    [f"US>{state}>{500 + area}" for area, state in enumerate(["CA", "TX", "NY", "FL", "IL"] * 8)]
    + ["US", "CA>ON", "CA>BC", "GB>H9", "AU>02", "IN>16"]
)


@dataclass(frozen=True)
class _Ads:
    """Ads come in pairs: at some moment each even-numbered one gives way to the next."""

    ids: np.ndarray
    page: np.ndarray
    campaign: np.ndarray
    advertiser: np.ndarray
    appeal: np.ndarray
    """By ad and platform."""
    replaced_at: np.ndarray


@dataclass(frozen=True)
class _World:
    pages: Tastes
    page_ids: np.ndarray
    readers: Tastes
    reader_ids: pl.Series
    platform: np.ndarray
    place: np.ndarray
    ads: _Ads


def ad_displays(size: float = 1.0, seed: int = 0) -> Simulation:
    """Each display has one click, drawn by the ads' appeal and their fit to reader and page.

    Page views include some visits to the advertised page just after a click. They give that click
    away to any model that looks ahead.
    """
    rng = np.random.default_rng(seed)
    count = draws.scaled(23_120_126, size, least=4_000)
    world = _world(rng, size, readers=count // 4)
    displays = _visits(rng, world, count).sort("timestamp", maintain_order=True)
    later = displays["timestamp"].to_numpy() >= _TRAINING_DAYS * _MILLISECONDS_A_DAY
    in_test = later | (rng.random(count) < _SAME_PERIOD_TEST_SHARE)
    displays = displays.with_columns(in_test=in_test).sort("in_test", maintain_order=True)
    displays = displays.with_row_index("display_id", offset=1)

    pieces = [_shown(rng, world, piece) for piece in displays.iter_slices(_DISPLAYS_AT_A_TIME)]
    shown = pl.concat(rows for rows, _ in pieces)
    train_rows = (shown["display_id"] <= count - in_test.sum()).sum()
    truth = shown.slice(int(train_rows))
    views = pl.concat(
        [
            displays.select("reader", "page", "timestamp"),
            *(landings for _, landings in pieces),
            *(_visits(rng, world, count) for _ in range(_OTHER_VIEWS_PER_DISPLAY)),
        ]
    ).sort("timestamp", maintain_order=True)
    traffic_source = pl.Series(rng.integers(1, 4, len(views), dtype=np.int8))
    return Simulation(
        tables={
            "clicks_train": shown.head(int(train_rows)),
            "clicks_test": truth.drop("clicked"),
            "events": _as_logged(world, displays).insert_column(0, displays["display_id"]),
            "page_views": _as_logged(world, views).with_columns(traffic_source=traffic_source),
            "promoted_content": _promoted_content(world),
            **document_tables(rng, world.pages, world.page_ids),
        },
        truth=truth,
        train="clicks_train",
        test="clicks_test",
        options={
            "label": "clicked",
            "group": "display_id",
            "item": "ad_id",
            "join": [
                "events.csv:display_id",
                "ad=promoted_content.csv:ad_id",
                "page_topics=documents_topics.csv:document_id",
                "ad_topics=documents_topics.csv:ad.document_id=document_id",
            ],
            "entity": "uuid",
            "events": "page_views.csv",
            "event_item": "ad.document_id=document_id",
            "time": "timestamp",
            "time_unit": "1ms",
            "test": "clicks_test.csv",
        },
    )


def _world(rng: Generator, size: float, readers: int) -> _World:
    pages = draws.scaled(3_000_000, size, least=2_000)
    return _World(
        pages=Tastes.draw(rng, pages),
        page_ids=1 + rng.permutation(pages).astype(np.int32),
        readers=Tastes.draw(rng, readers),
        reader_ids=draws.tokens(rng, readers, 14, draws.HEX),
        platform=rng.integers(_PLATFORMS, size=readers, dtype=np.int8),
        place=draws.popular(rng.random(readers), len(_PLACES)),
        ads=_ads(rng, draws.scaled(280_000, size, least=800), pages),
    )


def _ads(rng: Generator, pairs: int, pages: int) -> _Ads:
    campaigns, advertisers = pairs // 8, pairs // 60
    campaign = rng.integers(campaigns, size=pairs).repeat(2)
    advertiser = rng.integers(advertisers, size=campaigns)[campaign]
    appeal = (
        rng.normal(0, 0.6, (2 * pairs, 1))
        + rng.normal(0, 0.5, (campaigns, 1))[campaign]
        + rng.normal(0, 0.4, (advertisers, 1))[advertiser]
        + rng.normal(0, 0.3, (advertisers, _PLATFORMS))[advertiser]
    )
    return _Ads(
        ids=1 + rng.permutation(2 * pairs).astype(np.int32),
        page=draws.popular(rng.random(pairs), pages).repeat(2),
        campaign=campaign,
        advertiser=advertiser,
        appeal=appeal,
        replaced_at=rng.integers(2 * _DAYS * _MILLISECONDS_A_DAY, size=pairs),
    )


def _visits(rng: Generator, world: _World, count: int) -> pl.DataFrame:
    reader = draws.popular(rng.random(count), len(world.reader_ids), skew=0.6)
    second = draws.waking_times(rng, rng.integers(_DAYS, size=count))
    return pl.DataFrame(
        {
            "reader": reader,
            "page": pages_read(rng, world.pages, world.readers, reader),
            "timestamp": 1_000 * second + rng.integers(1_000, size=count),
        }
    )


def _shown(
    rng: Generator, world: _World, displays: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The displays' ads with their clicks, and the page views that follow from those clicks."""
    ads, pages, readers = world.ads, world.pages, world.readers
    display, pair = _slates(rng, len(displays), len(ads.replaced_at))
    reader, page, time = (displays[name].to_numpy() for name in ("reader", "page", "timestamp"))
    ad = 2 * pair + (time[display] >= ads.replaced_at[pair])
    viewer, landing = reader[display], ads.page[ad]
    # With Gumbel noise, the largest pull is a draw from the softmax of the rest.
    pull = (
        ads.appeal[ad, world.platform[viewer]]
        + 1.6 * (pages.subject[landing] == readers.subject[viewer])
        + 1.4 * (pages.circle[landing] == readers.circle[viewer])
        + 0.7 * (pages.subject[landing] == pages.subject[page[display]])
        + rng.gumbel(size=len(ad))
    )
    first_rows = np.flatnonzero(np.diff(display, prepend=-1))
    clicked = pull == np.maximum.reduceat(pull, first_rows)[display]
    rows = pl.DataFrame(
        {
            "display_id": displays["display_id"][display],
            "ad_id": ads.ids[ad],
            "clicked": clicked.astype(np.int8),
        }
    )
    seen = np.flatnonzero(clicked & (rng.random(len(ad)) < _CLICKS_SEEN_AS_VIEWS))
    arrival = time[display[seen]] + rng.integers(2_000, 120_000, len(seen))
    landings = pl.DataFrame({"reader": viewer[seen], "page": landing[seen], "timestamp": arrival})
    return rows.sort("display_id", "ad_id"), landings


def _slates(rng: Generator, displays: int, pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """From 2 to 12 different ads for each display, in display order."""
    display, place = draws.places_in_runs(2 + rng.binomial(10, rng.beta(3, 6.4, displays)))
    pair = draws.popular(rng.random(len(display)), pairs, skew=1.6)
    # Repeats are dropped below, so the first two must differ.
    first, second = pair[place == 0], pair[place == 1]
    pair[place == 1] = np.where(second == first, (second + 1) % pairs, second)
    entries = np.sort(display * pairs + pair)
    return np.divmod(entries[np.diff(entries, prepend=-1) > 0], pairs)


def _as_logged(world: _World, visits: pl.DataFrame) -> pl.DataFrame:
    reader = visits["reader"].to_numpy()
    return pl.DataFrame(
        {
            "uuid": world.reader_ids[reader],
            "document_id": world.page_ids[visits["page"].to_numpy()],
            "timestamp": visits["timestamp"],
            "platform": 1 + world.platform[reader],
            "geo_location": _PLACES[world.place[reader]],
        }
    )


def _promoted_content(world: _World) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "ad_id": world.ads.ids,
            "document_id": world.page_ids[world.ads.page],
            "campaign_id": world.ads.campaign,
            "advertiser_id": world.ads.advertiser,
        }
    ).sort("ad_id")
