"""Serving on a CPU: s2s against its own offline speed, and against Triton's Python backend.

    python benchmarks/serve_speed.py MODEL DATASET --search lm=LM beam=8 --triton VENV

The load client shares the cores. `offline` is `s2s bench decode` with lattices, in one process on
all the cores and in one for each core, of which the faster counts. `flat` is the server's RTFx.
`streams` searches for the most real-time streams within --bound, and `overload` offers twice
--streams users to a server that admits --channels.

VENV has the package nvidia-pytriton, which holds Triton itself, and all that s2s needs, on a Python
that Triton supports. Its NumPy 1 needs pyarrow 20: under NumPy 2, Triton's tensors come out wrong.
The peer runs `triton_model.py`: with each --peer-batch, in turn.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from s2s.bench.serve import bench_serve
from s2s.messages import show_messages
from s2s.serve.server import Server
from s2s.serve.settings import Served, ServeSettings

CORES = len(os.sched_getaffinity(0))
OFFLINE = """
import json, sys
from s2s.bench.decode import bench_decode
found = bench_decode(**json.loads(sys.argv[1]), lattice=True, latency_lines=1, device="cpu")
print(json.dumps([found.rtfx, found.quality["wer"]["score"]]))
"""


def offline(options):
    for procs in sorted({1, CORES}):
        given = {"model": options.model, "data": options.data, "max_lines": options.utterances}
        given |= options.search | {"threads": CORES // procs, "passes": options.passes}
        command = [sys.executable, "-c", OFFLINE, json.dumps(given)]
        running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(procs)]
        found = [json.loads(process.communicate()[0]) for process in running]
        rtfx = sum(it[0] for it in found)
        print(
            f"offline, {procs} × {CORES // procs} threads: RTFx {rtfx:.1f}, WER {found[0][1]:.2f}"
        )


@contextmanager
def own_server(options, **more):
    given = {f"{name}_port": 0 for name in ("grpc", "http", "metrics")}
    settings = ServeSettings.parse(given | options.serve | more)
    served = Served("kaldi_online", options.model, {"device": "cpu"}, options.search)
    with Server([served], settings) as server:
        yield {"url": server.addresses["grpc"], "metrics_url": server.addresses["metrics"]}


def triton_config(options, batch):
    given = {"model": options.model, "search": options.search, "channels": 512}
    given["threads"] = CORES // options.peer_instances
    delay = options.peer_delay
    return f"""
    backend: "python" max_batch_size: {batch}
    input [{{name: "WAV_DATA" data_type: TYPE_FP32 dims: [8160]}},
           {{name: "WAV_DATA_DIM" data_type: TYPE_INT32 dims: [1]}}]
    output [{{name: "TEXT" data_type: TYPE_STRING dims: [1]}},
            {{name: "RAW_LATTICE" data_type: TYPE_STRING dims: [1]}}]
    model_transaction_policy {{decoupled: true}}
    sequence_batching {{
        max_sequence_idle_microseconds: 5000000
        oldest {{max_candidate_sequences: {options.peer_slots}
                max_queue_delay_microseconds: {delay}}}
    }}
    instance_group [{{count: {options.peer_instances} kind: KIND_CPU}}]
    parameters {{key: "s2s" value {{string_value: {json.dumps(json.dumps(given))}}}}}
    """


@contextmanager
def triton_server(options, batch):
    ask = "import sys, sysconfig as c; print(c.get_path('purelib'), c.get_config_var('LIBDIR'), "
    ask += "c.get_python_version(), sys.base_prefix, ':'.join(filter(None, sys.path)))"
    told = subprocess.check_output([options.triton / "bin/python", "-c", ask], text=True)
    packages, libraries, version, home, path = told.split()
    root = Path(packages, "pytriton/tritonserver")
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for part in ("backends/python", f"python_backend_stubs/{version}"):
            shutil.copytree(root / part, work / "python", dirs_exist_ok=True)
        folder = work / "models/kaldi_online"
        (folder / "1").mkdir(parents=True)
        here = Path(__file__).resolve().parent
        paths = f"import sys; sys.path += {[str(here.parent), *path.split(':')]}\n"
        (folder / "1/model.py").write_text(paths + (here / "triton_model.py").read_text())
        (folder / "config.pbtxt").write_text(triton_config(options, batch))
        grpc, http = free_ports(2)
        command = [root / "bin/tritonserver", f"--model-repository={folder.parent}"]
        command += [f"--backend-directory={work}", "--allow-metrics=0", "--log-info=0"]
        command += [f"--grpc-port={grpc}", f"--http-port={http}", "--exit-timeout-secs=10"]
        command += ["--grpc-address=127.0.0.1", "--http-address=127.0.0.1"]
        env = {"PYTHONHOME": home}
        env["LD_LIBRARY_PATH"] = f"{libraries}:{packages}/nvidia_pytriton.libs"
        process = subprocess.Popen(command, env=os.environ | env, process_group=0)
        stack.callback(end, process)
        while not is_ready(http):
            if process.poll() is not None:
                sys.exit("Triton did not start")
            time.sleep(0.5)
        yield {"url": f"127.0.0.1:{grpc}", "model": "kaldi_online"}


def end(process):
    """Triton may leave its backend's processes behind."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


def is_ready(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/v2/health/ready"):
        return True
    return False


def measure(options, name, server, **load):
    found = bench_serve(options.data, max_utterances=options.utterances, **server, **load)
    for run in found.trials or [found.run]:
        figures = run.latency | run.server | {"client_cores": run.client["cores"]}
        print(
            f"{name}, {run.streams} streams: RTFx {run.rtfx:.1f}, WER {run.wer or 0:.2f}, "
            f"{run.answered} answered, {run.refused} refused, {run.failed} failed; "
            + ", ".join(f"{key} {value:.3f}" for key, value in figures.items()),
            flush=True,
        )
    if found.trials:
        print(f"{name}: at most {found.most_streams} streams", flush=True)


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, parts = parser.add_argument, ["offline", "flat", "streams", "overload"]
    add("model", type=os.path.abspath)
    add("data", type=os.path.abspath)
    add("--parts", nargs="*", choices=parts, default=parts[:3])
    add("--search", nargs="*", default=[], metavar="KEY=VALUE", help="options of decode")
    add("--serve", nargs="*", default=[], metavar="KEY=VALUE", help="settings of the server")
    add("--utterances", type=int, default=200)
    add("--passes", type=int, default=2, help="over them, offline and flat out")
    add("--flat-streams", type=int, default=32)
    add("--streams", type=int, default=64, help="where the search begins")
    add("--channels", type=int, help="by default, --streams")
    add("--bound", type=float, default=0.15, help="on p99 latency, in seconds")
    add("--seconds", type=float, default=20, help="of each trial")
    add("--once", action="store_true", help="try --streams alone, with no search")
    add("--triton", type=Path, metavar="VENV")
    add("--peer-batch", type=int, nargs="+", default=[1, 16])
    add("--peer-instances", type=int, default=CORES)
    add("--peer-delay", type=int, default=0, help="of its queue, in microseconds")
    add("--peer-slots", type=int, default=2048, help="sequences for each instance")
    options = parser.parse_args()
    options.search, options.serve = (
        dict(word.split("=", 1) for word in words) for words in (options.search, options.serve)
    )
    return options


def main():
    options = parse()
    show_messages("serve_speed")
    paced = {"duration": options.seconds, "real_time": True}
    search = paced | {
        "streams": options.streams,
        "find_max": None if options.once else options.bound,
    }
    flat = {"streams": options.flat_streams, "iterations": options.passes}
    if "offline" in options.parts:
        offline(options)
    if {"flat", "streams"} & {*options.parts}:
        with own_server(options) as server:
            for name, load in [("flat", flat), ("streams", search)]:
                if name in options.parts:
                    measure(options, f"s2s, {name}", server, **load)
    if "overload" in options.parts:
        with own_server(options, max_channels=options.channels or options.streams) as server:
            measure(options, "s2s, overload", server, streams=2 * options.streams, **paced)
    for batch in options.peer_batch if options.triton else ():
        with triton_server(options, batch) as server:
            bench_serve(options.data, max_utterances=options.utterances, **server)  # To warm it.
            measure(options, f"Triton, batches of {batch}", server, **search)


if __name__ == "__main__":
    main()
