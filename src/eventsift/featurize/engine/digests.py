"""Turns values into fixed 64-bit digests, and digests into dense codes.

Digests are stored in models, so these functions must never change. 0 stands for an empty value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import carray, njit, types
from numba.extending import intrinsic

EMPTY = np.uint64(0)
ODD = np.uint64(0x9E3779B97F4A7C15)
_SHORT = 12  # The most bytes of text that Arrow holds in line.


@njit(cache=True, nogil=True, inline="always")
def scramble(x: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. It is one-to-one."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@njit(cache=True, nogil=True, inline="always")
def _digest_short(head: np.uint64, tail: np.uint64) -> np.uint64:
    return scramble(scramble(head + ODD) + tail)


@njit(cache=True, nogil=True, inline="always")
def _digest_long(data: np.ndarray, start: int, stop: int) -> np.uint64:
    state, word, filled = EMPTY, np.uint64(1), 0
    for i in range(start, stop):
        if filled == 7:
            state, word, filled = scramble(state + word) * ODD, np.uint64(1), 0
        word = (word << np.uint64(8)) | np.uint64(data[i])
        filled += 1
    return scramble(state + word)


@intrinsic
def _pointer(context: Any, address: Any) -> tuple[Any, Any]:
    """An address as Numba's pointer to bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.uint8)(address), generate


@njit(cache=True, nogil=True)
def _digest_views(
    views: np.ndarray, buffers: np.ndarray, known: np.ndarray, digests: np.ndarray
) -> None:
    """Arrow holds a text in two words: its length, then its bytes or where they lie.

    `buffers` are the addresses of those places. `known` is empty if every row is.
    """
    for row in range(len(digests)):
        head, tail = views[2 * row], views[2 * row + 1]
        length = np.int64(np.uint32(head))
        if len(known) and not known[row]:
            digests[row] = EMPTY
        elif length <= _SHORT:
            digests[row] = _digest_short(head, tail)
        else:
            address = buffers[np.uint32(tail)] + (tail >> np.uint64(32))
            digests[row] = _digest_long(carray(_pointer(address), length), 0, length)  # type: ignore


@njit(cache=True, nogil=True)
def _digest_joined(data: np.ndarray, size: int) -> np.ndarray:
    """Texts end in a zero byte, and a byte of 1 stands for an empty one. Other uses give none."""
    digests, start, row = np.zeros(size, np.uint64), 0, 0
    for stop in range(len(data)):
        if data[stop] != 0:
            continue
        if row == size:
            return digests[:0]
        if stop - start > _SHORT:
            digests[row] = _digest_long(data, start, stop)
        elif stop - start != 1 or data[start] != 1:
            head, tail = np.uint64(stop - start), EMPTY
            for i in range(min(stop - start, 4)):
                head |= np.uint64(data[start + i]) << np.uint64(32 + 8 * i)
            for i in range(4, stop - start):
                tail |= np.uint64(data[start + i]) << np.uint64(8 * i - 32)
            digests[row] = _digest_short(head, tail)
        start, row = stop + 1, row + 1
    return digests


def digest_strings(texts: list[str | None]) -> np.ndarray:
    """`digest_text` of a list, without the set-up that would dwarf a few values."""
    joined = "\0".join(["\1" if text is None else text for text in texts]) + "\0"
    digests = _digest_joined(np.frombuffer(joined.encode(), np.uint8), len(texts))
    if len(digests) < len(texts) or ("\1" in joined and joined.count("\1") != texts.count(None)):
        return digest_text(pl.Series(texts, dtype=pl.String))
    return digests


def digest_text(text: pl.Series) -> np.ndarray:
    digests, at = np.empty(len(text), np.uint64), 0
    known = text.is_not_null().to_numpy(writable=True) if text.has_nulls() else np.empty(0, bool)
    # By way of a frame, Polars hands over its chunks as they lie, with no copy.
    for chunk in text.to_frame().to_arrow(compat_level=pl.CompatLevel.newest())[0].chunks:
        if len(chunk):
            _, views, *data = chunk.buffers()
            rows, at = slice(at, at + len(chunk)), at + len(chunk)
            words = np.frombuffer(views, np.uint64)[2 * chunk.offset :]
            addresses = np.array([part.address if part else 0 for part in data], np.uint64)
            _digest_views(words, addresses, known[rows], digests[rows])
    return digests


@njit(cache=True, nogil=True)
def _combine(first: np.ndarray, second: np.ndarray, strict: bool, out: np.ndarray) -> np.ndarray:
    for row in range(len(first)):
        known = not strict or (first[row] != EMPTY and second[row] != EMPTY)
        out[row] = scramble(scramble(first[row] + ODD) + second[row]) if known else EMPTY
    return out


def combine(parts: list[np.ndarray], *, strict: bool = True) -> np.ndarray:
    """One digest for several. It is empty if any part is, unless `strict` is off."""
    digests = parts[0]
    for place, part in enumerate(parts[1:]):
        out = digests if place else np.empty(len(part), np.uint64)
        digests = _combine(digests, part, strict, out)
    return digests


def salted(digests: np.ndarray, salt: int) -> np.ndarray:
    """Digests unrelated to the given ones, for folds and samples that must not line up."""
    salts = np.full(len(digests), salt % 2**64, np.uint64)
    return _combine(salts, digests, False, salts)


def digest_numbers(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype == np.int64:
        return salted(numbers.view(np.uint64).copy(), 1)
    bits = (numbers.astype(np.float64) + 0.0).view(np.uint64)  # Adding 0 turns -0 into 0.
    return np.where(np.isnan(numbers), EMPTY, salted(bits, 2))


def as_digests(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint64 else digest_numbers(values.astype(np.float64))


def digest_column(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        return digest_text(column)
    return digest_numbers(column.to_numpy() if column.dtype.is_float() else _exact(column))


def _exact(column: pl.Series) -> np.ndarray:
    return column.cast(pl.Int64).fill_null(np.iinfo(np.int64).min).to_numpy()


def uniform(digests: np.ndarray, salt: int) -> np.ndarray:
    """A number in [0, 1) that depends on the value alone, never on its place in a table."""
    return (salted(digests, salt) >> np.uint64(11)) / 2.0**53


@njit(cache=True, nogil=True, inline="always")
def _probe(slots: np.ndarray, keys: np.ndarray, digest: np.uint64) -> np.int64:
    mask = len(slots) - 1
    slot = np.int64(digest & np.uint64(mask))
    while slots[slot] >= 0 and keys[slots[slot]] != digest:
        slot = (slot + 1) & mask
    return slot


@njit(cache=True, nogil=True)
def _fill(
    digests: np.ndarray,
    codes: np.ndarray,
    keys: np.ndarray,
    first: np.ndarray,
    slots: np.ndarray,
    row: int,
    found: int,
) -> tuple[int, int]:
    """Give codes from `row` on, until the rows end or the slots are half full."""
    for code in range(found):
        slots[_probe(slots, keys, keys[code])] = code
    while row < len(digests) and 2 * found < len(slots):
        digest = digests[row]
        if digest == EMPTY:
            codes[row] = -1
        else:
            slot = _probe(slots, keys, digest)
            if slots[slot] < 0:
                slots[slot], keys[found], first[found] = found, digest, row
                found += 1
            codes[row] = slots[slot]
        row += 1
    return row, found


@njit(cache=True, nogil=True)
def _find(
    slots: np.ndarray, keys: np.ndarray, digests: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    for row in range(len(digests)):
        codes[row] = slots[_probe(slots, keys, digests[row])]
    return codes


@dataclass(frozen=True, eq=False)
class Codes:
    """Dense codes for one column of digests. They mean nothing outside it."""

    rows: np.ndarray  # Each row's code; -1 where empty.
    keys: np.ndarray  # Each code's digest.
    first: np.ndarray  # The first row that has each code.
    slots: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, digests: np.ndarray) -> np.ndarray:
        """The codes of other digests; -1 for those not here."""
        return _find(self.slots, self.keys, digests, np.empty(len(digests), np.int32))


def encode(digests: np.ndarray) -> Codes:
    size = len(digests)
    codes, first = np.empty(size, np.int32), np.empty(size, np.int32)
    keys = np.empty(size, np.uint64)
    row = found = 0
    room = min(4 * size + 4, 2**17)  # Starting small keeps few-valued keys in the CPU's cache.
    while True:
        slots = np.full(1 << (room - 1).bit_length(), -1, np.int32)
        row, found = _fill(digests, codes, keys, first, slots, row, found)
        if row == size:
            return Codes(codes, keys[:found].copy(), first[:found].copy(), slots)
        room = min(len(slots) * 8, 2 * size + 2)


@njit(cache=True, nogil=True)
def find_sorted(keys: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Places of digests among sorted keys, or -1. Stored tables are read so, with no set-up.

    Digests are spread evenly, so a value's size says about where it lies.
    """
    places, last, scale = np.full(len(digests), -1), len(keys) - 1, len(keys) / 2.0**64
    for row in range(len(digests) if len(keys) else 0):
        digest = digests[row]
        low = min(int(digest * scale), last)
        low = high = min(max(low + int((float(digest) - float(keys[low])) * scale), 0), last)
        step = 4
        while low > 0 and keys[low] >= digest:
            low, high, step = max(low - step, 0), low, 2 * step
        while high < last and keys[high] < digest:
            low, high, step = high, min(high + step, last), 2 * step
        place = low + np.searchsorted(keys[low:high], digest)
        if keys[place] == digest:
            places[row] = place
    return places


@njit(cache=True, nogil=True)
def _pick(values: np.ndarray, places: np.ndarray, absent: Any, out: np.ndarray) -> np.ndarray:
    for row in range(len(places)):
        out[row] = absent if places[row] < 0 else values[np.uint64(places[row])]
    return out


def pick(values: np.ndarray, places: np.ndarray, absent: Any) -> np.ndarray:
    """`values[places]`, with `absent` where the place is -1."""
    if not len(values):
        return np.full((len(places), *values.shape[1:]), absent, values.dtype)
    if values.ndim == 1 and len(places) > 100_000:  # NumPy would first copy 32-bit places.
        return _pick(values, places, values.dtype.type(absent), np.empty(len(places), values.dtype))
    picked = values.take(places, axis=0)
    picked[places < 0] = absent
    return picked
