"""Large tensors among the processes. On one machine's CPU, they lie in shared memory."""

from collections.abc import Sequence

from torch import Tensor

from s2s.training.ranks.group import Group


def _views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


def divide(costs: Sequence[float], processes: int) -> list[list[int]]:
    """For each process, the numbers of its jobs. The costliest job goes to the idlest process."""
    loads = [0.0] * processes
    shares: list[list[int]] = [[] for _ in loads]
    for number in sorted(range(len(costs)), key=lambda n: -costs[n]):
        shares[idlest := loads.index(min(loads))].append(number)
        loads[idlest] += costs[number]
    return shares


def keep_one_copy(group: Group, tensors: Sequence[Tensor]) -> bool:
    """Move tensors that are the same in every process into memory that they share, if any."""
    count = sum(tensor.numel() for tensor in tensors)
    if (memory := group.shared_floats(count)) is None:
        return False
    for tensor, shared in zip(tensors, _views(memory, tensors), strict=True):
        tensor.data = shared.copy_(tensor.detach()) if group.rank == 0 else shared
    group.wait()
    return True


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
        for parameter, own in zip(self._parameters, self._own, strict=True):
            own.zero_() if parameter.grad is None else own.copy_(parameter.grad)
        self._group.wait()
        for other in self._stretches[1:]:
            self._stretches[0].add_(other)
        self._group.wait()
        for parameter, total in zip(self._parameters, self._sums, strict=True):
            parameter.grad = total


class Results:
    """Tensors that are each worked out by one process, as `shares` says, and sent to the rest."""

    def __init__(self, group: Group, like: Sequence[Tensor], shares: list[list[int]]) -> None:
        self._group = group
        self._parts: list[Tensor] = []
        views: dict[int, Tensor] = {}
        for share in shares:
            own = [like[number] for number in share]
            self._parts.append(part := like[0].new_empty(sum(tensor.numel() for tensor in own)))
            views |= dict(zip(share, _views(part, own), strict=True)) if share else {}
        self.tensors = [views[number] for number in range(len(like))]

    def exchange(self) -> None:
        for sender, part in enumerate(self._parts):
            self._group.broadcast(part, sender)
