"""How to search. A model may bring its own defaults, and the user's choices go over them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from s2s.errors import S2SError
from s2s.store.settings import Settings

MAX_BEAM = 1000
MAX_LENGTH = 1_000_000
_SAMPLING = ("temperature", "top_k", "top_p")


class SearchOptions(Settings):
    beam: int = Field(5, ge=1, le=MAX_BEAM)
    """How many hypotheses are kept for each input. 1 is greedy search."""
    length_penalty: float = Field(1.0, ge=-10, le=10)
    """A hypothesis scores its log-probability over its length to this power."""
    min_length: int = Field(1, ge=0, le=MAX_LENGTH)
    """The fewest tokens in an output, without the end token."""
    max_length: int | None = Field(None, ge=1, le=MAX_LENGTH)
    """The most tokens in an output, with the end token. By default it follows the source's."""
    no_repeat: int = Field(0, ge=0)
    """No run of this many tokens comes twice. 0 allows any."""
    repetition_penalty: float = Field(1.0, gt=0)
    """Above 1, it makes tokens that have come before less likely (Keskar et al. 2019)."""
    sample: bool = False
    """Draw each token at random instead of searching."""
    temperature: float = Field(1.0, gt=0)
    """Divides the logits that are sampled from."""
    top_k: int = Field(0, ge=0)
    """Sample among this many of the likeliest tokens. 0 is all of them."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample among the fewest tokens that hold this much probability."""
    seed: int = Field(1, ge=0)
    """With an input's number, it decides what is drawn."""
    n_best: int = Field(1, ge=1, le=MAX_BEAM)
    """How many outputs each input gets: the best ones, or that many draws."""
    prune: float | None = Field(None, ge=0)
    """A hypothesis is dropped once it is this many nats behind. None and 0 drop none."""

    @classmethod
    def choose(cls, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> Self:
        """The user's `choices` over the `defaults`, which give way where the two conflict.

        A choice of None is no choice. The result's beam is the one that the search uses.
        """
        given = {name: value for name, value in choices.items() if value is not None}
        own = cls.parse(given)
        if implied := [name for name in _SAMPLING if name in given]:
            if not given.setdefault("sample", True):
                raise S2SError(f"{flag(implied[0])} is for sampling, which is turned off")
        elif "beam" in given:
            given.setdefault("sample", False)
        if given.get("sample") and "beam" in given and own.beam > 1:
            cause = flag(implied[0] if implied else "sample")
            raise S2SError(f"{cause} samples, which uses no beam; for several draws give --n-best")
        chosen = cls.parse({**defaults, **given})
        settled: dict[str, Any] = {"beam": 1 if chosen.sample else max(chosen.beam, chosen.n_best)}
        if chosen.max_length and chosen.min_length > chosen.max_length and "min_length" in given:
            if "max_length" in given:
                raise S2SError("--min-length is more than --max-length")
            settled["max_length"] = None
        if chosen.n_best > 1 or settled["beam"] == 1 or not chosen.prune:
            settled["prune"] = None
        return chosen.model_copy(update=settled)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
