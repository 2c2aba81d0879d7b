"""Carrying any values in rounds. Large buffers go in pieces, from and into their own memory."""

import pickle
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from skerry.groups.mesh import SMALL_BYTES, Mesh
from skerry.wire.frames import Bytes
from skerry.wire.memory import allocate
from skerry.wire.pickling import dumps_reply

Parcel = tuple[object, Sequence[int]]  # a value, and the ranks that it is for


class _Manifest(NamedTuple):
    """Stands for a large value in the first round: the sizes of its pickle and its buffers."""

    sizes: list[int]


class _Load:
    """A large value's pickle and buffers. Its sender and its receivers cut them alike."""

    def __init__(self, parts: list[memoryview], ranks: Sequence[int] = ()) -> None:
        self._parts, self.uncut, self.ranks = parts, deque(parts), ranks

    def cut(self, most: int) -> memoryview:
        part = self.uncut.popleft() if self.uncut else memoryview(bytearray())
        if len(part) > most:
            self.uncut.appendleft(part[most:])
        return part[:most]

    def unpickle(self) -> Any:
        return pickle.loads(self._parts[0], buffers=self._parts[1:])


def exchange(mesh: Mesh, parcels: Iterable[Parcel]) -> dict[int, Any]:
    """Send each value to its ranks. Returns the values that came, by their senders' ranks."""
    leaving, values = _announce(mesh, parcels)
    return _stream(mesh, leaving, values) if mesh.more else values


def spread(mesh: Mesh, value: Any, root: int) -> Any:
    """The root's value. If it is large, the others pass it on, so the root sends it only once."""
    leaving, values = _announce(mesh, [(value, mesh.others)] if mesh.rank == root else ())
    if mesh.more and mesh.size == 2:
        values = _stream(mesh, leaving, values)
    elif mesh.more:
        _relay(mesh, leaving[0] if leaving else values[root], root)
        return value if leaving else values[root].unpickle()
    return values.get(root, value)


def _announce(mesh: Mesh, parcels: Iterable[Parcel]) -> tuple[list[_Load], dict[int, Any]]:
    """The first round, which is all that small values need. Large ones arrive as empty loads."""
    pieces: dict[int, Bytes] = {}
    leaving = []
    for value, ranks in parcels:
        if ranks:
            body, buffers, *_ = dumps_reply(value)
            if buffers or len(body) >= SMALL_BYTES:
                parts = [memoryview(part) for part in (body, *buffers)]
                leaving.append(_Load(parts, ranks))
                body = pickle.dumps(_Manifest(list(map(len, parts))))
            pieces |= dict.fromkeys(ranks, body)
    arrived = mesh.round(pieces, more=bool(leaving))
    return leaving, {rank: _open(piece) for rank, piece in arrived.items() if piece}


def _open(piece: Bytes) -> Any:
    value = pickle.loads(piece)
    return _Load(list(map(allocate, value.sizes))) if type(value) is _Manifest else value


def _stream(mesh: Mesh, leaving: list[_Load], values: dict[int, Any]) -> dict[int, Any]:
    coming = {rank: value for rank, value in values.items() if type(value) is _Load}
    while mesh.more:
        pieces: dict[int, Bytes] = {}
        for load in leaving:
            pieces |= dict.fromkeys(load.ranks, load.cut(mesh.piece_bytes))
        arrived = mesh.round(pieces, more=any(load.uncut for load in leaving))
        for rank, load in coming.items():
            load.cut(mesh.piece_bytes)[:] = arrived[rank]
    return values | {rank: load.unpickle() for rank, load in coming.items()}


def _relay(mesh: Mesh, load: _Load, root: int) -> None:
    relays = [rank for rank in range(mesh.size) if rank != root]
    while load.uncut:
        shares = {rank: load.cut(mesh.piece_bytes) for rank in relays}
        if mesh.rank == root:
            mesh.round(shares)
            mesh.round({})
            continue
        own = shares.pop(mesh.rank)
        own[:] = mesh.round({})[root]
        arrived = mesh.round(dict.fromkeys(shares, own))
        for rank, share in shares.items():
            share[:] = arrived[rank]
