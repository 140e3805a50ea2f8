"""Where this process stands in a run, by its options or by a launcher's variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from s2s.errors import S2SError

DEFAULT_PORT = 29500
DEFAULT_TIMEOUT = 300.0
MOST_PROCESSES = 256
LOOPBACK = "127.0.0.1"
RESUMES = "the same command resumes the run, without any --force"


@dataclass(frozen=True)
class Master:
    """Where the processes meet. The first node listens there."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Master":
        match = re.fullmatch(r"([^:\s]+)(?::(\d+))?", text)
        if not match or not 0 < int(match[2] or DEFAULT_PORT) < 1 << 16:
            raise S2SError(f"--master {text}: expected HOST:PORT, with a name or an IPv4 address")
        return cls(match[1], int(match[2] or DEFAULT_PORT))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Node:
    """A machine, on which s2s starts the processes."""

    number: int = 0
    count: int = 1
    master: Master = Master(LOOPBACK, 0)
    procs: int | None = None
    """None is one for each GPU."""


@dataclass(frozen=True)
class Rank:
    """One process of a run, which something else has started."""

    number: int
    count: int
    local: int
    """Its number on its own machine."""
    master: Master
    one_machine: bool
    listens: bool
    """Whether the meeting place is for this process to open."""
    threads: int | None = None


def placement(
    procs: int | None = None,
    nodes: int | None = None,
    node_rank: int | None = None,
    master: str | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Node | Rank:
    """Options go over what Slurm and AWS Batch say."""
    if procs is not None and not 1 <= procs <= MOST_PROCESSES:
        raise S2SError(f"--procs {procs}: it must be from 1 to {MOST_PROCESSES}")
    found = _from_launcher(environment) or _from_slurm(environment) or _from_batch(environment)
    if isinstance(found, Rank):
        if (procs or 1) > 1 or (nodes, node_rank, master) != (None, None, None):
            raise S2SError(
                f"a launcher has started {found.count} processes; leave out --procs and --nodes"
            )
        return found
    count = nodes if nodes is not None else found.count if found else 1
    number = node_rank if node_rank is not None else found.number if found else None
    place = Master.parse(master) if master else found.master if found else None
    if count == 1 and not node_rank and (nodes or not master):
        return Node(procs=procs)
    if count == 1 or number is None or place is None:
        raise S2SError("give every machine all of --nodes N, --node-rank I and --master HOST:PORT")
    if not 0 <= number < count:
        raise S2SError(f"--node-rank {number}: with --nodes {count}, it runs from 0 to {count - 1}")
    return Node(number, count, place, procs)


def restarts() -> int:
    """How often a scheduler or a launcher has already run this command."""
    counted_from = {
        "SLURM_RESTART_COUNT": 0,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "AWS_BATCH_JOB_ATTEMPT": 1,
    }
    return sum(int(os.environ.get(name, first)) - first for name, first in counted_from.items())


def follows_another() -> bool:
    """Whether a launcher has started this process beside one that speaks for the machine."""
    found = _from_launcher(os.environ) or _from_slurm(os.environ)
    return isinstance(found, Rank) and found.local > 0


def threads_for_each(processes: int) -> int | None:
    """An equal share of this machine's cores, unless the user has said how many."""
    if "OMP_NUM_THREADS" in os.environ:
        return None
    import torch

    return max(torch.get_num_threads() // processes, 1)


def _from_launcher(environment: Mapping[str, str]) -> Rank | None:
    """torchrun's variables, which the deepspeed launcher sets too."""
    if (count := int(environment.get("WORLD_SIZE", 1))) == 1:
        return None
    if missing := {"RANK", "MASTER_ADDR", "MASTER_PORT"} - environment.keys():
        raise S2SError(f"WORLD_SIZE is {count}, but {min(missing)} is not set; unset WORLD_SIZE")
    number = int(environment["RANK"])
    beside = int(environment.get("LOCAL_WORLD_SIZE") or environment.get("LOCAL_SIZE") or 1)
    return Rank(
        number,
        count,
        local=int(environment.get("LOCAL_RANK", 0)),
        master=Master(environment["MASTER_ADDR"], int(environment["MASTER_PORT"])),
        one_machine=beside == count,
        listens=number == 0 and environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        threads=threads_for_each(beside),
    )


def _from_slurm(environment: Mapping[str, str]) -> Node | Rank | None:
    """Only `srun` sets the step's variables. A batch script has the job's, and runs alone."""
    if (tasks := int(environment.get("SLURM_STEP_NUM_TASKS", 1))) == 1:
        return None
    nodes, number = int(environment["SLURM_STEP_NUM_NODES"]), int(environment["SLURM_PROCID"])
    step = int(environment["SLURM_JOB_ID"]) * 31 + int(environment.get("SLURM_STEP_ID", 0))
    master = Master(
        _first_host(environment["SLURM_STEP_NODELIST"]) if nodes > 1 else LOOPBACK,
        int(environment.get("MASTER_PORT", 20000 + step % 10000)),
    )
    if tasks == nodes:
        return Node(number, nodes, master)
    local, threads = int(environment["SLURM_LOCALID"]), environment.get("SLURM_CPUS_PER_TASK", 1)
    return Rank(number, tasks, local, master, nodes == 1, number == 0, int(threads))


def _first_host(nodes: str) -> str:
    """
    >>> _first_host("rack[2-3]-gpu[07,11-12],login")
    'rack2-gpu07'
    """
    return re.sub(r"\[(\d+)[^]]*\]", r"\1", nodes).partition(",")[0]


def _from_batch(environment: Mapping[str, str]) -> Node | None:
    """The main node may have any index, and is not told its own address."""
    if (count := int(environment.get("AWS_BATCH_JOB_NUM_NODES", 1))) == 1:
        return None
    own, main = (int(environment[f"AWS_BATCH_JOB_{name}NODE_INDEX"]) for name in ("", "MAIN_"))
    host = environment.get("AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS", "0.0.0.0")
    return Node((own - main) % count, count, Master(host, DEFAULT_PORT))
