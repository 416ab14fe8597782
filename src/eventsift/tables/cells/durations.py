"""Lengths of time as people write them. Inside, they are whole nanoseconds."""

import re
from fractions import Fraction

from eventsift.errors import InputError

SECOND = 10**9
LONGEST = 2**63 - 1
NUMBER = r"\d+\.?\d*|\.\d+"

_UNITS = (
    ("w", "week", 604_800 * SECOND),
    ("d", "day", 86_400 * SECOND),
    ("h", "hour", 3_600 * SECOND),
    ("m", "minute", 60 * SECOND),
    ("s", "second", SECOND),
    ("ms", "millisecond", 10**6),
    ("us", "microsecond", 10**3),
    ("ns", "nanosecond", 1),
)
_LENGTHS = {"min": 60 * SECOND, "sec": SECOND} | {
    spelling: length for short, word, length in _UNITS for spelling in (short, word, word + "s")
}
_PART = rf"({NUMBER})\s*([a-z]+)\s*"


def parse_duration(text: str) -> int:
    """Read `7d`, `1.5h`, `1h30m` or `20 minutes` as nanoseconds."""
    spelled = str(text).strip()
    parts = re.findall(_PART, spelled) if re.fullmatch(f"(?:{_PART})+", spelled) else []
    if not parts or any(unit not in _LENGTHS for _, unit in parts):
        raise InputError(
            f"{text!r} is not a duration. Write a number and a unit, such as 10m or 7d. "
            "The units are ns, us, ms, s, m, h, d and w."
        )
    exact = sum(Fraction(amount) * _LENGTHS[unit] for amount, unit in parts)
    if 0 < exact < 1 or exact > LONGEST:
        raise InputError(f"The duration {text!r} is out of range. Give one from 1ns to 15000w.")
    return round(exact)


def format_duration(nanoseconds: int) -> str:
    """The shortest exact spelling in one unit. A week is `7d`, as most people write it."""
    if nanoseconds == 0:
        return "0s"
    short, _, length = next(unit for unit in _UNITS[1:] if nanoseconds % unit[2] == 0)
    return f"{nanoseconds // length}{short}"


def describe_duration(nanoseconds: int) -> str:
    """Words for a report, such as `20 minutes`, rounded to one decimal."""
    if nanoseconds == 0:
        return "0 seconds"
    _, word, length = next(unit for unit in _UNITS[1:] if abs(nanoseconds) >= unit[2])
    amount = f"{nanoseconds / length:,.1f}".removesuffix(".0")
    return f"{amount} {word}" if amount == "1" else f"{amount} {word}s"
