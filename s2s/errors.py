"""The one exception that s2s raises for a fault that its user can mend."""

import difflib
from collections.abc import Iterable


class S2SError(Exception):
    """Bad usage or bad input. The message names the file, the line and the remedy."""


def describe(error: Exception) -> str:
    """Any exception, in a line or two."""
    if isinstance(error, S2SError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line} (--debug shows the traceback)"


def unknown_name(what: str, name: str, known: Iterable[str]) -> S2SError:
    """The error for a misspelt name, offering the nearest valid one.

    >>> unknown_name("metric", "blue", ["bleu", "wer"])
    S2SError("unknown metric 'blue'; did you mean 'bleu'?")
    """
    choices = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return S2SError(f"unknown {what} {name!r}; {remedy}")
