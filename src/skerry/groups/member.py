"""What a task in a group holds: its rank, and the calls that reach the others."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from skerry.groups import arrays
from skerry.groups.joining import Invitation, join
from skerry.groups.mesh import Mesh
from skerry.groups.parcels import Parcel, exchange, spread
from skerry.model.errors import UsageError

Op = Callable[[Any, Any], Any]


class Member:
    """Every member must make the same collective calls in the same order, from one thread.

    Reductions apply `op` from left to right in order of rank, wherever the members are.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.rank, self.size = mesh.rank, mesh.size
        self._mesh = mesh

    def __repr__(self) -> str:
        return f"<Member {self.rank} of {self.size}>"

    def barrier(self) -> None:
        """Wait until every member has called it."""
        self._mesh.begin("barrier()")
        self._mesh.round({})

    def broadcast(self, value: Any = None, *, root: int = 0) -> Any:
        """The root's value, on every member."""
        self._mesh.begin(f"broadcast(root={self._checked(root, 'root')})")
        return spread(self._mesh, value, root)

    def scatter[T](self, values: Sequence[T] = (), *, root: int = 0) -> T:
        """The root gives one value for each member, and each gets its own."""
        self._mesh.begin(f"scatter(root={self._checked(root, 'root')})")
        sending = self.rank == root
        arrived = exchange(self._mesh, self._one_each(values, "scatter") if sending else ())
        return values[root] if sending else arrived[root]

    def gather[T](self, value: T, *, root: int = 0) -> list[T] | None:
        """All the values in order of rank, on the root. The others get None."""
        self._mesh.begin(f"gather(root={self._checked(root, 'root')})")
        return self._collect(value, root)

    def all_gather[T](self, value: T) -> list[T]:
        """All the values in order of rank, on every member."""
        self._mesh.begin("all_gather()")
        return self._in_order(exchange(self._mesh, [(value, self._mesh.others)]), value)

    def reduce(self, value: Any, op: Op = operator.add, *, root: int = 0) -> Any:
        """The values combined, on the root. The others get None."""
        ufunc = self._begin_reduction(f"reduce(root={self._checked(root, 'root')}, ", value, op)
        if ufunc:
            return arrays.reduce(self._mesh, value, ufunc, [root])
        return self._fold(value, op, root)

    def all_reduce(self, value: Any, op: Op = operator.add) -> Any:
        """The values combined, on every member."""
        if ufunc := self._begin_reduction("all_reduce(", value, op):
            return arrays.reduce(self._mesh, value, ufunc, range(self.size))
        return spread(self._mesh, self._fold(value, op, 0), 0)

    def reduce_scatter(self, values: Sequence[Any], op: Op = operator.add) -> Any:
        """Each gives one value for each member, and gets those that were meant for it combined."""
        parcels = self._one_each(values, "reduce_scatter")
        layouts = ", ".join(filter(None, map(arrays.layout, values)))
        self._mesh.begin(f"reduce_scatter({_describe(op, layouts)}")
        arrived = exchange(self._mesh, parcels)
        return self._combined(op, self._in_order(arrived, values[self.rank]))

    def send(self, value: object, to: int) -> None:
        """Send a value to one member. It may wait for that one to call the group."""
        self._mesh.send(value, self._checked(to, "to"))

    def receive(self, source: int) -> Any:
        """The next value that this member has sent."""
        return self._mesh.receive(self._checked(source, "source"))

    def _begin_reduction(self, opening: str, value: Any, op: Op) -> Any:
        ufunc = arrays.elementwise(value, op) if self.size > 1 else None
        self._mesh.begin(opening + _describe(op, arrays.layout(value)) + " in pieces" * bool(ufunc))
        return ufunc

    def _collect[T](self, value: T, root: int) -> list[T] | None:
        if self.rank == root:
            return self._in_order(exchange(self._mesh, ()), value)
        exchange(self._mesh, [(value, [root])])
        return None

    def _combined(self, op: Op, values: list[Any]) -> Any:
        """Rank 0's own value is not yet a copy: `op` may change it, or it may be the result."""
        if self.rank == 0 and (op is not operator.add or self.size == 1):
            values[0] = copy.deepcopy(values[0])
        return functools.reduce(op, values)

    def _fold(self, value: Any, op: Op, root: int) -> Any:
        values = self._collect(value, root)
        return values and self._combined(op, values)

    def _in_order[T](self, arrived: dict[int, T], own: T) -> list[T]:
        arrived[self.rank] = own
        return [arrived[rank] for rank in range(self.size)]

    def _one_each[T](self, values: Sequence[T], call: str) -> list[Parcel]:
        if len(values) != self.size:
            raise UsageError(
                f"rank {self.rank} gave {call} {len(values)} values for {self.size} members",
                fix="give one for each, as numpy.array_split(array, member.size) does",
            )
        return [(values[rank], [rank]) for rank in self._mesh.others]

    def _checked(self, rank: int, key: str) -> int:
        if rank not in range(self.size):
            raise UsageError(f"{key} must be a rank from 0 to {self.size - 1}, not {rank!r}")
        return operator.index(rank)


def _describe(op: Op, layout: str) -> str:
    if not callable(op):
        raise UsageError(
            f"op must be a function of two values, not {op!r}",
            fix="pass one such as operator.add, max or numpy.maximum",
        )
    return f"op={getattr(op, '__name__', type(op).__name__)}){layout and ' of '}{layout}"


def take_part[T](
    *state: Any,
    invitation: Invitation,
    rank: int,
    function: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> T:
    """The task that each member runs."""
    with contextlib.ExitStack() as links:
        mesh = join(invitation, rank, links)
        result = function(Member(mesh), *state, *args, **kwargs)
        # As a collective, this tells those who still wait for us, and keeps the links open until
        # all that was sent on them has been read.
        mesh.begin("its function's return")
        mesh.round({})
        return result
