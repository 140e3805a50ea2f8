"""The samples on a voice's page. They are spoken as it is made, so this alone imports torch."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from s2s.audio.mel import SILENCE, MelSettings, mel_of
from s2s.audio.read import read_audio
from s2s.audio.resample import resample
from s2s.audio.write import wav_bytes
from s2s.errors import S2SError
from s2s.report.media import picture, player
from s2s.report.page import Content, element
from s2s.schema import AUDIO, DURATION, SPEAKER, TEXT
from s2s.stages.load import Block, Model, load
from s2s.store.shards import read_table, split_sizes

SAMPLES = 3
USUAL_SECONDS = 4
"""The rows nearest this length are taken, which keeps the page small."""
WITHOUT_DATA = "One, two, three. This is how the voice sounds."

_LOUD = 3.0


def samples(path: str) -> Content:
    """Of a model, or a run's best checkpoint: rows that it never trained on, beside their own."""
    try:
        model = load(path)
        rows = _rows(model)
        with model.running(model.decoder({})) as run:
            block = Block(rows, range(len(rows[TEXT])))
            said = list(zip(block.each_row(), run(block), strict=True))
    except S2SError as error:
        return element("p", f"No samples: {error}", class_="muted")
    return [
        [
            element("p", element("b", row[SPEAKER], ": ") if row.get(SPEAKER) else None, row[TEXT]),
            element("div", _figures(row, speech), class_="heard"),
        ]
        for (_, row), speech in said
    ]


def _rows(model: Model) -> dict[str, list[Any]]:
    with suppress(S2SError):  # The data may be gone.
        dataset = model.artifact.follow("dataset", "")
        for split in filter(split_sizes(dataset).__contains__, ("valid", "test")):
            rows = read_table(dataset, split, [TEXT, SPEAKER, AUDIO, DURATION])
            nearest = pc.sort_indices(pc.abs(pc.subtract(rows[DURATION], USUAL_SECONDS)))
            chosen = [rows.slice(place, 1).to_pylist()[0] for place in nearest[:SAMPLES].tolist()]
            return {name: [row[name] for row in chosen] for name in rows.column_names}
    return model.task.rows_of([WITHOUT_DATA], None)


def _figures(row: dict[str, Any], speech: Any) -> Iterator[Content]:
    if AUDIO in row:
        samples, rate = read_audio(row[AUDIO])
        heard = resample(torch.from_numpy(samples), rate, speech.sample_rate).numpy()
        yield _sound("Recording", heard, speech.sample_rate)
    if len(speech.samples):
        yield _sound("Synthesised", speech.samples, speech.sample_rate)
    if speech.alignment_matrix.size:
        label = "Alignment: the text runs up, and time to the right"
        drawn = picture(speech.alignment_matrix, 0, speech.alignment_matrix.max(), label)
        yield element("figure", element("figcaption", label), drawn)


def _sound(name: str, samples: np.ndarray, rate: int) -> Content:
    """Its spectrogram is of the samples, so it shows the vocoder's work too."""
    frames = mel_of(MelSettings.parse({"sample_rate": rate}))(torch.from_numpy(samples)).numpy()
    return element(
        "figure",
        element("figcaption", f"{name}, {len(samples) / rate:.1f} s"),
        picture(frames, SILENCE, _LOUD, f"{name}: mel spectrogram"),
        player(wav_bytes(samples.clip(-1, 1), rate)),
    )
