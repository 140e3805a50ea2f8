"""A classifier that starts from an imported recogniser."""

import numpy as np
import pyarrow as pa
import pytest
import tones

import s2s
from s2s.errors import S2SError
from s2s.stages.convert import resolve
from s2s.store.model import open_model
from s2s.store.shards import read_table
from s2s.tasks.classify.task import Classification
from s2s.training.config import TrainConfig
from s2s.training.task import INPUTS


@pytest.fixture
def words(tmp_path):
    for split, first in [("train", 0), ("valid", 10)]:
        said = enumerate(["ant", "bee"] * 2, first)
        rows = [f"{tones.write(f'{seed}.wav', word, seed)},{word}\n" for seed, word in said]
        (tmp_path / f"{split}.csv").write_text("audio,label\n" + "".join(rows))
    return s2s.tokenize(s2s.prepare("classify", train="train.csv", valid="valid.csv"))


def test_wav2vec2_takes_scenes_of_samples(words):
    task = Classification.load(open_model(resolve("hf:facebook/wav2vec2-base-960h")))
    table, config = read_table(words, "train"), TrainConfig(speed=0.1, noise=0.5)
    task.adapt_to(words, table, config)
    rows = table.to_batches()[0]
    inputs = task.inputs(rows, config, [np.random.default_rng(n) for n in range(len(rows))])
    assert any(each[:, -1].any() for each in inputs)
    column = pa.array([each.ravel() for each in inputs], pa.large_list(pa.float32()))
    task.loss(rows.append_column(INPUTS, column), 0, 0)[0].backward()
    assert task.network.output.weight.grad.isfinite().all()
    [output] = task.greedy(task.rows_of([(tones.say("ant " * 5), tones.RATE)], None))
    assert output.text in ("ant", "bee")


def test_whisper_is_refused(words):
    with pytest.raises(S2SError, match="cannot start from whisper"):
        s2s.train(words, model="hf:openai/whisper-tiny", max_steps=1)
