"""The options of a CTC recogniser, and which of them go together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, InstanceOf, PlainSerializer

from s2s.errors import S2SError
from s2s.search.ctc.options import CtcOptions, GraphOptions
from s2s.search.ngram import is_ngram
from s2s.search.options import flag
from s2s.store.artifact import Artifact
from s2s.tasks.asr.options import AudioOptions

WEIGHTS = ("lm_weight", "word_bonus")
FOR_LM = (*WEIGHTS, "unknown_penalty", "rescore_share")

_NEEDS = dict.fromkeys(FOR_LM, "lm") | {"hotword_weight": "hotwords", "graph": "words"}
_NEEDS |= dict.fromkeys(("words", "max_active", "acoustic_scale"), "graph")
_NOT_WITH_GRAPH = ("lm", "lexicon", "hotwords", "attention_weight", "token_beam")


@dataclass(frozen=True)
class Content:
    """What an option's file holds. Its hash stands for it, in comparisons and identities."""

    value: Any = field(compare=False, repr=False)
    digest: str


Hashed = Annotated[InstanceOf[Content], PlainSerializer(lambda content: content.digest)]


class RecognitionOptions(AudioOptions, CtcOptions, GraphOptions):
    for_scoring: ClassVar = (*AudioOptions.for_scoring, "window")

    window: float | None = Field(None, ge=1, le=300)
    """Longer audio is heard in windows of this many seconds. By default they suit the model."""
    lm: tuple[Hashed, ...] = ()
    """Artifacts: an n-gram model for the search, a neural one to rescore its n-best, or both."""
    rescore_share: float = Field(0.5, ge=0, le=1)
    """With both, the share of `lm_weight` that goes to the neural one."""
    attention_weight: float = Field(0.5, ge=0, le=1)
    """The share of the acoustic score that the network's attention decoder has, if there is one."""
    lexicon: Hashed | None = None
    """The only words that may be written."""
    hotwords: Hashed | None = None
    """Words and phrases to favour."""
    graph: Hashed | None = None
    """The path of a Kaldi-style decoding graph, which takes the place of all those."""
    words: Hashed | None = None
    """The path of its table of word symbols."""

    @property
    def ngram(self) -> Artifact | None:
        return next((lm.value for lm in self.lm if is_ngram(lm.value)), None)

    @property
    def neural(self) -> Artifact | None:
        return next((lm.value for lm in self.lm if not is_ngram(lm.value)), None)

    @classmethod
    def choose(
        cls, defaults: Mapping[str, Any], choices: Mapping[str, Any], streams: bool, spells: bool
    ) -> Self:
        """Refuses choices that would do nothing. The last two say what the network can do."""
        chosen = cls.parse({**defaults, **choices})
        for name in choices:
            if name in _NEEDS and not getattr(chosen, _NEEDS[name]):
                raise S2SError(f"{flag(name)} needs {flag(_NEEDS[name])}")
            if chosen.graph and name in _NOT_WITH_GRAPH:
                raise S2SError(f"{flag(name)} does not go with --graph, which is the whole search")
        both = bool(chosen.ngram and chosen.neural)
        spelling = spells and not chosen.graph and chosen.beam != 1
        weight = chosen.attention_weight if spelling else 0.0
        beamed = chosen.lm or chosen.lexicon or chosen.hotwords or chosen.alternatives or weight
        beamed = beamed or chosen.beam not in (None, 1)
        causes = {
            "lm": len(chosen.lm) > 1 + both and "takes one n-gram model, one neural one, or both",
            "rescore_share": not both and "needs an n-gram --lm and a neural --lm",
            "unknown_penalty": (not chosen.ngram and "needs an n-gram --lm")
            or (chosen.lexicon and "does nothing with a lexicon, which allows no other words"),
            "lattice_beam": not chosen.lattice and "needs --lattices",
            "window": streams and "does not apply to a model that streams",
            "attention_weight": chosen.attention_weight > weight
            and "needs a model with an attention decoder, and a beam above 1",
            "beam": (chosen.graph and "does not go with --graph, whose beam is --beam-threshold")
            or (chosen.neural and chosen.beam == 1 and "1 leaves a neural --lm nothing to rescore"),
            "beam_threshold": not (beamed or chosen.graph) and "needs a beam above 1",
            "token_beam": not beamed and "needs a beam above 1",
        }
        for name, cause in causes.items():
            if cause and (name in choices or (name == "beam" and chosen.beam)):
                raise S2SError(f"{flag(name)} {cause}")
        settled = {"attention_weight": weight}
        if chosen.graph and "beam_threshold" not in choices:
            settled["beam_threshold"] = GraphOptions.model_fields["beam_threshold"].default
        return chosen.model_copy(update=settled)
