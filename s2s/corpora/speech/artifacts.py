"""s2s's own artifacts as corpora: a split of a dataset, or its audio with a model's output."""

from collections.abc import Iterator

from s2s.corpora.artifacts import stored_rows
from s2s.corpora.speech.listing import FILE, UTTERANCE, Request, Utterance
from s2s.corpora.speech.stores import Rows
from s2s.errors import S2SError
from s2s.schema import AUDIO, ID, OUTPUT, SPEAKER, schema_for
from s2s.store.artifact import Artifact
from s2s.store.shards import split_sizes

_REMEDY = "prepare the audio with --test, and decode that dataset with --data"


def read_artifact(artifact: Artifact, split: str, request: Request) -> Iterator[Utterance]:
    kind, task = artifact.manifest.kind, artifact.manifest.task
    reference = request.schema.reference
    columns = schema_for(artifact.manifest).columns if kind in ("dataset", "hypotheses") else ()
    if reference not in columns:
        raise S2SError(f"{artifact}: is a {task} {kind}; give this task's hypotheses or dataset")
    if AUDIO not in columns:
        raise S2SError(f"{artifact}: is a {task} {kind}, which holds no audio")
    if kind == "hypotheses":
        split = next(iter(split_sizes(artifact)), split)
    spoken = schema_for(artifact.manifest).reference == AUDIO  # A voice's hypotheses are audio.
    holder = artifact if kind == "dataset" or spoken else _dataset_of(artifact)
    store = Rows(holder, split, AUDIO if holder.manifest.kind == "dataset" else OUTPUT)
    for row in stored_rows(artifact, split, keep_ids=True):
        own = row.pop(reference, "")
        utterance = Utterance(row.pop(FILE, ""), (store, row.pop(ID)), row.pop(OUTPUT, own))
        utterance.speaker, utterance.name = row.pop(SPEAKER, ""), row.pop(UTTERANCE, "")
        row.pop("error", None)
        utterance.metadata = row
        yield utterance


def _dataset_of(hypotheses: Artifact) -> Artifact:
    """It holds their recordings. Merged ones were made from shards, and those from the dataset."""
    if "shard 0" in hypotheses.manifest.inputs:
        hypotheses = hypotheses.follow("shard 0", _REMEDY)
    return hypotheses.follow("dataset", _REMEDY)
