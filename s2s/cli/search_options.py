"""The options that say how to search, which `decode`, `tune` and `bench decode` share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from s2s.cli.options import Many
from s2s.cli.pipe import artifact_path

_count = partial(click.option, type=int, metavar="N")
_number = partial(click.option, type=float, metavar="X")
_flag = partial(click.option, is_flag=True, default=None)
_some = partial(click.option, cls=Many, callback=lambda _context, _option, values: values or None)

_beam = _count("--beam", help="1 is greedy search.  [default: the model's, or 5 for text]")

_BUNDLED = [
    _some(
        "--lm",
        cls=click.Option,
        multiple=True,
        metavar="ARPA|MODEL",
        help="For speech: an n-gram or a neural model. Give it twice for one of each.",
    ),
    _number("--lm-weight", help="Multiplies its log-probabilities."),
    _number("--word-bonus", help="Added to the score for each word."),
    _number("--unknown-penalty", help="Taken for each word that the n-gram model lacks."),
    _number("--rescore-share", help="With both, the neural one's share of the weight."),
    _number("--attention-weight", help="The share of a model's attention decoder; 0 is off."),
    click.option("--lexicon", metavar="FILE", help="Write only these words."),
    _some("--hotwords", metavar="FILE|WORD...", help="Favour these words or phrases."),
    _number("--hotword-weight", help="Added to the score for each of those."),
    _number("--beam-threshold", help="For speech, drop what is this many nats behind."),
    _count("--token-beam", help="For speech, the most tokens tried in a frame."),
    _number("--window", help="Seconds of long audio that the network hears at once."),
    _flag("--no-lm", help="Leave out the language model that a model's folder holds."),
    _flag("--no-bundle", help="Leave out its lexicon, hotwords and settings too."),
]

_OPTIONS = [
    _beam,
    _number("--length-penalty", help="Higher favours longer outputs.  [default: 1]"),
    _count("--min-length", help="Tokens in an output.  [default: 1]"),
    _count("--max-length", help="Tokens in an output.  [default: follows the input]"),
    _count("--no-repeat", help="No run of this many tokens comes twice."),
    _number("--repetition-penalty", help="Above 1, it discourages tokens that came before."),
    _number("--prune", help="Drop hypotheses this many nats behind; 0 drops none."),
    click.option(
        "--shortlist/--no-shortlist",
        default=None,
        help="Write only tokens that training targets held.",
    ),
    click.option("--sample/--no-sample", default=None, help="Draw tokens at random."),
    _number("--temperature", help="Sample at this temperature.  [default: 1]"),
    _count("--top-k", help="Sample among this many tokens."),
    _number("--top-p", help="Sample among the tokens that hold this much probability."),
    _count("--seed", help="Decides what is sampled.  [default: 1]"),
    _count("--n-best", help="Give this many outputs, or draws, with their scores."),
    click.option("--prefix", metavar="TEXT", help="Put before each input, as T5 needs."),
    click.option("--force-prefix", metavar="TEXT", help="Begin each output with this."),
    _flag("--whole", help="Never take a long line in parts."),
    click.option("--glossary", metavar="FILE", help="A table of terms and what they must become."),
    _some(
        "--keep",
        metavar="KIND|REGEX...",
        help="Copy these spans unchanged: placeholders, urls, emails, tags, all, or a pattern.",
    ),
    _flag("--confidence", help="Give each token's probability, or each spoken word's."),
    _flag("--alignments", help="Give i-j links between input and output words."),
    click.option("--channel", metavar="N|each", help="Of audio, from 0.  [default: their mean]"),
    _flag("--times", help="Give the times of words or phrases."),
    *_BUNDLED,
    _number("--lattice-beam", help="Keep a lattice's paths within this many nats of the best."),
    click.option("--graph", metavar="FST", help="Search this Kaldi-style graph for CTC."),
    click.option("--words", metavar="FILE", help="The graph's table of word symbols."),
    _count("--max-active", help="The most states of the graph that are kept at a frame."),
    _number("--acoustic-scale", help="Multiplies the network's scores in the graph."),
    click.option("--language", metavar="CODE", help="What Whisper hears.  [default: it detects]"),
    _flag("--translate", help="Have Whisper write English."),
    click.option("--prompt", metavar="TEXT", help="What Whisper takes to have come before."),
    click.option(
        "--thin-padding/--no-thin-padding",
        default=None,
        help="Have Whisper encode only a sample of the silence that fills a clip out to 30 s.",
    ),
    _some("--detect", metavar="LABEL...", help="Find each time that a classifier hears these."),
    _number("--threshold", help="The least confidence of such a time."),
    _flag("--split-words", help="A tagger's input is already split at spaces; print its tags."),
    click.option(
        "--pairs/--no-pairs",
        default=None,
        help="Each line to classify is two texts, with a tab between them.",
    ),
    click.option("--speaker", metavar="NAME", help="Of a voice.  [default: its main one]"),
    _number("--rate", help="A voice's pace, from 0.25 to 4.  [default: 1]"),
    click.option("--style", metavar="AUDIO", help="Have a voice take this clip's manner."),
    click.option("--vocoder", metavar="MODEL", help="For a voice.  [default: Griffin-Lim]"),
]


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` the keywords of `Model.search`. One that the user left out is None."""
    return _with(_OPTIONS, command)


def bundled_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those that `tune` keeps in a model's folder."""
    return _with([_beam, *_BUNDLED], command)


def _with(options: list[Any], command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(options):
        command = option(command)
    return command


def one_from_stdin(options: dict[str, Any], *paths: str | None) -> None:
    single = [options.get(name) for name in ("glossary", "lexicon", "words", "style", "vocoder")]
    several = [it for name in ("ensemble", "lm", "hotwords") for it in options.get(name) or ()]
    if [*paths, *single, *several].count("-") > 1:
        raise click.UsageError("only one input can come from stdin")


def with_piped_models(options: dict[str, Any]) -> dict[str, Any]:
    named = [name for name in ("ensemble", "lm") if options.get(name)]
    vocoder = {name: artifact_path(options[name]) for name in ["vocoder"] if options.get(name)}
    return options | vocoder | {name: list(map(artifact_path, options[name])) for name in named}
