"""Texts to speech: splitting them, speaking the parts in batches, and joining those again."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.audio.decoding import Unreadable
from s2s.audio.mel import SILENCE, MelSettings
from s2s.errors import S2SError, unknown_name
from s2s.models.voice.voice import GriffinLim, Spoken, Vocoder
from s2s.ops import Packed
from s2s.store.model import open_model
from s2s.tasks.decoding import Rows
from s2s.tasks.tts.options import SpeechOptions
from s2s.tasks.tts.speech import Speech
from s2s.text.sentences import split_sentences, split_to_fit
from s2s.text.tokenizer import list_characters

if TYPE_CHECKING:
    from s2s.tasks.tts.task import Synthesis

log = logging.getLogger(__name__)

BATCH_IDS = 2048
"""About two minutes of speech, which is made at once."""
SHORTEST_LIMIT = 32
"""A text of this many ids is never split, whatever the voice was trained on."""
PAUSE_SECONDS = 0.2
"""Between the parts of a text."""

Part = tuple[list[int], str | None]
"""Ids, and who says them."""


class SpeechDecoder:
    def __init__(self, task: "Synthesis", options: SpeechOptions) -> None:
        self.options, self._task, voice = options, task, task.network
        if options.speaker is not None and options.speaker not in task.speakers:
            if task.speakers == [""]:
                raise S2SError("this voice has one speaker, with no name; leave out --speaker")
            raise unknown_name("speaker", options.speaker, filter(None, task.speakers))
        if options.rate != 1 and not voice.takes_rate:
            raise S2SError(f"--rate does not apply to a {task.family} model, which sets its own")
        self._style: Tensor | None = None
        if options.style is not None:
            if not voice.takes_style:
                raise S2SError("--style is for a voice with style tokens, and this has none")
            try:
                self._style = task.mel(task.mel.read(options.style)).to(task.device)
            except Unreadable as error:
                raise S2SError(f"the clip for --style: {error}") from None
        self._vocoder = _vocoder(options.vocoder, task.mel.settings, task.device)
        self._unread: dict[str, None] = {}
        self._strangers: set[str] = set()

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str] = ()
    ) -> Iterator[Speech]:
        texts, chosen = rows["text"], self.options.speaker
        speakers = (
            rows["speaker"] if "speaker" in rows and chosen is None else [chosen] * len(texts)
        )
        self._strangers |= set(filter(None, speakers)) - set(self._task.speakers)
        parts = [self._parts(*each) for each in zip(texts, self._ids(texts), strict=True)]
        said = self._said(
            [(ids, who) for own, who in zip(parts, speakers, strict=True) for ids in own]
        )
        for text, own in zip(texts, parts, strict=True):
            yield self._joined(text, list(islice(said, len(own))))

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[Speech]:
        raise S2SError("a voice scores nothing; leave out --targets and --references")

    def report(self) -> None:
        if self._unread:
            log.warning("the voice cannot read %s, and left it out", list_characters(self._unread))
        if self._strangers:
            log.warning(
                "the voice does not know %d of the speakers, such as %r; %r spoke their lines",
                len(self._strangers), min(self._strangers), self._task.main_speaker,
            )  # fmt: skip

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        """What cannot be read is left out, and noted."""
        spelt = self._task.tokenizer.spell(texts)
        self._unread |= dict.fromkeys(lost for each in spelt for lost in each.unknown)
        return [each.ids for each in spelt]

    def _parts(self, text: str, ids: list[int]) -> list[list[int]]:
        """A text that is too long is cut between sentences, and a sentence only if it must be."""
        limit, rows = max(self._task.longest_text, SHORTEST_LIMIT), [ids]

        def fits(part: str) -> bool:
            return len(self._ids([part])[0]) < limit

        if len(ids) >= limit:
            sentences = split_sentences(text)
            rows = self._ids([part for each in sentences for part in split_to_fit(each, fits)])
        return [[*each, self._task.tokenizer.eos_id] for each in rows if each]

    def _said(self, parts: list[Part]) -> Iterator[tuple[Spoken, Tensor]]:
        task, options, start, size = self._task, self.options, 0, 0
        for stop, (ids, _) in enumerate(parts, 1):
            if (size := size + len(ids)) < BATCH_IDS and stop < len(parts):
                continue
            rows, names = zip(*parts[start:stop], strict=True)
            spoken = task.network.speak(
                Packed.of(rows).to(task.device), task.speaker_numbers(names),
                options.rate, self._style, options.seed,
            )  # fmt: skip
            mels = Packed.joining([each.mel for each in spoken])
            yield from zip(spoken, self._vocoder.waveforms(mels, options.seed), strict=True)
            start, size = stop, 0

    def _joined(self, text: str, said: list[tuple[Spoken, Tensor]]) -> Speech:
        settings = self._vocoder.settings
        pause = round(PAUSE_SECONDS / self.options.rate * settings.sample_rate / settings.hop)
        mels, samples = [torch.empty(0, settings.bands)], [torch.empty(0)]
        for number, (spoken, waveform) in enumerate(said):
            before = pause if number else 0
            mels.append(F.pad(spoken.mel.cpu(), (0, 0, before, 0), value=SILENCE))
            samples.append(F.pad(waveform.cpu(), (before * settings.hop, 0)))
        return Speech(
            text,
            0.0,
            cut=not all(spoken.stopped for spoken, _ in said),
            split=len(said) > 1,
            samples=torch.cat(samples).clamp_(-1, 1).numpy(),
            sample_rate=settings.sample_rate,
            mel=torch.cat(mels).numpy(),
            alignment_matrix=said[0][0].alignment.cpu().numpy() if said else np.empty((0, 0), "f4"),
        )


def _vocoder(given: Any, wanted: MelSettings, device: torch.device) -> Vocoder:
    if given is None:
        return GriffinLim(wanted)
    if not isinstance(given, Vocoder):
        from s2s.tasks.tts.vocoding import load_vocoder  # Most uses have no need of it.

        given = load_vocoder(open_model(given))
    theirs, ours = given.settings.mel.model_dump(), wanted.model_dump()
    if unlike := [name for name in ours if theirs[name] != ours[name]]:
        name = unlike[0]
        raise S2SError(
            f"the vocoder reads frames with {name}={theirs[name]}, and the voice writes them with "
            f"{name}={ours[name]}; train one with --set model.{name}={ours[name]}"
        )
    if isinstance(given, nn.Module):
        given.to(device)
    return given
