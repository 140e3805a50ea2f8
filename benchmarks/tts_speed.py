"""Text to samples, in turn with Piper on the same cores.

    python benchmarks/tts_speed.py VOICE sentences.txt --piper PYTHON [--vocoder MODEL]

PYTHON has what `tts_corpus.py` needs. Each system stays loaded in a process of its own, and has
spoken before it is timed. A figure is the median of the rounds. Piper is tried with all the threads
in one call, and with a sentence for each thread. Start-up is a new process that speaks one short
sentence.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

SHORT, SHORT_REPEATS = "The train leaves in ten minutes.", 10
SYSTEMS = ("s2s", "piper", "piper-side-by-side")


def speaker(arguments):
    """A function from texts to clips, each as samples and their rate."""
    if arguments.worker == "s2s":
        import s2s
        from s2s.store.model import open_model

        model, vocoder = s2s.load(arguments.voice, threads=arguments.threads), None
        if arguments.vocoder:
            from s2s.tasks.tts.vocoding import load_vocoder

            vocoder = load_vocoder(open_model(arguments.vocoder))
        return lambda texts: [
            (each.samples, each.sample_rate) for each in model.search(texts, vocoder=vocoder)
        ]
    from tts_corpus import load_piper, spoken

    workers = 1 if arguments.worker == "piper" else arguments.threads
    voice, pool = load_piper(arguments.threads // workers), ThreadPoolExecutor(workers)
    rate = voice.config.sample_rate
    return lambda texts: list(pool.map(lambda text: (spoken(voice, text), rate), texts))


def work(arguments) -> None:
    speak = speaker(arguments)
    for line in sys.stdin:
        texts = json.loads(line)
        started = time.perf_counter()
        clips = speak(texts)
        seconds = time.perf_counter() - started
        print(json.dumps([seconds, sum(len(x) / rate for x, rate in clips)]), flush=True)


class Worker:
    def __init__(self, system: str, arguments) -> None:
        python = sys.executable if system == "s2s" else arguments.piper
        self.process = subprocess.Popen(
            [python, *sys.argv, "--worker", system], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def time(self, texts: list[str]) -> tuple[float, float]:
        """The seconds that it took, and those of the speech."""
        self.process.stdin.write(json.dumps(texts).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--piper", required=True)
    parser.add_argument("--vocoder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", choices=SYSTEMS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments)

    texts, workers, starts = arguments.sentences.read_text().splitlines(), {}, {}
    for system in SYSTEMS:
        started = time.perf_counter()
        workers[system] = Worker(system, arguments)
        workers[system].time([SHORT])
        starts[system] = time.perf_counter() - started
        workers[system].time(texts[:4])
    whole, short = ({system: [] for system in SYSTEMS} for _ in range(2))
    for _ in range(arguments.rounds):
        for system, worker in workers.items():
            whole[system].append(worker.time(texts))
            short[system] += [worker.time([SHORT])[0] for _ in range(SHORT_REPEATS)]
    for system, worker in workers.items():
        worker.process.communicate()
        speeds = [speech / seconds for seconds, speech in whole[system]]
        print(
            f"{system:19} RTFx {median(speeds):6.1f} ({min(speeds):.1f}-{max(speeds):.1f}), "
            f"{whole[system][-1][1]:.0f} s of speech; one sentence "
            f"{1000 * median(short[system]):.0f} ms; start-up {starts[system]:.1f} s"
        )
    return None


if __name__ == "__main__":
    main()
