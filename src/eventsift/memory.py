"""Refuses work that cannot fit, before the system kills it halfway."""

from pathlib import Path

from eventsift.errors import InputError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity() -> int:
    """The machine's memory in bytes, or the container's if that is less."""
    import psutil

    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())])


def check_room(needed: float, work: str) -> None:
    """`needed` is a lower bound, so that nothing which would fit is refused."""
    if needed > 2**28 and needed > capacity():
        raise InputError(
            f"{work} needs at least {needed / 2**30:.1f} GiB of memory, and there are "
            f"{capacity() / 2**30:.1f}. Use a shorter period, fewer columns, or --spark."
        )
