"""What `bench backbone` reports. No time is tested."""

import csv
from pathlib import Path

import pytest
from convert.tiny_encoders import save_encoder

from s2s.bench.backbone_step import OURS, PEER, Step
from s2s.stages.convert import resolve


def test_the_table_and_the_csv_agree(tmp_path, s2s):
    folder, shape = save_encoder(tmp_path, "bert"), ["--batch-sizes", 2, "--lengths", 8]
    done = s2s("bench", "backbone", folder, *shape, "--passes", 1, "--no-peer", "--csv", "out.csv")
    header, row = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["model", "batch_size", "sequence_length", "latency", "memory"]
    cells = done.stdout.splitlines()[1].split()
    assert cells[:3] == row[:3] == [str(folder), "2", "8"]
    assert cells[-2:] == [f"{1000 * float(row[3]):,.1f}", f"{float(row[4]):,.0f}"]


@pytest.mark.parametrize("family", ["albert", "bart"])
@pytest.mark.parametrize("system", [OURS, PEER])
def test_a_training_step_is_repeated(system, family, tmp_path, tiny, monkeypatch):
    monkeypatch.setattr("s2s.bench.backbone_step.LEAST_SECONDS", 0)
    folder = tiny(family) if family == "bart" else save_encoder(tmp_path, family, "masked")
    model = str(resolve(folder) if system == OURS else folder)
    seconds, _ = Step(system, model, "training", 2, 8, 2, "cpu", "fp32", None).measure()
    assert len(seconds) == 2
