"""The labels, or the types of entity, in each split of a dataset, and what is odd about them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from s2s.corpora.hashes import NO_HASHES, HashSet
from s2s.corpora.survey import PAIR_HASH, REASON, SOURCE_HASH, SPLIT
from s2s.schema import ID, SPLITS, TAGS, TaskSchema
from s2s.text.entities import OUTSIDE, PLAIN, entities, scheme_of, split_tag

log = logging.getLogger(__name__)

MOST_COUNTED = 10_000
"""The manifest has the counts of this many labels in a split."""
_SHOWN = 12
_UNSEEN = re.compile(r"\s|(?<=\d)[.,]0+$|(?<=\w)\.$")
"""What a reader overlooks in a label."""


class Census:
    def __init__(self, schema: TaskSchema) -> None:
        self._column = schema.reference
        self._labels: dict[str, Counter[str]] = defaultdict(Counter)
        self._entities: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, split: str, rows: pa.RecordBatch) -> None:
        references = filter(None, rows[self._column].to_pylist())
        if self._column != TAGS:
            self._labels[split].update(references)
            return
        for tags in map(str.split, references):
            self._labels[split].update(tags)
            self._entities[split].update(entity.type for entity in entities(tags))

    def details(self, split: str) -> dict[str, Any]:
        labels = self._labels[split]
        if self._column != TAGS or not labels:
            return {"labels": _commonest(labels)}
        scheme = scheme_of(labels)
        types = labels - Counter({OUTSIDE: labels[OUTSIDE]})
        types = types if scheme == PLAIN else self._entities[split]
        return {"labels": _commonest(types), "tags": _commonest(labels), "scheme": scheme}


def contradictions(spool: Iterable[pa.RecordBatch]) -> dict[str, Any]:
    """How many training texts are there with two references, and the rows of one of them."""

    def training() -> Iterable[pa.RecordBatch]:
        for batch in (batch for batch in spool if batch[SPLIT][0].as_py() == "train"):
            yield batch.filter(batch[REASON].to_numpy(zero_copy_only=False) == "")

    sources, pairs = (
        np.concatenate([NO_HASHES, *(batch[name].to_numpy() for batch in training())])
        for name in (SOURCE_HASH, PAIR_HASH)
    )
    firsts = np.unique(pairs, return_index=True)[1]
    contested = firsts[HashSet.of_repeats([sources[firsts]]).holds(sources[firsts])]
    if not len(contested):
        return {}
    example = np.sort(contested[sources[contested] == sources[contested.min()]])[:2]
    ids = pa.chunked_array([batch[ID] for batch in training()]).take(example).to_pylist()
    return {"contradictions": {"texts": len(np.unique(sources[contested])), "such_as": ids}}


def report_labels(details: Mapping[str, Any]) -> None:
    splits = {
        name: own for name in SPLITS if (own := details["splits"].get(name, {})).get("labels")
    }
    if not splits:
        return
    (first, main), *others = splits.items()
    what = "labels" if main.get("scheme", PLAIN) == PLAIN else f"{main['scheme']} entity types"
    what = TAGS if main.get("scheme") == PLAIN else what
    log.info("%s in %s (%s): %s", what, first, f"{len(main['labels']):,}", _listed(main["labels"]))
    for name, split in others if first == "train" else ():
        if unseen := {k: v for k, v in split["labels"].items() if k not in main["labels"]}:
            log.warning("%s has %s that train lacks: %s", name, what, _listed(unseen))
    alike = defaultdict(list)
    for label in dict.fromkeys(label for split in splits.values() for label in split["labels"]):
        alike[_UNSEEN.sub("", normalize("NFKC", label).casefold())].append(repr(label))
    if groups := [" and ".join(group) for group in alike.values() if len(group) > 1]:
        log.warning("%s that look alike, but are counted apart: %s", what, "; ".join(groups[:3]))
    if found := details.get("contradictions"):
        log.warning(
            "training texts that are there again with other %s: %s, such as %s",
            TAGS if "scheme" in main else "labels", f"{found['texts']:,}",
            " and ".join(found["such_as"]),
        )  # fmt: skip
    if first == "train":
        _report_doubts(main)


def _report_doubts(train: Mapping[str, Any]) -> None:
    count, scheme = len(train["labels"]), train.get("scheme")
    if scheme == PLAIN:
        odd = [tag for tag in train["tags"] if not split_tag(tag)[0]] or list(train["tags"])
        level = logging.WARNING if OUTSIDE in train["tags"] else logging.INFO
        log.log(
            level, "tags such as %r are in no scheme like BIO: each word is scored alone", odd[0]
        )
    elif scheme is None and count == 1:
        log.warning("train has one label only, so there is nothing to learn")
    elif scheme is None and count > max(_SHOWN, train["rows"] / 2):
        log.warning("most labels occur once; if they are ids or scores, choose --columns")


def _commonest(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MOST_COUNTED])


def _listed(counts: Mapping[str, int]) -> str:
    ordered = _commonest(Counter(counts))
    shown = [f"{label[:40]!r} {count:,}" for label, count in list(ordered.items())[:_SHOWN]]
    return ", ".join(shown + ["..."] * (len(counts) > _SHOWN))
