"""Folds: running states that take in a key's events one at a time.

A fold is a `NamedTuple` of floats whose defaults are the state before any event. Its methods are
compiled into the loops of both drivers, the sweep and the store:

- `step(event)` returns the state after one more event.
- `merge(later)` joins the states of two neighbouring runs of events. Windows need it.
- `of_keys(codes, values, keys)` is a static method, and is not compiled. It returns the state of
  each key over the whole log, with the same bits in any order. Without it, a fold needs a time.

Over ids, the fields hold digests in place of floats, and start as empty ones.
"""

import inspect
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, overload_method, register_jitable

from eventsift.featurize.engine.digests import EMPTY

type Fold = Any  # Such a class.
type State = Any  # One of its values.
type Kernel = Callable[..., np.ndarray]
_INLINED: dict[str, Any] = {"forceinline": True, "error_model": "numpy"}  # x / 0 does not raise.


class Event(NamedTuple):
    value: Any  # 1 if the reducer has no input.
    time: int
    elapsed: int  # Since the key's previous event. It is 0 for the first, and within a window.
    half_life: int


def _allow_in_kernels(method: str) -> None:
    # Without `strict`, the method may have its own names and annotations for its arguments.
    @overload_method(types.BaseNamedTuple, method, strict=False, jit_options=_INLINED)  # type: ignore[call-arg]
    def find(state: Any, argument: Any) -> Any:
        return getattr(state.instance_class, method, None)


_allow_in_kernels("step")
_allow_in_kernels("merge")


@register_jitable(**_INLINED)
def is_known(value: Any) -> bool:
    """An empty number is NaN, and an empty digest is 0."""
    return not np.isnan(value) if isinstance(value, float) else value != EMPTY


@cache
def empty_state(fold: Fold, dtype: np.dtype) -> State:
    return fold(*[EMPTY] * len(fold._fields)) if dtype == np.uint64 else fold()


def per_fold(build: Callable[[State], Kernel]) -> Callable[[Fold, np.dtype], Kernel]:
    """Compile a loop once for each fold and type of value. `build` is given the empty state."""

    @cache
    def compiled(fold: Fold, dtype: np.dtype) -> Kernel:
        loop = build(empty_state(fold, dtype))
        # Numba files compiled code under this name, and would not notice a change to the fold.
        version = zlib.crc32(inspect.getsource(inspect.getmodule(fold) or fold).encode())
        loop.__qualname__ = f"{build.__name__}.{fold.__name__}_{dtype}_{version}"
        return njit(cache=True, nogil=True)(loop)

    return compiled


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    state, words, at = arguments
    array = context.make_array(signature.args[1])(context, builder, words)
    return builder.bitcast(builder.gep(array.data, [at]), state.type.as_pointer())


@intrinsic
def _load(context: Any, like: Any, words: Any, at: Any) -> tuple[Any, Any]:
    """The state that starts at a flat index of an array. Numba cannot unpack a row into one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments))

    return like(like, words, types.int64), generate


@intrinsic
def _save(context: Any, state: Any, words: Any, at: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[0], _address(context, builder, signature, arguments))

    return types.void(state, words, types.int64), generate


# Numba drops their first argument, which type checkers cannot know.
load: Any = _load
save: Any = _save
