"""What is stored or printed of speech. In hypotheses, the output is the content of a WAV file."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from s2s.audio.write import wav_bytes
from s2s.errors import S2SError
from s2s.schema import OUTPUT
from s2s.stages.decode_inputs import OUTPUT_DURATION
from s2s.stages.records import Records, with_columns
from s2s.store.artifact import Artifact
from s2s.store.model import open_model


@dataclass(frozen=True)
class SpeechRecords(Records):
    """Its outputs are `Speech`."""

    @property
    def settings(self) -> dict[str, Any]:
        """A clip counts by its content, and so does a vocoder."""
        settings = self.options.model_dump(mode="json", exclude={"style", "vocoder"})
        if (style := getattr(self.options, "style", None)) is not None:
            settings["style"] = hashlib.sha256(style).hexdigest()
        if (vocoder := getattr(self.options, "vocoder", None)) is not None:
            if not isinstance(vocoder, str | os.PathLike | Artifact):
                raise S2SError("hypotheses record their vocoder, so give its folder")
            settings["vocoder"] = open_model(vocoder).manifest.digest
        return settings

    def add_columns(self, batch: pa.RecordBatch, outputs: Sequence[Any]) -> pa.RecordBatch:
        records = [
            {OUTPUT: wav_bytes(it.samples, it.sample_rate), OUTPUT_DURATION: it.duration}
            for it in outputs
        ]
        types = {OUTPUT: pa.large_binary(), OUTPUT_DURATION: pa.float64()}
        return with_columns(batch, types, records)
