"""The options of every task whose input is audio."""

from typing import ClassVar, Final, Literal

import pyarrow as pa
from pydantic import NonNegativeInt

from s2s.store.settings import Settings

EACH: Final = "each"


class AudioOptions(Settings):
    """A task's own are a subclass, which may have `SearchOptions` as a base too."""

    for_scoring: ClassVar[tuple[str, ...]] = ("channel", "times", "confidence")
    """The options that mean something when a given text is aligned, and none is searched for."""

    channel: NonNegativeInt | Literal["each"] | None = None
    """One channel, counted from 0, or each one apart. By default they are mixed."""
    times: bool = False
    """Give the words or phrases, with their times. Subtitles and CTM turn this on."""
    confidence: bool = False
    """Say how sure the model is."""

    def more_columns(self) -> dict[str, pa.DataType]:
        """The names and types of what these options put in `Transcript.more`."""
        return {}
