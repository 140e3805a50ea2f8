"""Where the filter puts a voice's speech: all in one WAV, or each line's in a file of its own."""

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from s2s.audio.write import Clip, is_own_wav, save_wav, send_wav
from s2s.corpora.speech.stores import is_audio
from s2s.errors import S2SError
from s2s.report.files import STDOUT
from s2s.schema import AUDIO, DURATION, ID, TEXT
from s2s.stages.decode_files import Names
from s2s.stages.decode_outputs import file_name
from s2s.store.artifact import PathLike, is_artifact

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.3
"""Between lines, at the usual rate."""

Said = tuple[int, Mapping[str, Any], Any]
"""A row's number, the row, and its `Speech`."""


def write_speech(
    said: Iterable[Said], wav: PathLike | BinaryIO | None, to: str, rate: float
) -> Iterator[str]:
    """Yields a line for each file as it is written. Nothing is spoken if `wav` cannot be."""
    if wav is None:
        raise S2SError(
            "a voice writes audio; give --wav speech.wav, or --wav FOLDER for a file a line, "
            "or --wav - for stdout"
        )
    clips = _joined(said, PAUSE_SECONDS / rate)
    path = os.fspath(wav) if isinstance(wav, str | os.PathLike) else None
    if path is not None and _is_folder(path):
        yield from _each(said, Path(path), to)
    elif to != "text":
        raise S2SError(f"--to {to} lists the files in a folder; name one with --wav")
    elif path is None or path in STDOUT:
        send_wav(sys.stdout.buffer if isinstance(wav, str | os.PathLike) else wav, clips)
    else:
        save_wav(path, clips)
        yield from [path] * Path(path).is_file()


def _is_folder(path: str) -> bool:
    if not path:
        raise S2SError("--wav is empty; name a file or a folder")
    if path not in STDOUT and (Path(path).is_dir() or path.endswith(os.sep)):
        return True
    if path in STDOUT or path.lower().endswith(".wav"):
        return False
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device.
        return False
    if is_audio(path) or Path(path).exists():
        raise S2SError(f"--wav {path}: name a file that ends in .wav, or a folder")
    return True


def _joined(said: Iterable[Said], pause: float) -> Iterator[Clip]:
    spoken = (speech for _, _, speech in said if len(speech.samples))
    if (first := next(spoken, None)) is None:
        raise S2SError("the input has nothing that the voice can say")
    silence = np.zeros(round(pause * first.sample_rate), np.float32)
    parts = chain.from_iterable((silence, speech.samples) for speech in spoken)
    for samples in chain([first.samples], parts):
        yield samples, first.sample_rate


def _each(said: Iterable[Said], folder: Path, to: str) -> Iterator[str]:
    """A line's file has its number, from 1, and that of a dataset's row has its id."""
    if is_artifact(folder):
        raise S2SError(f"--wav {folder}: is an artifact; name another folder")
    names, earlier = Names(), set(folder.glob("*.wav"))
    for number, row, speech in said:
        name = names.distinct(file_name(row[ID])) if AUDIO in row else f"{number + 1:05d}"
        save_wav(path := folder / f"{name}.wav", [(speech.samples, speech.sample_rate)])
        earlier.discard(path)
        record = {AUDIO: str(path), DURATION: round(speech.duration, 3), TEXT: row[TEXT]}
        yield str(path) if to == "text" else json.dumps(record, ensure_ascii=False)
    if stale := sorted(path for path in earlier if path.is_file() and is_own_wav(path)):
        log.warning("%s also holds %d from another run, such as %s", folder, len(stale), stale[0])
