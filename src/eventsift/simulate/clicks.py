"""Simulated ad clicks with dirty device fields, shaped like Baidu's MarTech competition."""

import numpy as np
import polars as pl
from numpy.random import Generator

from eventsift.simulate import draws
from eventsift.simulate.simulation import Simulation

_FIRST_SECOND = 1_559_520_000
_COLUMNS = (
    *("sid", "package", "version", "android_id", "media_id", "apptype", "timestamp", "location"),
    *("fea_hash", "fea1_hash", "cus_type", "ntt", "carrier", "os", "osv", "lan"),
    *("dev_height", "dev_width", "dev_ppi", "label"),
)
_OS_RELEASES = pl.Series(["4.4", "5.1", "6.0", "7.1", "8.1", "9"])
_OS_SPELLINGS = {"{}": 0.6, "{}.0": 0.27, "Android_{}": 0.09, "{}W": 0.01, "Android%20{}": 0.03}
_APP_SPELLINGS = {"{}": 0.9, "v{}": 0.05, "GA{}": 0.03, "{} ": 0.02}
_LANGUAGES = {
    None: 0.37,
    "zh-CN": 0.42,
    "zh_CN": 0.08,
    "Zh-CN": 0.03,
    "zh": 0.05,
    "en": 0.02,
    "en_US": 0.02,
    "zh-TW": 0.01,
}
_SCREEN_WIDTHS = np.array([360, 480, 540, 720, 1080, 1440])

_Clues = tuple[dict[str, np.ndarray | pl.Series], np.ndarray]
"""Some columns, and what they add to each click's log-odds of fraud."""


def ad_clicks(size: float = 1.0, seed: int = 0) -> Simulation:
    """Fraud goes with certain publishers, reused devices, the night, and fields that disagree."""
    rng = np.random.default_rng(seed)
    labelled = draws.scaled(500_000, size, least=2_000)
    count = labelled + draws.scaled(150_000, size, least=600)
    columns: dict[str, np.ndarray | pl.Series] = {"sid": 1_000_000 + rng.permutation(count)}
    log_odds = np.zeros(count)
    for clues in (_placement, _identity, _software, _screen, _connection):
        more, evidence = clues(rng, count)
        columns |= more
        log_odds += evidence
    fraud = draws.happens(rng, draws.sigmoid(1.6 * (log_odds - np.quantile(log_odds, 0.52))))
    clicks = pl.DataFrame({**columns, "label": fraud.astype(np.int8)}).select(_COLUMNS)
    train, test = clicks[:labelled], clicks[labelled:]
    return Simulation(
        tables={"train": train.with_row_index(""), "test": test.drop("label").with_row_index("")},
        truth=test.select("sid", "label"),
        options={
            "label": "label",
            "id": "sid",
            "time": "timestamp",
            "time_unit": "1ms",
            "test": "test.csv",
            "metric": "accuracy",
        },
    )


def _placement(rng: Generator, count: int) -> _Clues:
    package = draws.popular(rng.random(count), 1_950, skew=1.5)
    media = draws.popular(rng.random(1_950), 284)[package]
    columns: dict[str, np.ndarray | pl.Series] = {
        "package": rng.permutation(1_950)[package],
        "media_id": rng.permutation(284)[media],
        "apptype": rng.integers(89, size=284)[media],
    }
    return columns, rng.normal(0, 2.2, 284)[media] + rng.normal(0, 1, 1_950)[package]


def _identity(rng: Generator, count: int) -> _Clues:
    # A few devices click again and again, and most of those belong to click farms.
    regulars = count // 200
    is_regular = rng.random(count) < 0.04
    device = np.where(is_regular, rng.integers(regulars, size=count), regulars + np.arange(count))
    hidden = rng.random(count) < 0.25
    forged = rng.random(count) < 0.03
    fingerprint = pl.Series(rng.integers(2**32, size=regulars + count)[device]).cast(pl.String)
    forgery = "2408:" + draws.tokens(rng, count, 28, draws.HEX)
    model = draws.popular(rng.random(regulars + count), 4_959)[device]
    columns: dict[str, np.ndarray | pl.Series] = {
        "android_id": np.where(hidden, 0, 1 + rng.permutation(regulars + count)[device]),
        "fea_hash": forgery.zip_with(pl.Series(forged), fingerprint),
        "fea1_hash": rng.integers(2**32, size=4_959)[model],
    }
    farm = np.where(is_regular, rng.normal(3, 2, regulars + count)[device], 0)
    return columns, farm + hidden + 3 * forged + rng.normal(0, 0.6, 4_959)[model]


def _software(rng: Generator, count: int) -> _Clues:
    release = rng.binomial(len(_OS_RELEASES) - 1, 0.62, count)
    version = (release + np.round(rng.normal(2, 1.8, count))).clip(0, 11).astype(np.int64)
    language = pl.Series(list(_LANGUAGES))[
        rng.choice(len(_LANGUAGES), count, p=list(_LANGUAGES.values()))
    ]
    columns: dict[str, np.ndarray | pl.Series] = {
        "os": pl.Series(["android", "Android"])[rng.binomial(1, 0.4, count)],
        "osv": _misspelled(rng, _OS_RELEASES[release], _OS_SPELLINGS),
        "version": _misspelled(rng, pl.Series(version), _APP_SPELLINGS),
        "lan": language,
    }
    too_new_for_its_system = version - release >= 4
    english = language.str.starts_with("en").fill_null(False).to_numpy()
    return columns, 2.5 * too_new_for_its_system + 2 * english + 0.6 * language.is_null().to_numpy()


def _misspelled(rng: Generator, values: pl.Series, spellings: dict[str, float]) -> pl.Series:
    templates = pl.Series(list(spellings))
    chosen = templates[rng.choice(len(templates), len(values), p=list(spellings.values()))]
    parts = chosen.str.split_exact("{}", 1).struct
    return parts[0] + values.cast(pl.String) + parts[1]


def _screen(rng: Generator, count: int) -> _Clues:
    width = rng.choice(_SCREEN_WIDTHS, count)
    # An emulator draws its height without regard to its width.
    height_from = draws.mixed(rng, 0.15, rng.choice(_SCREEN_WIDTHS, count), width)
    height = np.round(height_from * rng.choice([16 / 9, 2, 19.5 / 9], count))
    known = rng.random(count) > 0.2
    columns: dict[str, np.ndarray | pl.Series] = {
        "dev_height": height * known,
        "dev_width": width * known.astype(np.float64),
        "dev_ppi": np.round(width / 2.25) * (known & (rng.random(count) < 0.3)),
    }
    return columns, np.where(known, 3 * (height_from != width), 0.8)


def _connection(rng: Generator, count: int) -> _Clues:
    day = rng.integers(7, size=count)
    any_hour = day * draws.DAY + rng.integers(draws.DAY, size=count)
    second = draws.mixed(rng, 0.25, any_hour, draws.waking_times(rng, day))
    location = draws.popular(rng.random(count), 332)
    network = rng.choice(8, count, p=[0.04, 0.02, 0.6, 0.02, 0.02, 0.08, 0.2, 0.02])
    columns: dict[str, np.ndarray | pl.Series] = {
        "timestamp": np.round((_FIRST_SECOND + second + rng.random(count)) * 1_000, 3),
        "location": rng.permutation(332)[location],
        "cus_type": rng.permutation(58)[draws.popular(rng.random(count), 58)],
        "ntt": network.astype(np.float64),
        "carrier": rng.choice([46000.0, 46001.0, 46003.0, 0.0], count, p=[0.7, 0.1, 0.08, 0.12]),
    }
    night = second % draws.DAY < 6 * draws.HOUR
    return columns, 1.3 * night + (network == 0) + rng.normal(0, 0.3, 332)[location]
