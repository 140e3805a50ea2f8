"""Memory that does not grow with a recording."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tones

# A child's peak would count that of the process which started it, so it reports its own.
MEASURED = """
import atexit, re, sys
from s2s.cli.main import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
main()
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    data, streams = tones.dataset(folder), {"streaming": True, "normalize": "running"}
    return {
        "windows": tones.train(data, folder / "windows"),
        "streaming": tones.train(data, folder / "streaming", 130, **streams),
    }


@pytest.mark.parametrize(
    ("kind", "options"), [("windows", []), ("windows", ["--beam", "16"]), ("streaming", [])]
)
def test_an_hour_decodes_in_the_memory_of_five_minutes(models, kind, options):
    text = tones.sentence(146, 0)
    minute = tones.say(text)
    # Each copy has its frames in the same places. The toy model errs at some offsets.
    minute = np.pad(minute, (0, -len(minute) % (tones.RATE * 80 // 1000)), "wrap")
    peaks = {}
    for minutes in (1, 5, 60):  # The first compiles what it needs.
        with soundfile.SoundFile("talk.wav", "w", tones.RATE, 1) as file:
            for _ in range(minutes):
                file.write(minute)
        arguments = ["decode", models[kind], "talk.wav", "--to", "ctm", "--precision", "fp32"]
        command = [sys.executable, "-c", MEASURED, *map(str, arguments), "--threads", "2", *options]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        words = [line.split() for line in done.stdout.splitlines()]
        assert [word[4] for word in words] == text.split() * minutes
        assert float(words[-1][2]) == pytest.approx(minutes * len(minute) / tones.RATE, abs=2)
        peaks[minutes] = int(done.stderr.split()[-1]) / 1024
    print(f"{kind} {options}: {peaks[5]:.0f} MB for 5 minutes, {peaks[60]:.0f} MB for 60")
    assert peaks[60] < 1.05 * peaks[5]
