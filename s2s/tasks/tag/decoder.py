"""From texts to their words' tags, and to entities with their places."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch

from s2s.errors import S2SError
from s2s.schema import LABEL, TAGS, TEXT
from s2s.search.crf import best_paths
from s2s.store.settings import Settings
from s2s.tasks.decoding import Rows
from s2s.tasks.encoding import LabelDecoder
from s2s.tasks.tag.words import word_spans
from s2s.text.entities import PLAIN, entities
from s2s.training.task import Output

ENTITIES = "entities"
_ENTITY = pa.struct(
    {TEXT: pa.string(), LABEL: pa.string(), "start": pa.int64(), "end": pa.int64()}
    | {"probability": pa.float32()}
)


class TagOptions(Settings):
    for_scoring: ClassVar[tuple[str, ...]] = ()

    split_words: bool = False
    """The input is already split at spaces, and the output is a tag for each of its words."""
    confidence: bool = False
    """Print the entities as JSON, which has their probabilities."""

    def more_columns(self) -> dict[str, pa.DataType]:
        return {ENTITIES: pa.list_(_ENTITY)}


class Tagger(LabelDecoder):
    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str]
    ) -> Iterator[Output]:
        task, texts = self.task, rows[TEXT]
        as_words = [
            self.options.split_words or bool(it) for it in rows.get(TAGS, [""] * len(texts))
        ]
        if task.splitting == "given" and not all(as_words):
            raise S2SError(
                "this model was trained on segmented words; put spaces between them, and add "
                "--split-words"
            )
        spans = [
            word_spans(text, "given" if given else task.splitting)
            for text, given in zip(texts, as_words, strict=True)
        ]
        words = [[text[a:b] for a, b in own] for text, own in zip(texts, spans, strict=True)]
        found = self._paths(texts, words)
        for text, own, given in zip(texts, spans, as_words, strict=True):
            tags, sureness, score = next(found) if own else ([], [], 0.0)
            marked = [
                {TEXT: text[own[a][0] : own[b - 1][1]], LABEL: kind}
                | {"start": own[a][0], "end": own[b - 1][1], "probability": min(sureness[a:b])}
                for kind, a, b in entities(tags, task.scheme == PLAIN)
            ]
            line = " ".join(tags) if given else "\t".join(map(_standoff, marked))
            yield Output(line, score, log_prob=score, more={ENTITIES: marked})

    def _paths(
        self, texts: list[str], words: list[list[str]]
    ) -> Iterator[tuple[list[str], list[float], float]]:
        """For each text that has words: its tags, their probabilities, and its log-probability."""
        task = self.task
        pieces = task.tokenizer.encode_words(words)
        ids = [list(chain.from_iterable(row)) for row in pieces]
        self.note_losses(texts, ids)
        pairs = zip(ids, pieces, strict=True)
        each = [task.windows(own, list(map(len, row))) for own, row in pairs if row]
        self.windowed += sum(len(own) > 1 for own in each)
        windows = list(chain.from_iterable(each))
        sizes = [len(window.ids) for window in windows]
        scores = task.in_batches(sizes, lambda part: task.word_scores(windows[part]))
        offsets = np.cumsum([0, *filter(None, map(len, words))])
        best = best_paths(scores, task.transitions(), torch.from_numpy(offsets))
        tags, sureness, log_probs = (part.tolist() for part in best)
        for (a, b), log_prob in zip(pairwise(offsets.tolist()), log_probs, strict=True):
            yield [task.labels[id_] for id_ in tags[a:b]], sureness[a:b], log_prob


def _standoff(entity: dict[str, Any]) -> str:
    return " ".join(
        [entity[LABEL], str(entity["start"]), str(entity["end"]), *entity[TEXT].split()]
    )
