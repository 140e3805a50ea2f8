"""Training through kills, a full disk and a broken network, and under each launcher."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from exactness import on_loopback
from runs import (
    as_options,
    ended,
    last_weights,
    log_of,
    started,
    steps_in,
    wait_for_step,
    with_fault,
)

import s2s as api

STEPS = 400
TIMEOUT = 8
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and mounts need root")


@pytest.fixture(scope="module")
def options(digits, toy):
    """Dropout is on, and it saves after every fourth step."""
    settings = toy | {"dropout": 0.2, "valid_every": 4, "valid_rows": 2, "valid_metric": "loss"}
    return [digits.path, *as_options(settings), "--max-steps", STEPS, "--threads", 1]


@pytest.fixture(scope="module")
def unbroken(options, tmp_path_factory):
    """The runs on one process and on two, which train side by side, each finding its own port."""
    folders = {procs: tmp_path_factory.mktemp("unbroken") / "run" for procs in (1, 2)}
    beside = ["--procs", 2, "--max-steps", 20, "-o", folders[1].with_name("beside")]
    with ExitStack() as stack:
        runs = [
            stack.enter_context(started(*options, "--procs", n, "-o", folders[n])) for n in folders
        ]
        for run in [*runs, stack.enter_context(started(*options, *beside))]:
            ended(run, 0)
    return folders


def assert_same(run, other):
    assert last_weights(run) == last_weights(other)
    assert [entry["loss"] for entry in log_of(run)] == [entry["loss"] for entry in log_of(other)]


def saving():
    return any(Path("run/checkpoints").glob("*.partial")) or any(Path().glob(".run.partial/*/*"))


@pytest.mark.parametrize(("procs", "kills"), [(1, 30), (2, 30)])
def test_kills_at_random_moments_change_nothing(options, unbroken, procs, kills):
    draw, in_saves = random.Random(procs), 0
    for target in sorted(draw.sample(range(1, STEPS - 20), kills)):
        with started(*options, "--procs", procs, "-o", "run") as run:
            victim = parent = psutil.Process(run.pid)
            if draw.random() < 0.1:
                time.sleep(draw.uniform(0, 6))  # While it starts, or goes back to its last save.
            else:
                wait_for_step(run, "run", max(target, steps_in("run") + 1))
                victim = draw.choice([parent, *parent.children()])
                aimed = draw.random() < 0.5
                while aimed and not saving():
                    assert run.poll() is None
                time.sleep(draw.uniform(0, 0.004 if aimed else 0.05))
            victim.kill()
            run.communicate(timeout=60)
        in_saves += saving()
        assert not Path("run/manifest.json").exists()
    with started(*options, "--procs", procs, "-o", "run") as run:
        assert ended(run, 0)[0] == "run\n"
    assert_same("run", unbroken[procs])
    print(f"{in_saves} of {kills} kills left part of a save")


@as_root
@pytest.mark.parametrize("procs", [1, 2])
def test_a_full_disk_changes_nothing_once_it_is_freed(options, unbroken, procs):
    Path("disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", "disk"], check=True)
    try:
        for step, spare in [(30, 0), (120, 100_000), (250, 400_000)]:
            with started(*options, "--procs", procs, "-o", "disk/run") as run:
                wait_for_step(run, "disk/run", step)
                with Path("disk/filler").open("wb", buffering=0) as filler:
                    while run.poll() is None:
                        if (free := shutil.disk_usage("disk").free) > spare:
                            subprocess.run(
                                ["head", "-c", str(free - spare), "/dev/zero"],
                                stdout=filler,
                                stderr=subprocess.DEVNULL,
                            )
                        spare = spare * 9 // 10
                        time.sleep(0.01)
                assert "No space left on device" in ended(run, 2)[1]
            assert api.load("disk/run").decode("1 2.") is not None
            Path("disk/filler").unlink()
        with started(*options, "--procs", procs, "-o", "disk/run") as run:
            ended(run, 0)
        assert_same("disk/run", unbroken[procs])
    finally:
        subprocess.run(["umount", "--lazy", "disk"], check=True)


class Network:
    """Two machines: network namespaces, joined by a cable of their own and to nothing else."""

    def __init__(self):
        self.names = [f"s2s-{os.getpid()}-{number}" for number in (0, 1)]

    def __enter__(self):
        first, second = self.names
        for name in self.names:
            self.ip("netns", "add", name)
        self.ip("-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second)
        for number, name in enumerate(self.names):
            self.ip("-n", name, "address", "add", f"10.77.0.{number + 1}/24", "dev", "wire")
            self.ip("-n", name, "link", "set", "lo", "up")
        self.link("up")
        return self

    def __exit__(self, *exception):
        for name in self.names:
            self.ip("netns", "delete", name)

    def ip(self, *words):
        subprocess.run(["ip", *words], check=True)

    def link(self, state):
        for name in self.names:
            self.ip("-n", name, "link", "set", "wire", state)

    def start(self, stack, options, by_batch=False):
        for number, name in enumerate(self.names):
            place = ["--nodes", 2, "--node-rank", number, "--master", "10.77.0.1:29500"]
            env = {"NUM_NODES": "2", "NODE_INDEX": str(number), "MAIN_NODE_INDEX": "0"}
            env |= {"MAIN_NODE_PRIVATE_IPV4_ADDRESS": "10.77.0.1"} if number else {}
            yield stack.enter_context(
                started(
                    *options, *([] if by_batch else place), "--timeout", TIMEOUT, "-o", "run",
                    before=["ip", "netns", "exec", name],
                    env={f"AWS_BATCH_JOB_{key}": value for key, value in env.items() if by_batch},
                )
            )  # fmt: skip


@as_root
@pytest.mark.skipif(not shutil.which("ip"), reason="iproute2 is not installed")
def test_two_nodes_survive_a_kill_of_either_and_a_cut_link(options, unbroken):
    with Network() as network:
        for step, victim in [(40, 1), (120, 0), (200, None)]:
            with ExitStack() as stack:
                nodes = list(network.start(stack, options))
                wait_for_step(nodes[0], "run", step)
                network.link("down") if victim is None else nodes.pop(victim).kill()
                since = time.monotonic()
                for node in nodes:
                    last = ended(node, 2, within=4 * TIMEOUT)[1].splitlines()[-1]
                    print(f"{victim=}: ended in {time.monotonic() - since:.1f} s: {last}")
                    assert "the same command resumes" in last
            network.link("up")
        with ExitStack() as stack:
            for node in list(network.start(stack, options, by_batch=True)):
                assert ended(node, 0)[0] == "run\n"
    assert_same("run", unbroken[2])


@pytest.mark.parametrize("launcher", ["torchrun", "deepspeed"])
def test_a_launcher_gives_the_run_of_procs_and_it_works_in_a_pipe(options, unbroken, launcher):
    (data, *others), port = options, on_loopback()[-1]
    start = {
        "torchrun": ["torch.distributed.run", "--nproc-per-node", 2, *on_loopback(), "-m"],
        "deepspeed": [
            "deepspeed.launcher.runner", "--num_accelerators", 2, "--master_addr", "127.0.0.1",
            "--master_port", port, "--module",
        ],
    }[launcher]  # fmt: skip
    command = [sys.executable, "-m", *start, "s2s", "train", *others, "-o", "run"]
    done = subprocess.run(
        list(map(str, command)), input=f"{data}\n", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines().count("run") == 1
    assert_same("run", unbroken[2])


def test_slurms_tasks_give_the_run_of_procs(options, unbroken):
    step = {"JOB_ID": os.getpid(), "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1, "STEP_NODELIST": "n1"}
    with ExitStack() as stack:
        tasks = []
        for number in (0, 1):
            env = {
                f"SLURM_{k}": str(v)
                for k, v in (step | {"PROCID": number, "LOCALID": number}).items()
            }
            tasks.append(stack.enter_context(started(*options, "-o", "run", env=env)))
        assert [ended(task, 0)[0] for task in tasks] == ["run\n", ""]
    assert_same("run", unbroken[2])


def test_ctrl_c_saves_and_a_frozen_process_ends_the_run(options, unbroken):
    arguments = [*options, "--procs", 2, "--timeout", TIMEOUT, "-o", "run"]
    with started(*arguments) as run:
        wait_for_step(run, "run", 30)
        for process in [parent := psutil.Process(run.pid), *parent.children()]:
            process.send_signal(signal.SIGINT)  # As a terminal does.
        assert f"saved at step {steps_in('run') if run.wait() else 0}" in ended(run, 130)[1]
    with started(*arguments) as run:
        wait_for_step(run, "run", 100)
        psutil.Process(run.pid).children()[1].suspend()
        assert "process 1 has not answered" in ended(run, 2, within=4 * TIMEOUT)[1]
    with started(*arguments) as run:
        ended(run, 0)
    assert_same("run", unbroken[2])


@pytest.mark.parametrize("zero", [0, 3])
def test_one_process_out_of_memory_shrinks_the_passes_of_all(digits, toy, zero):
    fault = with_fault("torch.empty(torch.distributed.get_rank() * (len(rows) > 9) << 50)")
    arguments = [digits, *as_options(toy), "--procs", 2, "--zero", zero, "--max-steps", 5]
    with started(*arguments, "-o", "run", env=fault) as run:
        assert "out of memory" in ended(run, 0)[1]
    assert len(log_of("run")) == 5


def test_nodes_with_different_commands_are_refused(options):
    place = ["--nodes", 2, "--master", f"127.0.0.1:{on_loopback()[-1]}"]
    with (
        started(*options, *place, "--node-rank", 0) as first,
        started(*options, *place, "--node-rank", 1, "--seed", 2) as second,
    ):
        for node in (first, second):
            assert "the nodes differ" in ended(node, 2)[1]
