"""Real-time streams through `s2s serve`, with the load client on the same machine."""

import contextlib
import json
import os
import select
import shlex
import subprocess
import time

from processes import end, failure, last_lines
from suite import Part

USUAL = "--instances 8 --front-ends 4 --max-channels 8192"
START_SECONDS, RAMP_SECONDS, STREAMS_PER_CLIENT, CONNECTIONS = 240, 5, 1000, 16


def add_options(add) -> None:
    add("--speech-model", type=os.path.abspath, help="for the part serve: a CTC model that streams")
    add("--speech-lm", type=os.path.abspath, help="its n-gram model, unless its folder holds one")
    add("--speech-data", type=os.path.abspath, help="a dataset whose test split the users say")
    add("--streams", type=int, nargs="+", default=[2000, 4000], help="real-time users, in turn")
    add("--stream-seconds", type=float, default=20, help="timed, for each of those")
    add("--serve", action="append", metavar="WORDS", help=f"after {USUAL}; again for a next server")


class Serve(Part):
    def alone(self) -> None:
        for words in self.suite.options.serve or [""]:
            self.suite.attempt(("serve", words, "log"), self._server, words)

    def _server(self, words: str) -> str:
        suite, options, started = self.suite, self.suite.options, time.monotonic()
        command = ["-m", "s2s", "serve", options.speech_model, "--device", suite.device, "--debug"]
        command += ["--lm", options.speech_lm] if options.speech_lm else []
        command += [f"--{name}-port=0" for name in ("grpc", "http", "metrics")]
        command += ["--threads", 1, *shlex.split(f"{USUAL} {words}")]
        timeout = suite.processes.allowed(START_SECONDS)
        server, log = suite.processes.start(command, {}, stdout=subprocess.PIPE)
        try:
            ready = select.select([server.stdout], [], [], timeout)[0] and server.stdout.readline()
            if not ready:
                time.sleep(0.5)
                raise failure(server, log, timeout, 60)
            suite.record(("serve", words, "start_seconds"), time.monotonic() - started)
            addresses = json.loads(ready)
            loads = {
                "first pass": ["--streams", 512 // (64 if options.toy else 1), "--duration", 1]
            }
            for count in options.streams:
                paced = [
                    "--real-time",
                    "--ramp",
                    RAMP_SECONDS,
                    "--duration",
                    options.stream_seconds,
                ]
                loads[str(count)] = ["--streams", count, *paced]
            for name, load in loads.items():
                path = "serve", words, "runs", name
                if found := suite.attempt(path, self._client, addresses, load):
                    print(f"serve {words} {_line(name, found)}", flush=True)
                if server.poll() is not None:
                    raise failure(server, log, 0, 60)
            return last_lines(log, 20)
        finally:
            end(server)

    def _client(self, addresses: dict, load: list) -> dict:
        options, processes = self.suite.options, self.suite.processes
        command = ["-m", "s2s", "bench", "serve", options.speech_data, "--json", "--debug", *load]
        command += ["--url", addresses["grpc"], "--metrics-url", addresses["metrics"]]
        command += ["--procs", -(-load[1] // STREAMS_PER_CLIENT), "--connections", CONNECTIONS]
        timeout = processes.allowed(options.stream_seconds + 60)
        client, log = processes.start(command, {}, stdout=subprocess.PIPE)
        with contextlib.suppress(subprocess.TimeoutExpired):
            printed = client.communicate(timeout=timeout)[0]
        if client.returncode != 0:
            raise failure(client, log, timeout)
        return json.loads(printed)["run"] | {"log": last_lines(log, 5)}

    def table(self) -> list[str]:
        return [
            f"{words} {_line(name, run)}".strip()
            for words, server in self.suite.results["serve"].items()
            for name, run in server.get("runs", {}).items()
        ]


def _line(name: str, run: dict) -> str:
    def listed(figures: dict) -> str:
        return ", ".join(f"{key} {round(value, 3):g}" for key, value in figures.items())

    wer = run["wer"] and round(run["wer"], 2)
    return (
        f"{name}: RTFx {run['rtfx']:.0f}; {listed(run['latency'])} s; WER {wer}; "
        f"{run['answered']} answered, {run['refused']} refused, {run['failed']} failed\n"
        f"    client{'' if run['kept_pace'] else ' (BEHIND)'}: {listed(run['client'])}\n"
        f"    server: {listed(run['server'])}"
    )
