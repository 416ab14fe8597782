"""Who may call the service, and with how much."""

import ipaddress
from dataclasses import dataclass

from eventsift.errors import InputError

TOKEN_VARIABLE = "EVENTSIFT_TOKEN"


@dataclass(frozen=True)
class Limits:
    token: str | None = None
    max_rows: int = 10_000
    max_bytes: int = 16 * 2**20

    def check(self, host: str) -> None:
        for name in ("max_rows", "max_bytes"):
            if getattr(self, name) < 1:
                raise InputError(f"--{name.replace('_', '-')} must be a whole number from 1.")
        if not self.token and not is_loopback(host):
            raise InputError(
                f"--host {host} can be reached from other machines, so it needs a token. Set "
                f"{TOKEN_VARIABLE}, and send it as 'Authorization: Bearer TOKEN'."
            )
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InputError("The token must be printable ASCII, since it travels in a header.")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
