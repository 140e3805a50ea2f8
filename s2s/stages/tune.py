"""tune: a speech model and a language model to one folder, with the weights that suit the pair."""

import logging
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from s2s.errors import S2SError
from s2s.metrics.normalizers import NORMALIZERS, usual_normalizer
from s2s.metrics.table import corpus_score
from s2s.search import ctc
from s2s.search.options import flag
from s2s.stages.average import Derived
from s2s.stages.decode_inputs import open_dataset
from s2s.stages.load import SWITCHES, Model, load
from s2s.stages.search_files import bundled, with_files
from s2s.stages.tune_outputs import read_outputs, saved_outputs
from s2s.store.artifact import Artifact, PathLike
from s2s.store.bundle import SETTINGS, bundle_files, copy_files, write_bundle
from s2s.store.publish import Draft, publish
from s2s.tasks.asr import rescoring
from s2s.tasks.asr.ctc_options import FOR_LM, WEIGHTS, RecognitionOptions
from s2s.tasks.asr.passes import in_parallel
from s2s.tasks.asr.recognizer import CtcRecognizer

log = logging.getLogger(__name__)

REVISION = 1
DEFAULT_ROWS = 1000
_BEAMS = ("beam", "beam_threshold", "token_beam")
BUNDLED = (*FOR_LM, *_BEAMS, "attention_weight", "hotword_weight", "window")
"""The options that a folder keeps, beside its language models and these lists."""
LISTS = ("lexicon", "hotwords")

# The grids for rescoring, which costs nothing once each text has been scored.
_WEIGHTS = (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.5, 2.0)
_BONUSES = (-2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 6.0)
_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


def tune(
    model: PathLike,
    *,
    data: PathLike | None = None,
    split: str | None = None,
    rows: int | None = None,
    precision: str = "auto",
    encoding: str = "utf-8",
    device: str = "auto",
    threads: int | None = None,
    output: PathLike | None = None,
    **choices: Any,
) -> Artifact:
    """A copy of the model that decodes with `lm`, `lexicon`, `hotwords` and the other `choices`.

    `lm_weight` and `word_bonus` are tuned on up to `rows` of a `split` (valid), unless given.

    >>> tuned = tune("my-model", lm="4gram.arpa", hotwords=["kubernetes"], output="with-lm")
    """
    choices = {name: value for name, value in choices.items() if value is not None}
    loaded = load(model, device=device, precision=precision, threads=threads)
    if loaded.task.Options is not RecognitionOptions:
        raise S2SError(f"{model}: only a CTC model for speech takes a language model")
    if others := choices.keys() - {*BUNDLED, *LISTS, "lm", *SWITCHES}:
        raise S2SError(f"{flag(min(others))} is for one decode, and a model does not keep it")
    given = [name for name in WEIGHTS if name in choices]
    if len(given) == 1:
        raise S2SError("give both --lm-weight and --word-bonus, or neither to have them tuned")
    defaults, own = bundled(loaded.artifact, choices), with_files(choices, encoding)
    settled = defaults | own
    asked = [name for name, it in (("data", data), ("split", split), ("rows", rows)) if it]
    tuning = bool(settled.get("lm")) and not given and ("lm" in choices or asked or not choices)
    if asked and not tuning:
        cause = "the weights are given" if given else "there is no --lm"
        raise S2SError(f"--{asked[0]} is for tuning, and {cause}")
    if not (settled or choices):
        raise S2SError("there is nothing to tune or bundle; give --lm, --lexicon or --hotwords")
    decoder: Any = loaded.task.decoder(defaults, own)
    options, inputs = decoder.options, {"model": loaded.artifact}
    identity = options.model_dump(mode="json", include=set(settled))
    if tuning:
        split, rows = split or "valid", rows or DEFAULT_ROWS
        inputs = {"tuning data": open_dataset(loaded, data)} | inputs
        identity |= {"split": split, "rows": rows, "precision": loaded.hardware.precision}

    def write(draft: Draft) -> None:
        kept = options.model_dump(mode="json", include=settled.keys() & set(BUNDLED))
        draft.details |= {k: v for k, v in loaded.artifact.manifest.details.items() if k != "tuned"}
        if tuning and split and rows:
            saved = saved_outputs(loaded, options.window, inputs["tuning data"], split, rows)
            found, draft.details["tuned"] = _tuned(loaded, decoder.recognizer, saved, choices)
            kept |= found
        lists = {name: content.value for name in LISTS if (content := getattr(options, name))}
        copy_files(loaded.artifact, draft.folder, without=bundle_files(loaded.artifact))
        if settled:
            write_bundle(draft.folder, [lm.value for lm in options.lm], {SETTINGS: kept} | lists)

    recipe = Derived("tune", REVISION, "model", loaded.task.name, identity, inputs)
    return publish(recipe, output, write)


def _tuned(
    model: Model, recognizer: CtcRecognizer, saved: Artifact, choices: dict[str, Any]
) -> tuple[dict[str, float], dict[str, Any]]:
    """The best settings, and how they fared."""
    outputs, references, greedy = read_outputs(saved)
    options, search, task = recognizer.options, recognizer.search, model.task.name
    found: dict[str, float] = {}
    with model.computing():
        if options.ngram:
            plain, normalize = search.with_options(n_best=1), NORMALIZERS[usual_normalizer(task)]
            best, trials = ctc.tune(plain, outputs, references, torch.get_num_threads(), normalize)
            _show(trials)
            found, wer = {"lm_weight": best.lm_weight, "word_bonus": best.word_bonus}, best.wer
        if options.neural:
            lists = list(in_parallel(search.with_options(**found).decode, outputs))
            grid = [{"lm_weight": w, "word_bonus": b} for w, b in product(_WEIGHTS, _BONUSES)]
            if options.ngram:
                shares = [options.rescore_share] if "rescore_share" in choices else _SHARES
                grid = [found | {"rescore_share": share} for share in shares]
            wers = _rescored_wers(recognizer, lists, grid, references, task)
            found, wer = _steadiest(grid, wers), min(wers)
    before = corpus_score("wer", greedy, references, task=task)
    settings = " ".join(f"{flag(name)} {value:g}" for name, value in found.items())
    log.info("WER %.2f with %s, and %.2f greedy, on %d rows", wer, settings, before, len(outputs))
    if wer > before:
        log.warning("greedy search does better; is the language model's text like the audio's?")
    return found, found | {"wer": wer, "greedy_wer": before, "rows": len(outputs)}


def _rescored_wers(
    recognizer: CtcRecognizer,
    firsts: Sequence[ctc.Result],
    grid: Sequence[dict[str, float]],
    references: Sequence[str],
    task: str,
) -> list[float]:
    lists, wers = [first.n_best or [first] for first in firsts], []
    scored = list(in_parallel(lambda it: rescoring.text_log_probs(recognizer.neural, it), lists))
    for point in grid:
        options, texts = recognizer.options.model_copy(update=point), []
        for results, log_probs in zip(lists, scored, strict=True):
            gains = rescoring.neural_gains(options, results, log_probs)
            texts.append(results[int(np.argmax(gains + [it.score for it in results]))].text)
        wers.append(corpus_score("wer", texts, references, task=task))
    if "rescore_share" in grid[0]:
        pairs = (f"{it['rescore_share']:g}: {wer:.2f}" for it, wer in zip(grid, wers, strict=True))
        log.info("WER by --rescore-share: %s", ", ".join(pairs))
    else:
        _show([ctc.Trial(**point, wer=wer) for point, wer in zip(grid, wers, strict=True)])
    return wers


def _steadiest(grid: Sequence[dict[str, float]], wers: Sequence[float]) -> dict[str, float]:
    """Of the points that tie for the best, the one nearest their middle."""
    best = [point for point, wer in zip(grid, wers, strict=True) if wer == min(wers)]
    places = np.array([list(point.values()) for point in best])
    return best[int(np.square((places - places.mean(0)) / (places.std(0) + 1e-9)).sum(1).argmin())]


def _show(trials: Sequence[ctc.Trial]) -> None:
    wers = {(trial.lm_weight, trial.word_bonus): f"{trial.wer:.2f}" for trial in trials}
    weights, bonuses = (sorted(set(side)) for side in zip(*wers, strict=True))
    table = [["", *(f"{bonus:.3g}" for bonus in bonuses)]]
    table += [[f"{w:.3g}", *(wers.get((w, bonus), ".") for bonus in bonuses)] for w in weights]
    lines = ("".join(f"{cell:>7}" for cell in row) for row in table)
    log.info("WER by --lm-weight (down) and --word-bonus (across):\n%s", "\n".join(lines))
