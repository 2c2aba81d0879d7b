"""Reducing large NumPy arrays, with the work and the traffic spread evenly over the members.

NumPy is never imported here: whoever passes an array has done that.
"""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from skerry.groups.mesh import Mesh
from skerry.wire.memory import LARGE_BYTES

_UFUNC_NAMES: dict[object, str] = {operator.add: "add", operator.mul: "multiply"}


def layout(value: Any) -> str:
    """What must be the same on every rank, if this is an array."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):
        return _layout(value.dtype, value.shape)
    return ""


@functools.lru_cache(256)  # naming a type takes as long as sending a small array
def _layout(dtype: object, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape)}"


def elementwise(value: Any, op: Callable[..., Any]) -> Any:
    """The ufunc for `op`, if `value` can be reduced in pieces and is large enough to gain by it."""
    numpy = sys.modules.get("numpy")
    if not numpy or type(value) is not numpy.ndarray or value.nbytes < LARGE_BYTES:
        return None
    ufunc = next((getattr(numpy, name) for f, name in _UFUNC_NAMES.items() if f is op), op)
    if not isinstance(ufunc, numpy.ufunc) or ufunc.signature or value.dtype.kind not in "biufc":
        return None
    empty = numpy.empty(0, value.dtype)
    return ufunc if getattr(ufunc(empty, empty), "dtype", None) == value.dtype else None


def reduce(mesh: Mesh, array: Any, ufunc: Any, receivers: Sequence[int]) -> Any:
    """Of each stretch of the array, every member folds one piece and sends it to the receivers."""
    numpy, rank = sys.modules["numpy"], mesh.rank
    flat, dtype = array.ravel(), array.dtype
    step = min(mesh.piece_bytes // dtype.itemsize, -(-flat.size // mesh.size))
    receiving = rank in receivers
    result = numpy.empty(flat.size if receiving else step, dtype)
    for start in range(0, flat.size, step * mesh.size):
        spans = [slice(start + r * step, start + (r + 1) * step) for r in range(mesh.size)]
        arrived = mesh.round({r: _as_bytes(flat[spans[r]]) for r in mesh.others})
        terms = [numpy.frombuffer(arrived[r], dtype) for r in mesh.others]
        terms.insert(rank, flat[spans[rank]])
        total = result[spans[rank]] if receiving else result[: terms[0].size]
        functools.reduce(functools.partial(ufunc, out=total), terms)
        arrived = mesh.round(dict.fromkeys(receivers, _as_bytes(total)))
        for r in mesh.others if receiving else ():
            _as_bytes(result[spans[r]])[:] = arrived[r]
    return result.reshape(array.shape) if receiving else None


def _as_bytes(array: Any) -> memoryview:
    return memoryview(array.view("B"))
