"""The options of synthesis."""

from typing import Any, ClassVar

from pydantic import Field

from s2s.store.settings import Settings


class SpeechOptions(Settings):
    for_scoring: ClassVar[tuple[str, ...]] = ()

    speaker: str | None = None
    """One of the voice's. By default it is each row's own, or else the voice's main one."""
    rate: float = Field(1.0, ge=0.25, le=4)
    """How fast to speak, as a multiple of the speaker's own pace."""
    style: Any = None
    """A clip whose manner to take, as a path or a file's bytes, if the voice has style tokens."""
    vocoder: Any = None
    """A trained `Vocoder`, or the model that holds it. By default it is Griffin-Lim."""
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Fixes whatever the voice and the vocoder draw. Every line gets the same draws."""
