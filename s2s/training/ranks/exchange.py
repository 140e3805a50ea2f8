"""Large tensors among the processes. On one machine's CPU, they go through shared memory."""

from collections.abc import Sequence

from torch import Tensor

from s2s.training.ranks.group import Group


def _views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


class SharedGradients:
    """A sum of gradients with no socket. Each process adds up one stretch of everyone's."""

    @classmethod
    def of(cls, group: Group, parameters: Sequence[Tensor]) -> "SharedGradients | None":
        count = sum(p.numel() for p in parameters)
        memory = group.shared_floats(group.size * count) if parameters[0].is_cpu else None
        return None if memory is None else cls(group, parameters, memory.view(group.size, count))

    def __init__(self, group: Group, parameters: Sequence[Tensor], slots: Tensor) -> None:
        self._group, self._parameters = group, parameters
        self._own, self._sums = _views(slots[group.rank], parameters), _views(slots[0], parameters)
        self._stretches = slots.tensor_split(group.size, dim=1)[group.rank]

    def add(self) -> None:
        """Every process then has the one sum as its gradients, and must only read them."""
        with self._group.timed():
            for parameter, own in zip(self._parameters, self._own, strict=True):
                own.zero_() if parameter.grad is None else own.copy_(parameter.grad)
            self._group.wait()
            for other in self._stretches[1:]:
                self._stretches[0].add_(other)
            self._group.wait()
        for parameter, total in zip(self._parameters, self._sums, strict=True):
            parameter.grad = total


class SharedWork:
    """Tensors that are each worked out by one process, and needed by all."""

    def __init__(self, group: Group, like: Sequence[Tensor], costs: Sequence[float]) -> None:
        self._group, loads = group, [0.0] * group.size
        shares: list[list[int]] = [[] for _ in loads]
        for number in sorted(range(len(like)), key=lambda n: -costs[n]):
            shares[lightest := loads.index(min(loads))].append(number)
            loads[lightest] += costs[number]
        self.own = shares[group.rank]
        """The numbers of the tensors that this process must write."""
        order = [number for share in shares for number in share]
        counts = [sum(like[number].numel() for number in share) for share in shares]
        shared = group.shared_floats(sum(counts)) if like[0].is_cpu else None
        flat = like[0].new_empty(sum(counts)) if shared is None else shared
        self._parts = flat.split(counts) if shared is None else ()
        views = dict(zip(order, _views(flat, [like[n] for n in order]), strict=True))
        self.tensors = [views[number] for number in range(len(like))]

    def exchange(self) -> None:
        for sender, part in enumerate(self._parts):
            self._group.broadcast(part, sender)
        if not self._parts:
            self._group.wait()
