"""Small simulated logs with obvious signals, and a quick way to fit them."""

import numpy as np
import polars as pl

import eventsift

START, HOUR, DAY = 1_700_006_400, 3600, 86_400


def quick_fit(rows, **options):
    return eventsift.fit(rows, **{"label": "bad", "models": "lightgbm", "threads": 1} | options)


def named(prefix, codes):
    return prefix + pl.Series(codes).cast(pl.String)


def payments(size=6000, seed=0):
    """Whole hours make ties. Some shops are bad, and so are amounts far above a card's usual."""
    rng = np.random.default_rng(seed)
    card, shop = rng.integers(0, 150, size), rng.integers(0, 80, size)
    surprise = rng.normal(0, 1, size)
    margin = 1.5 * surprise + 2.5 * (shop % 5 == 0) - 1.5
    return pl.DataFrame(
        {
            "payment": named("p", np.arange(size)),
            "time": START + HOUR * np.sort(rng.integers(0, 40 * 24, size)),
            "card": named("c", card),
            "shop": named("s", shop),
            "amount": np.round(np.exp(card % 7 + 0.3 * surprise), 2),
            "bad": (rng.logistic(size=size) < margin).astype(np.int8),
        }
    )


def accounts(size=2600, seed=0):
    """Labels and a log. Bad accounts use more IPs, some of them from a small shared pool."""
    rng = np.random.default_rng(seed)
    bad = rng.random(size) < 0.45
    who = np.repeat(np.arange(size), rng.integers(2, 9, size))
    roams = rng.random(len(who)) < np.where(bad[who], 0.5, 0.15)
    pool = rng.integers(0, 200, len(who)) + 150 * bad[who]
    log = pl.DataFrame(
        {
            "user": named("u", who),
            "time": START + 60 * rng.integers(0, 5000, len(who)),
            "ip": named("ip", np.where(roams, pool, 1000 + who)),
        }
    )
    return pl.DataFrame({"user": named("u", np.arange(size)), "bad": bad.astype(np.int8)}), log


def displays(size=1500, seed=0):
    """Candidates, an ads table and page views. Users click good ads and those of their taste."""
    rng = np.random.default_rng(seed)
    display = np.repeat(np.arange(size), rng.integers(2, 6, size))
    user = rng.integers(0, 100, size)[display]
    ad = (rng.integers(0, 60, size)[display] + 7 * np.arange(len(display))) % 60
    appeal = (ad % 3 == 0) + 2.0 * (ad % 4 == user % 4) + rng.gumbel(size=len(ad))
    rows = pl.DataFrame(
        {
            "display": named("d", display),
            "ad": named("a", ad),
            "user": named("u", user),
            "time": START + DAY + 600 * (display // 2),
            "appeal": appeal,
        }
    )
    clicked = pl.col("appeal") == pl.col("appeal").max().over("display")
    viewer = rng.integers(0, 100, 3000)
    views = pl.DataFrame(
        {
            "user": named("u", viewer),
            "ad": named("a", 4 * rng.integers(0, 15, 3000) + viewer % 4),
            "time": START + rng.integers(0, 2 * DAY, 3000),
        }
    )
    ads = pl.DataFrame({"ad": named("a", np.arange(60)), "brand": named("b", np.arange(60) % 3)})
    return rows.with_columns(bad=clicked.cast(pl.Int8)).drop("appeal"), ads, views


def payouts(size=1600, seed=0):
    """Reviews of accounts, and three logs that each have a `status`.

    An account is bad if its last payout came after its last login, or if the shop where it last
    logged in has many complaints. Accounts move between shops.
    """
    rng, users, shops = np.random.default_rng(seed), 120, 12

    def log(count, keys):
        return rng.integers(0, keys, count), START + 60 * rng.integers(0, 60 * 24 * 60, count)

    (who, when), (payee, paid), (shop, filed) = log(3000, users), log(2000, users), log(900, shops)
    place, noise = rng.integers(0, shops, 3000), rng.normal(0, 1, 900)
    logins = {"user": named("u", who), "time": when, "shop": named("s", place)}
    logins["status"] = rng.choice(["ok", "reset"], 3000, p=[0.8, 0.2])
    paid_out = {"payee": named("u", payee), "paid_at": paid, "status": rng.normal(0, 1, 2000)}
    complaints = {"shop": named("s", shop), "time": filed, "status": 3.0 * (shop % 3 == 0) + noise}
    user, now = log(size, users)
    now.sort()

    def last(keys, times):
        earlier = (keys == user[:, None]) & (times < now[:, None])
        return np.where(earlier, times, 0).argmax(axis=1)

    login, payout = last(who, when), last(payee, paid)
    margin = 3 * (place[login] % 3 == 0) + 3 * (paid[payout] > when[login]) - 3.5
    rows = {"review": named("r", np.arange(size)), "user": named("u", user), "time": now}
    rows["bad"] = (rng.logistic(size=size) < margin).astype(np.int8)
    logs = {"logins": logins, "payouts": paid_out, "complaints": complaints}
    return pl.DataFrame(rows), {name: pl.DataFrame(table) for name, table in logs.items()}


def scores(model, rows, **context):
    return model.predict(rows, **context)["score"].to_numpy()


def formulas(model):
    return [feature["spec"] for feature in model.summary["features"]]
