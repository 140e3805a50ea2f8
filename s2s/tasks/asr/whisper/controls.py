"""The tokens that tell Whisper what to do, and the options that choose among them."""

from typing import Literal

from pydantic import field_validator

from s2s.corpora.languages import normalize
from s2s.errors import S2SError, unknown_name
from s2s.search.options import SearchOptions
from s2s.store.settings import Settings
from s2s.tasks.asr.options import AudioOptions
from s2s.text.tokenizer import base_language

DETECT = "auto"
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl"}


class WhisperOptions(AudioOptions, SearchOptions):
    language: str = ""
    """The one that is spoken. By default, or as "auto", it is detected for each recording."""
    translate: bool = False
    """Write English, whatever is spoken."""
    prompt: str = ""
    """Text that is taken to come before each window, whose names and style the model follows."""
    thin_padding: bool = False
    """Encode only a sample of the padding that fills a short clip out to 30 s."""

    @field_validator("prompt")
    @classmethod
    def _is_text(cls, prompt: str) -> str:
        return prompt.encode().decode().strip()  # A lone surrogate has no UTF-8.


class Controls(Settings):
    """Ids run: text, the end token, the other controls, `no_timestamps`, and the timestamps."""

    transcription: int
    translation: int
    previous: int
    """It comes before a prompt."""
    no_speech: int
    no_timestamps: int
    languages: dict[str, int]
    """By their codes. A model of English alone has none."""
    never_first: list[int]
    """No output begins with one of these."""
    latest_start: int
    """The first timestamp is no later than this many encoded frames."""
    timestamps: Literal["always", "needed", "never"]
    """They are needed for subtitles and to find skipped speech. Fine-tuning unlearns them."""
    alignment_heads: list[tuple[int, int]]
    """The layer and the head of each cross-attention that follows the speech."""
    median_width: int
    """Their weights are smoothed over this many frames."""
    language: str
    translate: bool
    """These two are the model's defaults for those options."""

    def code(self, language: str) -> str:
        """The model's own for a language's name, or "" if it is to be detected."""
        if language in ("", DETECT):
            return "" if self.languages else "en"
        code = base_language(normalize(language))
        code = _OWN_CODES.get(code, code)
        if not self.languages and code != "en":
            raise S2SError(f"the model knows English only, not {language}")
        if self.languages and code not in self.languages:
            raise unknown_name("language", language, self.languages)
        return code

    def opening(self, language: str, translate: bool, timed: bool) -> list[int]:
        """What follows the start token, before any text."""
        task = self.translation if translate else self.transcription
        asked = [self.languages[language], task] if self.languages else []
        return asked if timed else [*asked, self.no_timestamps]
