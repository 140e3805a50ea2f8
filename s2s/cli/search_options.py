"""The options that say how to search, which `decode` and `bench decode` share."""

from collections.abc import Callable
from functools import partial

import click

from s2s.cli.options import Many

_count = partial(click.option, type=int, metavar="N")
_number = partial(click.option, type=float, metavar="X")
_flag = partial(click.option, is_flag=True, default=None)

_OPTIONS = [
    _count("--beam", help="1 is greedy search.  [default: the model's, or 5]"),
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
    click.option(
        "--keep",
        cls=Many,
        metavar="KIND|REGEX...",
        callback=lambda _context, _option, values: values or None,
        help="Copy these spans unchanged: placeholders, urls, emails, tags, all, or a pattern.",
    ),
    _flag("--confidence", help="Give each token's probability."),
    _flag("--alignments", help="Give i-j links between input and output words."),
]


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives `command` the keywords of `Model.search`. One that the user left out is None."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
