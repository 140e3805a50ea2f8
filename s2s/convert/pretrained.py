"""A Hugging Face model as an s2s model. This imports neither torch nor transformers."""

import logging
from typing import Any

from s2s.convert.bart import Bart, BartClassifier
from s2s.convert.bert import Albert, Bert, DistilBert, Electra, Roberta, XlmRoberta
from s2s.convert.checkpoint import Checkpoint
from s2s.convert.encoder import EncoderFamily
from s2s.convert.family import Family
from s2s.convert.generation import Generation
from s2s.convert.gpt2 import GPT2
from s2s.convert.marian import Marian
from s2s.convert.sources import Document, Source
from s2s.convert.speech import SpeechFamily
from s2s.convert.t5 import T5
from s2s.convert.tokenizer import import_tokenizer
from s2s.convert.wav2vec2 import Hubert, Wav2Vec2
from s2s.convert.whisper import Whisper
from s2s.corpora.languages import language_named
from s2s.errors import S2SError
from s2s.search.options import SearchOptions
from s2s.store.manifest import hash_file, hash_value, write_json
from s2s.store.model import CONFIG, PRETRAINED, WEIGHTS, write_tensors
from s2s.store.publish import Draft

log = logging.getLogger(__name__)

FAMILIES: dict[str, type[Family]] = {
    "t5": T5,
    "bart": Bart,
    "marian": Marian,
    "gpt2": GPT2,
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": XlmRoberta,
    "distilbert": DistilBert,
    "albert": Albert,
    "electra": Electra,
    "wav2vec2": Wav2Vec2,
    "hubert": Hubert,
    "whisper": Whisper,
}
"""By the model_type in config.json."""

_IMPORTED_LM = {"window": 0, "imported": True}


class Pretrained:
    """A model that has been read and checked. Its weights are fetched last."""

    def __init__(self, source: Source) -> None:
        self._source = source
        config = source.document("config.json")
        self._type = config.get("model_type", "")
        if self._type not in FAMILIES:
            what = f"is a {self._type} model" if self._type else "names no model_type"
            raise S2SError(f"{source.name}: {what}; s2s imports {', '.join(FAMILIES)}")
        classifies = config.get("architectures", list[str]()) == [*BartClassifier.architectures]
        self._family = (BartClassifier if classifies else FAMILIES[self._type])(config)
        settings = source.document("tokenizer_config.json")
        self.input = self._family.input
        if isinstance(self._family, SpeechFamily | EncoderFamily):
            self.task = self._family.task
            self._tokenizer, self._of_task = self._family.read_task(source, settings)
        else:
            self._read_text_task(settings)
        log.info("importing %s", source.name)
        self._checkpoint = Checkpoint(source, self._family.prefix)
        self.hashes = {name: hash_file(path) for name, path in sorted(source.used.items())}
        """Of every file that the result depends on."""

    def write(self, draft: Draft) -> None:
        family, source = self._family, self._source
        weights = family.weights(self._checkpoint)
        write_tensors(draft.folder / WEIGHTS, weights)
        self._tokenizer.save(draft.folder)
        config = {
            "family": family.network,
            "model": family.model,
            "tokenizer": self._tokenizer.digest,
        }
        write_json(draft.folder / CONFIG, config | self._of_task)
        stored = [digest for name, digest in self.hashes.items() if name.endswith(".safetensors")]
        draft.details |= {
            "origin": f"{PRETRAINED} {self._type} {hash_value(stored)[:12]}",
            "parameters": sum(tensor.size for tensor in weights.values()),
            "source": {
                "name": source.name,
                "revision": source.revision,
                "licence": source.licence(),
            },
        }

    def _read_text_task(self, settings: Document) -> None:
        generation = Generation(self._source, self._family)
        search = generation.search()
        SearchOptions.parse(search, f"{self._source.name}: its generation setting ")
        self._tokenizer = import_tokenizer(self._source, settings, self._family, generation)
        self.task = "lm" if generation.continues else "translate"
        own = _IMPORTED_LM if generation.continues else self._translation(settings)
        self._of_task = {"search": search, **own}

    def _translation(self, settings: Document) -> dict[str, Any]:
        pairs, family = self._language_pairs(settings), self._family
        return {"pairs": pairs, "lengths": family.lengths(), "splits": family.splits}

    def _language_pairs(self, settings: Document) -> list[list[str]]:
        """Marian names groups too, such as ROMANCE and gem, which say nothing that we can check."""
        named = (settings.get(f"{side}_lang", "") for side in ("source", "target"))
        source, target = (language_named(code) or "" for code in named)
        pairs = self._family.prompts() or [
            (source, t) for t in self._tokenizer.languages or [target]
        ]
        return [list(pair) for pair in pairs]
