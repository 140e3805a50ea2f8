import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest

from s2s import S2SError
from s2s.report.curves import MAX_CHARTS
from s2s.report.curves_data import MAX_POINTS, read_curves
from s2s.stages.inspect_page import inspect_page
from s2s.store.artifact import RUN_MANIFEST
from s2s.store.publish import Recipe, publish
from s2s.store.shards import ShardWriter

AWKWARD = "<script>alert(\"&amp;\")<img src=x onerror='y'>"


def run(name, entries, **options):
    folder = Path(name)
    folder.mkdir(parents=True)
    manifest = Recipe("train", 1, "run", "translate", options).manifest(folder)
    replace(manifest, details={"hardware": "CPU"}).write(folder, RUN_MANIFEST)
    (folder / "log.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return folder


def body(page):
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def figures(page, axis="step"):
    found = body(page).findall(f".//div[@class='charts {axis}']/figure")
    return {figure.findtext("figcaption/b"): figure.find("svg") for figure in found}


def cells(table):
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]


def test_runs_are_compared_by_the_settings_that_differ(s2s):
    log = [{"step": step, "seconds": 60.0 * step, "loss": 1 / step} for step in (1, 2, 3)]
    run("x/run", log, seed=1, rate=0.00100001, **{"model.width": 256})
    run("y/run", [*log, {"step": 4, "brand_new": 7}], seed=1, rate=0.00100002)
    assert s2s("inspect", "--html", "page.html", stdin="x/run\ny/run\n").stdout == ""
    assert "is not a report" in s2s("inspect", "x/run", "--html", "x/run/log.jsonl", code=2).stderr
    page = Path("page.html").read_text()
    assert cells(body(page).findall(".//table")[1]) == [
        ["", "x/run", "y/run"],
        ["rate", "0.00100001", "0.00100002"],
        ["model.width", "256", "-"],
    ]
    assert {key: len(svg.findall("g")) for key, svg in figures(page).items()} == {
        "loss": 2,
        "brand_new": 1,
    }
    assert (list(figures(page, "seconds")), figures(page, "tokens")) == (["loss"], {})


@pytest.mark.parametrize("values", [(10, 20, 30), (1000, 10, 5, 2, 2, 1)])
def test_points_lie_where_the_labels_say(values):
    log = [{"step": step, "loss": value} for step, value in enumerate(values, 1)]
    svg = figures(inspect_page(run("run", log)))["loss"]
    labels = {(it.get("text-anchor"), it.text): it for it in svg.iter("text")}
    point = list(svg.iter("circle"))[values.index(10)]
    assert int(labels["end", "10"].get("y")) == pytest.approx(int(point.get("cy")), abs=12)
    assert labels["middle", str(values.index(10) + 1)].get("x") == point.get("cx")
    start, _, moves = svg.find("g/path").get("d").partition("l")
    end = np.reshape(list(map(int, re.findall(r"-?\d+", f"{start} {moves}"))), (-1, 2)).sum(0)
    assert end.tolist() == [int(list(svg.iter("circle"))[-1].get(at)) for at in ("cx", "cy")]


def test_a_long_log_keeps_its_means_and_its_spikes():
    values = np.random.default_rng(0).random(20_000)
    values[12_345] = 99
    [curve] = read_curves({"step": n, "loss": x} for n, x in enumerate(values.tolist())).values()
    parts = np.split(values, range(curve.width, len(values), curve.width))
    assert MAX_POINTS / 2 <= len(parts) <= MAX_POINTS
    assert curve.mean == pytest.approx([part.mean() for part in parts])
    assert curve.high.tolist() == [part.max() for part in parts]
    assert curve.low.tolist() == [part.min() for part in parts]
    assert curve.places("step")[1] == 1.5 * curve.width - 0.5


def test_the_size_of_a_page_is_bounded():
    log = [{"step": step, "loss": step % 7} for step in range(30_000)]
    assert len(inspect_page(run("long", log))) < 15_000
    page = inspect_page(run("wide", [{"step": 1} | {f"key{n}": 1 for n in range(MAX_CHARTS + 9)}]))
    assert len(figures(page)) == MAX_CHARTS
    assert "9 more keys are not drawn" in page


def test_odd_logs_are_drawn_or_named():
    odd = {"nan": float("nan"), "none": None, "huge": 10**400, "text": "a", "tiny": -1e-300}
    page = inspect_page(run("odd", [{"step": 0, "zero": 0, "skipped": True} | odd]))
    assert set(figures(page)) == {"skipped", "tiny"}
    assert "Always 0: zero" in page
    assert "Nothing has been logged" in inspect_page(run("new", []))
    with pytest.raises(S2SError, match=r"log\.jsonl:2: not a JSON object"):
        inspect_page(run("bad", [{"step": 1}, 5, {"step": 2}]))


def test_users_text_stays_text_for_every_kind_of_artifact():
    def fill(draft):
        with ShardWriter(draft, "test") as writer:
            writer.write(pa.record_batch({AWKWARD: [AWKWARD], "ids": [[1, 2]]}))
        draft.details = {AWKWARD: [{AWKWARD: AWKWARD}]}

    data = publish(Recipe("prepare", 1, "dataset", "translate"), "data", fill)
    model = publish(Recipe("average", 1, "model", "lm", inputs={AWKWARD: data}), "m", lambda _: 0)
    trained = run(AWKWARD, [{"step": 1, AWKWARD: 2}], **{AWKWARD: AWKWARD})
    page = inspect_page([trained, data, model])
    assert not {it.tag for it in body(page).iter()} & {"script", "img", "a", "link"}
    assert list(figures(page)) == [AWKWARD]
    tables = [cells(table) for table in body(inspect_page(data)).iter("table")]
    assert [["split", AWKWARD], ["test", AWKWARD]] in tables
