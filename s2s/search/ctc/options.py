"""How to search CTC outputs. Scores are in nats."""

from pydantic import Field

from s2s.store.settings import Settings

DEFAULT_BEAM = 32
MAX_BEAM = 10_000
MAX_N_BEST = 1000
MAX_WEIGHT = 1000.0


class LatticeOptions(Settings):
    n_best: int = Field(default=1, ge=1, le=MAX_N_BEST)
    """How many different texts to give, at most."""
    lattice: bool = False
    """Give a word lattice too."""
    lattice_beam: float = Field(default=8.0, gt=0)
    """A lattice keeps the arcs of paths that are within this much of the best."""

    @property
    def alternatives(self) -> bool:
        return self.lattice or self.n_best > 1


class CtcOptions(LatticeOptions):
    beam: int | None = Field(default=None, ge=1, le=MAX_BEAM)
    """The most hypotheses kept after a frame. By default the search is greedy, unless a language
    model, a lexicon, hotwords, n-best or a lattice needs a beam, which is then 32."""
    beam_threshold: float = Field(default=14.0, gt=0)
    """A hypothesis, or a token in a frame, is dropped once it is this far behind the best."""
    token_beam: int = Field(default=16, ge=1, le=1000)
    """The most tokens tried in a frame, beside the blank."""
    lm_weight: float = Field(default=0.5, ge=0, le=MAX_WEIGHT)
    """Multiplies the language model's natural log-probability."""
    word_bonus: float = Field(default=0.5, ge=-MAX_WEIGHT, le=MAX_WEIGHT)
    """Added for each word, when there is a language model."""
    unknown_penalty: float = Field(default=0.0, ge=-MAX_WEIGHT, le=MAX_WEIGHT)
    """Taken from the log-probability of a word that the language model lacks."""
    hotword_weight: float = Field(default=6.0, ge=-MAX_WEIGHT, le=MAX_WEIGHT)
    """Added for each hotword that has no weight of its own."""


class GraphOptions(LatticeOptions):
    beam_threshold: float = Field(default=16.0, gt=0)
    """Kaldi's beam: a path is dropped once it is this far behind the best."""
    max_active: int = Field(default=7000, ge=2, le=2**31 - 1)
    """The most states kept after a frame. It does not bound a search for n-best or a lattice."""
    acoustic_scale: float = Field(default=1.0, gt=0, le=MAX_WEIGHT)
    """Multiplies the acoustic log-probabilities, against the graph's weights."""
