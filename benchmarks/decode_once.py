"""One side of decode_speed.py, in its own process: reads a job as JSON, and prints its results.

Each side is timed from text to text, with its model loaded and warm. `gpu/run.py` uses it too.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import sacrebleu

from s2s.text.tokenizer import Tokenizer

COMPUTE_TYPES = {"fp32": "float32", "fp16": "float16"}


def longest_output(sources):
    """s2s's own limit, so that an output that never ends costs a peer no more than it must."""
    return 2 * max(map(len, sources)) + 10


def ours(job, settings):
    import s2s

    model = s2s.load(job["model"], precision=job["precision"], device=job["device"])
    return lambda lines: model.decode(lines, prefix=job["prefix"] or None, **settings)


def peer(job, settings):
    import ctranslate2

    folder, tokenizer = Path(job["model"]), Tokenizer.load(job["model"])
    tokens = json.loads((folder / "shared_vocabulary.json").read_text())
    translator = ctranslate2.Translator(
        str(folder),
        device=job["device"],
        compute_type=COMPUTE_TYPES.get(job["precision"], job["precision"]),
        inter_threads=settings["workers"],
        intra_threads=settings["threads"],
    )

    def decode(lines):
        sources = tokenizer.encode_source([job["prefix"] + line for line in lines])
        results = translator.translate_batch(
            [[tokens[i] for i in source] for source in sources],
            beam_size=settings["beam"],
            max_batch_size=settings["batch_tokens"],
            batch_type="tokens",
            max_decoding_length=longest_output(sources),
        )
        return tokenizer.decode([[ids[token] for token in r.hypotheses[0]] for r in results])

    ids = {token: i for i, token in enumerate(tokens)}
    return decode


def measure(job, settings):
    return timed({"s2s": ours, "peer": peer}[job["side"]](job, settings), job)


def timed(decode, job):
    lines, outputs, seconds = job["lines"], [], []
    warm = lines[: job["warm_lines"]]
    for batch in [[line] for line in warm] if job["singly"] else [warm]:
        decode(batch)
    for batch in [[line] for line in lines] if job["singly"] else [lines] * job["passes"]:
        started = time.perf_counter()
        found = decode(batch)
        seconds.append(time.perf_counter() - started)
        outputs = outputs + found if job["singly"] else found
    tokens = sum(map(len, Tokenizer.load(job["model"]).encode_target(outputs)))
    taken = sum(seconds) if job["singly"] else statistics.median(seconds)
    return {
        "tokens_per_second": tokens / taken,
        "milliseconds": 1000 * statistics.median(seconds),
        "bleu": sacrebleu.corpus_bleu(outputs, [job["references"]]).score,
    }


if __name__ == "__main__":
    job = json.load(sys.stdin)
    print(json.dumps([measure(job, settings) for settings in job["settings"]]))
