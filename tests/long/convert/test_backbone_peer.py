"""`bench backbone` beside transformers, which takes seconds to start for each workload."""

import csv
import json
from pathlib import Path

from convert.tiny_encoders import save_encoder


def test_each_workload_has_a_row_even_if_it_fails(tmp_path, s2s):
    folder, shapes = save_encoder(tmp_path, "bert"), ["--batch-sizes", 2, "--lengths", 8, 500]
    done = s2s("bench", "backbone", folder, *shapes, "--passes", 1, "--csv", "out.csv", "--json")
    report = json.loads(done.stdout)
    assert "positions" in report["rows"][2]["failure"]
    assert list(report["measures"]) == [f"{kind}/{folder}/2x8" for kind in ("latency", "memory")]
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["model"] for row in rows] == [str(folder), f"transformers:{folder}"] * 2
    assert [bool(row["latency"]) for row in rows] == [True, True, False, False]
