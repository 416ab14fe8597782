"""Seeded generators of simulated logs, in the shapes of four public competitions."""

from collections.abc import Callable

from eventsift.simulate.accounts import social_accounts
from eventsift.simulate.auctions import auction_bids
from eventsift.simulate.clicks import ad_clicks
from eventsift.simulate.displays import ad_displays
from eventsift.simulate.simulation import Simulation

__all__ = [
    "SIMULATORS",
    "Simulation",
    "ad_clicks",
    "ad_displays",
    "auction_bids",
    "social_accounts",
]

SIMULATORS: dict[str, Callable[..., Simulation]] = {
    simulator.__name__: simulator
    for simulator in (auction_bids, ad_clicks, social_accounts, ad_displays)
}
