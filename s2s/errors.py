"""The one exception that s2s raises for a fault that its user can mend."""

import difflib
from collections.abc import Iterable


class S2SError(Exception):
    """Bad usage or bad input. The message names the file, the line and the remedy."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> S2SError:
    """The error for a misspelt name, offering the nearest valid one.

    >>> unknown_name("metric", "blue", ["bleu", "wer"])
    S2SError("unknown metric 'blue'; did you mean 'bleu'?")
    """
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return S2SError(f"unknown {what} {name!r}; {remedy}")
