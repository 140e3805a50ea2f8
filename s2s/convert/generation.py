"""A pretrained model's generation settings, as our search's options and special ids."""

from typing import Any

from s2s.convert.family import Family
from s2s.convert.sources import Document, Source

_LIBRARY_MAX_LENGTH = 20
"""transformers' default, which old releases wrote into every config. It cuts most outputs short."""

# What changes an output but has no counterpart in our search, with the value that turns it off.
_UNSUPPORTED: dict[str, Any] = {
    "begin_suppress_tokens": [],
    "constraints": [],
    "diversity_penalty": 0,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "watermarking_config": None,
}
_UNSUPPORTED_SAMPLING: dict[str, Any] = {
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "min_p": 0,
    "num_beams": 1,
    "top_h": None,
    "typical_p": 1,
}


class Generation:
    def __init__(self, source: Source, family: Family) -> None:
        self._family = family
        self.settings = settings = source.document("generation_config.json", "config.json")
        self.continues = not family.model["encoder_layers"]
        settings.require(**{k: v for k, v in _UNSUPPORTED.items() if k not in family.own_settings})
        self.eos_id = self._id("eos_token_id")
        settings.require(forced_eos_token_id=self.eos_id)
        self.bos_id = self._id("bos_token_id" if self.continues else "decoder_start_token_id")
        if self.continues:
            settings.require(forced_bos_token_id=None, min_length=0)
        forced = settings.values.get("forced_bos_token_id") is not None
        self.opening = [self._id("forced_bos_token_id")] if forced else []
        self.banned = sorted(set(self.ids("bad_words_ids", "suppress_tokens")) - {self.eos_id})

    def search(self) -> dict[str, Any]:
        """The fields of `SearchOptions`. Unlike ours, transformers' search is greedy by default."""
        settings = self.settings
        # Its lengths count the start token and the opening, and ours do not.
        opening = len(self.opening)
        before = opening + (not self.continues)
        least = settings.get("min_new_tokens", 0) - opening, settings.get("min_length", 0) - before
        options = {
            "beam": settings.size("num_beams", 1),
            "length_penalty": settings.get("length_penalty", 1.0),
            "min_length": max(*least, 0),
            "no_repeat": settings.get("no_repeat_ngram_size", 0),
            "repetition_penalty": settings.get("repetition_penalty", 1.0),
        }
        most = settings.get("max_length", _LIBRARY_MAX_LENGTH)
        if new := settings.get("max_new_tokens", 0):
            options["max_length"] = new - opening
        elif most != _LIBRARY_MAX_LENGTH and not self._family.splits:
            options["max_length"] = most - before
        if settings.get("do_sample", False):
            settings.require(**_UNSUPPORTED_SAMPLING)
            options |= {
                "sample": True,
                "temperature": settings.get("temperature", 1.0),
                "top_k": settings.get("top_k", 50),
                "top_p": settings.get("top_p", 1.0),
            }
        return options

    def ids(self, *keys: str) -> list[int]:
        """Those that these settings list."""
        found = {key: self.settings.get(key, list[Any]()) for key in keys}
        return [self._checked(self.settings, key, word) for key in keys for word in found[key]]

    def _id(self, key: str) -> int:
        for document in (self.settings, self._family.config):
            if (value := document.values.get(key)) is not None:
                return self._checked(document, key, value)
        return self._checked(self._family.config, key, self._family.defaults[key])

    def _checked(self, document: Document, key: str, value: Any) -> int:
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if type(value) is not int or not 0 <= value < self._family.vocab_size:
            raise document.refusal(key, f"s2s needs single ids below {self._family.vocab_size}")
        return value
