"""Who may call the service, and with how much."""

import ipaddress
from dataclasses import dataclass

from eventsift.errors import InputError
from eventsift.options import LimitOptions

TOKEN_VARIABLE = "EVENTSIFT_TOKEN"


@dataclass(frozen=True)
class Limits:
    token: str | None = None
    max_rows: int = LimitOptions.max_rows
    max_bytes: int = LimitOptions.max_bytes

    def check(self, host: str) -> None:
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
