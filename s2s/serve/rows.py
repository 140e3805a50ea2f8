"""Requests that come whole, of any task: batched by their options, and decoded as by `decode`."""

import functools
import logging
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from s2s.errors import S2SError, describe
from s2s.schema import AUDIO, DURATION
from s2s.serve.counters import Counters
from s2s.serve.messages import Refusal, Status, Whole, too_long
from s2s.serve.scheduler import Answer, Job
from s2s.serve.settings import Choices, Served, ServeSettings
from s2s.stages.decode import records_class
from s2s.stages.load import Model
from s2s.stages.records import Records
from s2s.store.model import read_config

log = logging.getLogger(__name__)

Group = tuple[tuple[str, Any], ...]

_OTHER_WAYS = {"score": True, "pairs": False, "split_words": True}


class Request(Job):
    def __init__(self, whole: Whole, answer: Answer) -> None:
        self.whole, self.answer = whole, answer
        self.due, self.size = time.monotonic(), len(whole.inputs)
        self.group: Group = tuple(sorted(whole.choices.items()))


class Rows:
    def __init__(
        self, model: Model, served: Served, settings: ServeSettings, counters: Counters
    ) -> None:
        self._model, self._options = model, served.options
        self._settings, self._counters = settings, counters
        self._decoder = functools.lru_cache(32)(self._settled)
        schema = model.task.schema
        own = {"target_lang": schema.language, "score": schema.scores_input}
        known = {*model.task.Options.model_fields, *filter(own.get, own)}
        self.choices = frozenset(known & Choices.model_fields.keys())

    def warm(self) -> None:
        """Some models must be told a language or the form of their input, and some only score."""
        model = self._model
        self._decoder(())  # The server's own options must be sound.
        given: list[Any] = [(noise(8000), 8000)] if model.hears else ["a b", "c"]
        given += ["1"] * model.speaks  # The grammars for numbers are loaded at the first.
        pairs = read_config(model.artifact).get("pairs", ()) if model.task.schema.language else ()
        languages = [pair[-1] for pair in pairs]
        ways: list[Group] = [(), *((("target_lang", it),) for it in languages[:1])]
        errors = []
        for group in [*ways, *((way,) for way in _OTHER_WAYS.items())]:
            try:
                self._outputs(group, given, range(len(given)))
                return
            except S2SError as error:
                errors.append(error)
        raise errors[0]

    def run(self, batch: list[tuple[Any, int]]) -> None:
        self._decode([request for request, _ in batch])

    def _decode(self, requests: list[Request]) -> None:
        """A request's rows are numbered from 0, so that its company changes nothing it draws."""
        group, inputs = requests[0].group, [it for each in requests for it in each.whole.inputs]
        try:
            if self._model.hears:
                self._counters.add("audio_seconds", sum(map(self._seconds, inputs)))
            numbers = [number for request in requests for number in range(request.size)]
            outputs = iter(self._outputs(group, inputs, numbers))
        except Exception as error:
            if len(requests) == 1:
                requests[0].answer(requests[0].whole.ticket, refusal_for(error))
            else:  # The others are not to blame.
                for request in requests:
                    self._decode([request])
            return
        self._counters.add("rows", len(inputs))
        records = self._decoder(group)[1]
        for request in requests:
            own = list(islice(outputs, request.size))
            try:
                if self._model.speaks:
                    answer = self._spoken(own, request.whole.to)
                else:
                    answer = as_answer(records, own, request.whole.to)
            except Exception as error:
                answer = refusal_for(error)
            request.answer(request.whole.ticket, answer)

    def _spoken(self, said: list[Any], to: str | None) -> list[Any] | Refusal:
        from s2s.audio.encode import encoded

        self._counters.add("audio_seconds", sum(speech.duration for speech in said))
        if to and not all(len(speech.samples) for speech in said):
            return Refusal("the input has nothing that the voice can say")
        unknown = self._model.task.tokenizer.unknown_characters
        return [
            {AUDIO: encoded(it.samples, it.sample_rate, to or "wav")}
            | {DURATION: round(it.duration, 3), "sample_rate": it.sample_rate}
            | {"unknown_characters": unknown(it.text, True)}
            for it in said
        ]

    def _settled(self, group: Group) -> tuple[Any, Records]:
        choices = dict(group)
        scoring = choices.pop("score", False)
        if scoring and not self._model.task.schema.scores_input:
            raise S2SError("score is for a language model")
        decoder = self._model.decoder(choices if scoring else {**self._options, **choices}, scoring)
        return decoder, records_for(self._model, decoder.options, scoring)

    def _outputs(self, group: Group, inputs: list[Any], numbers: Any) -> list[Any]:
        (decoder, records), model = self._decoder(group), self._model
        language = dict(group).get("target_lang", self._options.get("target_lang"))
        rows = model.task.rows_of(inputs, language)
        with model.computing():
            if records.scoring:
                return list(decoder.score(rows, numbers))
            return list(decoder.decode(rows, numbers, ()))

    def _seconds(self, content: bytes) -> float:
        rate, blocks = opened(content, self._settings.max_seconds)
        return sum(map(len, blocks)) / rate


def noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.05, samples).astype(np.float32)


def records_for(model: Model, options: Any, scoring: bool = False) -> Records:
    return records_class(model)(model.task.schema, options, scoring)


def as_answer(records: Records, outputs: list[Any], to: str | None) -> list[Any] | Refusal:
    found = [records.as_json(output) for output in outputs]
    for record, output in zip(found, outputs, strict=True):
        if error := getattr(output, "error", None):
            return Refusal(f"the audio: {error}")
        if to:
            record[to] = "".join(f"{line}\n" for line in records.printed(to, 0, {}, output))
    return found


def opened(content: bytes, max_seconds: float) -> tuple[int, Iterator[np.ndarray]]:
    """A file's rate and blocks. Hours of silence pack into a few bytes, so they are counted."""
    from s2s.audio.read import AudioFile, Unreadable

    def blocks() -> Iterator[Any]:
        try:
            file, count = AudioFile(content), 0
            yield file.rate
            for block in file.blocks():
                if (count := count + len(block)) > max_seconds * file.rate:
                    raise too_long(max_seconds)
                yield block
        except Unreadable as error:
            raise Refusal(f"the audio: {error}") from None

    return next(found := blocks()), found


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal | S2SError):
        return error if isinstance(error, Refusal) else Refusal(str(error))
    log.error("%s", describe(error))
    log.debug("%s", error, exc_info=error)
    return Refusal(f"the model failed, with a {type(error).__name__}", Status.INTERNAL)
