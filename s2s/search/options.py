"""How to search. A model may bring its own defaults, and the user's choices go over them."""

from pydantic import Field

from s2s.store.settings import Settings


class SearchOptions(Settings):
    beam: int = Field(5, ge=1, le=1000)
    """How many hypotheses are kept for each input. 1 is greedy search."""
    length_penalty: float = 1.0
    """A hypothesis scores its log-probability over its length to this power."""
    min_length: int = Field(1, ge=0)
    """The fewest tokens in an output, without the end token."""
    max_length: int | None = Field(None, ge=1)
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
