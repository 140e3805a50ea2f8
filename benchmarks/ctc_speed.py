"""The CTC beam search, side by side with flashlight-text's decoders on the same outputs.

    python benchmarks/ctc_outputs.py LJSpeech-1.1 outputs.npz
    python benchmarks/ctc_speed.py outputs.npz metadata.csv --work ctc-work

`metadata.csv` holds all 13,100 transcripts of LJ Speech. The language models are made from those
that are not decoded. Weights and beams are tuned on the even clips (the peer's weights are kept in
the work folder), and the odd clips are timed and scored. Times are the median CPU
seconds of rounds that take every setting in turn,
on one thread, from log-probabilities to text.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import time
from itertools import groupby, product
from pathlib import Path

import jiwer
import numpy as np
from flashlight.lib.text import decoder as fl
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

import s2s
from s2s.search.ctc import CtcSearch, WordSymbols, kaldi_entry, read_lm, tune
from s2s.store.lines import read_lines

BLANK = 0
# Hypotheses, tokens, threshold.
PEER_BEAMS = [*product((2, 3, 5, 10, 25), (2, 3, 10), (5, 10, 25)), (50, 10, 25), (100, 10, 25)]
OUR_BEAMS = [(2, 2, 5), (4, 4, 8), (8, 4, 10), (16, 8, 12), (32, 16, 14), (128, 32, 20)]


def normal(text):
    return " ".join(re.findall(r"[A-Z]+(?:'[A-Z]+)*", text.upper()))


def arpa(lines, order, folder):
    if not (folder / "arpa").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "train.txt").write_text("".join(f"{line}\n" for line in lines))
        (folder / "few.txt").write_text("A\n")
        few = folder / "few.txt"
        data = s2s.prepare(
            "lm", train=folder / "train.txt", valid=few, test=few, output=folder / "data"
        )
        model = s2s.train(
            data, model="ngram", settings={"model.order": order}, output=folder / "model"
        )
        s2s.convert(model, to="arpa", output=folder / "arpa")
    return folder / "arpa" / "model.arpa"


def wer(references, texts):
    return 100 * jiwer.wer(references, texts)


def run_peer(decoder, log_probs):
    return decoder.decode(log_probs.ctypes.data, *log_probs.shape)[0]


class LexiconPeer:
    """The word model, with a trie of its words and smearing. It may write <unk>."""

    start, steps = (1.5, 0.0, -10.0, 0.0), (0.5, 1.0, 8.0, 1.0)

    def __init__(self, path, labels):
        self.words = [word for word in read_lm(path).words if word not in ("<s>", "</s>")]
        self.lm, self.space = KenLM(str(path), Dictionary(self.words)), labels.index("|")
        self.trie, self.unknown = fl.Trie(len(labels), self.space), self.words.index("<unk>")
        for id_, word in enumerate(self.words):
            if id_ != self.unknown:
                score = self.lm.score(self.lm.start(False), id_)[1]
                self.trie.insert([labels.index(c) for c in word + "|"], id_, score)
        self.trie.smear(fl.SmearingMode.MAX)

    def decoder(self, beams, weights, log_add):
        options = fl.LexiconDecoderOptions(*beams, *weights, log_add, fl.CriterionType.CTC)
        own = fl.LexiconDecoder(
            options, self.trie, self.lm, self.space, BLANK, self.unknown, [], False
        )
        return lambda x: " ".join([self.words[i] for i in run_peer(own, x).words if i >= 0])


class FreePeer:
    """No lexicon, which needs a model of characters."""

    start, steps = (1.0, 0.0), (0.5, 1.0)

    def __init__(self, path, labels):
        self.lm, self.space = KenLM(str(path), Dictionary(labels)), labels.index("|")
        self.letters = [" " if c == "|" else c * (len(c) == 1) for c in labels]

    def decoder(self, beams, weights, log_add):
        options = fl.LexiconFreeDecoderOptions(*beams, *weights, log_add, fl.CriterionType.CTC)
        own = fl.LexiconFreeDecoder(options, self.lm, self.space, BLANK, [])
        return lambda x: "".join([self.letters[i] for i, _ in groupby(run_peer(own, x).tokens)])


def tune_peer(peer, outputs, references):
    """Each weight in turn, with ever smaller steps; then whether to sum alignments."""
    tried = {}

    def errors(point):
        if point not in tried:
            decode = peer.decoder((25, 10, 25), *point)
            tried[point] = wer(references, [decode(x) for x in outputs])
        return tried[point]

    best = (peer.start, False)
    for scale in (2, 1, 0.5, 0.25):
        while True:
            weights, log_add = before = best
            moves = product(enumerate(peer.steps), (-scale, scale))
            near = [
                (*weights[:i], weights[i] + step * by, *weights[i + 1 :]) for (i, step), by in moves
            ]
            best = min([best, (weights, not log_add), *((w, log_add) for w in near)], key=errors)
            if best == before:
                break
    return best


def check_lattices(search, outputs, references, work):
    search = search.with_options(lattice=True)
    started = time.process_time()
    results = [search.decode(x) for x in outputs]
    seconds = time.process_time() - started
    words = sum(len(text.split()) for text in references)
    errors = sum(
        r.lattice.oracle_errors(t.split()) for r, t in zip(results, references, strict=True)
    )
    best = wer(references, [result.text for result in results])
    print(
        f"\nlattices: {seconds:.3f} s, best path WER {best:.2f},"
        f" oracle WER {100 * errors / words:.2f},"
        f" median paths {statistics.median(r.lattice.count_paths() for r in results):,.0f}"
    )
    if not shutil.which("lattice-best-path"):
        return print("Kaldi's lattice-best-path is not on PATH")
    symbols = WordSymbols(search.words)
    entries = [kaldi_entry(f"u{i}", result.lattice, symbols) for i, result in enumerate(results)]
    (work / "lattices.ark").write_bytes(b"".join(entries))
    command = ["lattice-best-path", "ark:lattices.ark", "ark,t:-"]
    lines = subprocess.run(command, cwd=work, capture_output=True, text=True, check=True).stdout
    theirs = [list(map(int, line.split()[1:])) for line in lines.splitlines()]
    ours = [[symbols.id(word.text) for word in result.words] for result in results]
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    return print(f"Kaldi's lattice-best-path gives our text for {same} of {len(ours)}")


def main(options):
    saved, work = dict(np.load(options.outputs)), options.work
    labels = saved.pop("labels").tolist()
    texts = {
        line.split("|")[0]: normal(line.split("|")[2]) for line in read_lines(options.metadata)
    }
    others = [text for name, text in texts.items() if name not in saved]
    word_model = arpa(others, 4, work / "words")
    letter_model = arpa([" ".join(t.replace(" ", "|") + "|") for t in others], 6, work / "letters")
    names = sorted(saved)
    tuning, (outputs, references) = (
        ([saved[name] for name in half], [texts[name] for name in half])
        for half in (names[1::2], names[::2])
    )

    spellings = [b" " if c == "|" else c.encode() * (len(c) == 1) for c in labels]
    search = CtcSearch(spellings, BLANK, lm=read_lm(word_model))
    peers = {"lexicon": LexiconPeer(word_model, labels), "free": FreePeer(letter_model, labels)}
    if not (file := work / "weights.json").exists():
        file.write_text(
            json.dumps({name: tune_peer(peer, *tuning) for name, peer in peers.items()})
        )
    weights, best = json.loads(file.read_text()), tune(search, *tuning).best
    print(f"flashlight: {weights}\ns2s: {best}")
    tuned = search.with_options(lm_weight=best.lm_weight, word_bonus=best.word_bonus)

    def ours(search):
        return lambda x: search.decode(x).text

    decoders = {
        ("greedy", ()): ours(CtcSearch(spellings, BLANK)),
        ("s2s untuned", ()): ours(search),
    }
    for beams in OUR_BEAMS:
        settings = dict(zip(("beam", "token_beam", "beam_threshold"), beams, strict=True))
        decoders["s2s", beams] = ours(tuned.with_options(**settings))
    for (name, peer), beams in product(peers.items(), PEER_BEAMS):
        decoders[f"flashlight {name}", beams] = peer.decoder(beams, *weights[name])
    times, rates = {key: [] for key in decoders}, {}
    for _, (key, decode) in product(range(options.rounds), decoders.items()):
        if times[key] and times[key][0] > 0.3:  # Too slow to be chosen.
            continue
        started = time.process_time()
        found = [decode(x) for x in outputs]
        times[key].append(time.process_time() - started)
        rates[key] = wer(references, found)
    seconds = {key: statistics.median(own) for key, own in times.items()}

    print(f"\n{sum(map(len, outputs)):,} frames, {len(' '.join(references).split()):,} words")
    seen = {key: wer(tuning[1], list(map(decode, tuning[0]))) for key, decode in decoders.items()}
    print(f"{'':20}{'beam, tokens, threshold':>24}{'WER':>7}{'ms':>9}{'tuning WER':>12}")
    for key in decoders:
        print(
            f"{key[0]:20}{key[1]!s:>24}{rates[key]:7.2f}{1000 * seconds[key]:9.1f}{seen[key]:12.2f}"
        )

    def fastest_at_best(name, by):
        return min((k for k in decoders if k[0] == name), key=lambda k: (by[k], seconds[k]))

    own = fastest_at_best("s2s", seen)
    print(f"\ns2s {own[1]}, chosen on the tuning half: WER {rates[own]:.2f}")
    for name, (half, by) in product(peers, {"tuning": seen, "scored": rates}.items()):
        peer = fastest_at_best(f"flashlight {name}", by)
        print(
            f"{peer[0]} {peer[1]}, chosen on the {half} half: WER {rates[peer]:.2f},"
            f" {seconds[peer] / seconds[own]:.1f} times as long"
        )
    check_lattices(tuned, outputs, references, work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("outputs", type=Path)
    parser.add_argument("metadata", type=Path)
    parser.add_argument("--work", type=Path, default=Path("ctc-work"))
    parser.add_argument("--rounds", type=int, default=5)
    main(parser.parse_args())
