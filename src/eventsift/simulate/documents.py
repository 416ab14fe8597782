"""The simulated web behind the ad displays: pages, what they are about, and who reads them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.simulate import draws

_SUBJECTS, _CIRCLES = 20, 12
_TOPICS, _CATEGORIES = 300, 97
_FIRST_DAY = datetime(2016, 6, 14)


@dataclass(frozen=True)
class Tastes:
    """Of each page or each reader. A reader favours the pages that match in either respect."""

    subject: np.ndarray
    """Shows in a page's topics, categories and entities."""
    circle: np.ndarray
    """Shows in no table, only in who reads what: collaborative filtering has to find it."""

    @classmethod
    def draw(cls, rng: Generator, count: int) -> Self:
        return cls(
            rng.permutation(np.arange(count) % _SUBJECTS).astype(np.int8),
            rng.permutation(np.arange(count) % _CIRCLES).astype(np.int8),
        )


def pages_read(rng: Generator, pages: Tastes, readers: Tastes, reader: np.ndarray) -> np.ndarray:
    """A page for each visit: on the reader's subject, from their circle, or simply popular."""
    page = draws.popular(rng.random(len(reader)), len(pages.subject))
    reason = rng.integers(5, size=len(reader), dtype=np.int8) // 2
    matches = [(pages.subject, readers.subject), (pages.circle, readers.circle)]
    for number, (of_page, of_reader) in enumerate(matches):
        shelves, sizes = of_page.argsort(kind="stable"), np.bincount(of_page)
        visits = np.flatnonzero(reason == number)
        shelf = of_reader[reader[visits]]
        place = draws.popular(rng.random(len(visits)), int(sizes.min()))
        page[visits] = shelves[(sizes.cumsum() - sizes)[shelf] + place]
    return page


def document_tables(rng: Generator, pages: Tastes, ids: np.ndarray) -> dict[str, pl.DataFrame]:
    count = len(ids)
    sources = max(count // 200, 30)
    source = draws.popular(rng.random(count), sources)
    age = pl.Series(rng.lognormal(6, 1.5, count).clip(max=80_000).astype(np.int64))
    meta = pl.DataFrame(
        {"document_id": ids, "source_id": source, "publisher_id": source // 6}
    ).with_columns(
        publish_time=pl.when(pl.Series(rng.random(count) < 0.7)).then(
            _FIRST_DAY - pl.duration(hours=pl.lit(age))
        )
    )
    vocabularies = {
        "topics": pl.Series("topic_id", rng.permutation(_TOPICS)),
        "categories": pl.Series("category_id", 1_000 + rng.permutation(_CATEGORIES)),
        "entities": draws.tokens(rng, max(count // 3, 200), 32, draws.HEX).alias("entity_id"),
    }
    return {"documents_meta": meta.sort("document_id")} | {
        f"documents_{name}": _tags(rng, pages, ids, vocabulary)
        for name, vocabulary in vocabularies.items()
    }


def _tags(rng: Generator, pages: Tastes, ids: np.ndarray, vocabulary: pl.Series) -> pl.DataFrame:
    """A few weighted tags per page. Each subject has its own tags; the weaker ones are noise."""
    page, place = draws.places_in_runs(rng.binomial(5, 0.5, len(ids)))
    own = draws.popular(rng.random(len(page)), len(vocabulary) // _SUBJECTS, skew=4)
    anything = rng.integers(len(vocabulary), size=len(page))
    tag = draws.mixed(rng, 0.9 / (1 + place), own * _SUBJECTS + pages.subject[page], anything)
    confidence = np.round(rng.uniform(0.4, 0.95, len(page)) / (1 + place) ** 2, 4)
    tags = pl.DataFrame(
        {"document_id": ids[page], vocabulary.name: vocabulary[tag], "confidence_level": confidence}
    )
    once_each = tags.unique(["document_id", vocabulary.name], keep="first", maintain_order=True)
    return once_each.sort("document_id", maintain_order=True)
