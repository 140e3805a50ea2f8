"""The formats of a report, the CI examples, and the gate on a small model."""

import json
import os
import re
import subprocess
import sys
import tomllib
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt
from packaging.requirements import Requirement

import s2s as api
from s2s.messages import loggable
from s2s.metrics.gates import Gate
from s2s.report.aligned import aligned_lines
from s2s.report.files import check_outputs, write_report
from s2s.store.uses import noted_places

ROOT = Path(__file__).parents[1]
BASELINE = ROOT / "tests/digits_baseline.jsonl"
AWKWARD = (
    "<script>x</script> ``` | [a](b) @someone &amp; ]]> \x1b[2J\x00\ufffe </details> ##[error]"
)
GOOD = [f"der Hund Nummer {number} läuft weg" for number in range(30)]
BAD = [line.replace("Hund", "Kater") for line in GOOD]


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return name


def shell(command, code=0, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", command], env=os.environ | env | {"PATH": path}, capture_output=True
    )
    assert done.returncode == code, done.stderr


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_every_format(s2s):
    name = "<img src=x>`|.de"
    write(name, [AWKWARD, *BAD[1:]]), write("ref", GOOD), write("old", GOOD), write("same", GOOD)
    write("kinds", [f"::error::{AWKWARD}"] * 30)
    done = s2s(
        *("score", name, "same", "--ref", "ref", "--baseline", "old", "--by", "kind=kinds"),
        *("--confusions", "9", "--min", "chrf=1"),
        *("--junit", "r/r.xml", "--markdown", "r/r.md", "--html", "r/r.html"),
        code=1,
    )
    assert "bleu went from 100.00 to " in done.stderr
    assert "\x1b" not in done.stdout
    assert "##[" not in done.stdout
    check_outputs({"junit": "r/r.xml", "markdown": "r/r.md", "html": "r/r.html"})
    assert not any(line.strip().startswith("::") for line in done.stdout.splitlines())

    suites = ElementTree.parse("r/r.xml").getroot()
    assert [(s.get("name"), s.get("tests"), s.get("failures")) for s in suites] == [
        (name, "3", "2"),
        ("same", "3", "0"),
    ]
    assert "<script>x</script>" in suites.find(".//failure").text

    page = Parsed(Path("r/r.html").read_text())
    assert {"mark", "del", "svg"} <= page.tags
    markdown = Parsed(MarkdownIt().enable("table").render(Path("r/r.md").read_text()))
    assert {"table", "pre"} <= markdown.tags
    for parsed in (page, markdown):
        assert not parsed.tags & {"script", "img", "a"}
        assert name in parsed.text
        assert "::error::<script>x</script> ``` | [a](b) @someone &amp;" in parsed.text


def test_no_line_of_a_log_holds_a_ci_command():
    for line in ["::error::a", " \u00a0::set-output name=a::b", "a ###[error]", "a##vso[task.b]"]:
        assert not re.search(r"^\s*::|##(vso)?\[", loggable(line))
        assert json.loads(f'"{loggable(line)}"') == line
    assert loggable("## std::a::b at ::1") == "## std::a::b at ::1"


def test_json_is_keyed_by_metric(s2s):
    files = write("new", BAD), "--ref", write("ref", GOOD), "--baseline", write("old", GOOD)
    options = "--metric", "wer", "--max", "wer=20", "--tolerance", "wer=17", "--by", "length"
    [(metric, found)] = json.loads(s2s("score", *files, *options, "--json").stdout).items()
    assert (metric, found["substitutions"], found["reference_length"]) == ("wer", 30, 180)
    assert found["gates"] == [{"max": 20, "passed": True}]
    assert (found["baseline"]["verdict"], found["baseline"]["passed"]) == ("within tolerance", True)
    assert found["by"]["length"]["0-10"]["baseline"] == 0
    assert found["examples"][0]["edits"][1] == ["substitution", ["Hund"], ["Kater"]]


def test_where_a_report_may_be_written(monkeypatch):
    write("page", ["<!DOCTYPE html>"]), write("empty", []), Path("link").symlink_to("empty")
    for outputs, message in [
        ({"html": "page"}, "is not a report from --html"),
        ({"junit": "empty", "html": "link"}, "both write"),
        ({"json": "-", "markdown": "/dev/stdout"}, "both write"),
        ({"html": "."}, "takes a file"),
    ]:
        with pytest.raises(api.S2SError, match=message):
            check_outputs(outputs)
    check_outputs({"junit": os.devnull, "markdown": os.devnull, "html": "empty"})
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", write("summary", ["Built."]))
    check_outputs({"markdown": "summary"})
    write_report("summary", "Scored.\n")
    assert Path("summary").read_text() == "Built.\nScored.\n"


def test_a_report_never_replaces_another_file_and_no_baseline_is_ignored(s2s):
    files = write("new", BAD), "--ref", write("ref", GOOD)
    assert "is not a report" in s2s("score", "--html", write("a", BAD), *files, code=2).stderr
    both = "--save-baseline", "x", "--junit", "./x"
    assert "both write" in s2s("score", *files, *both, code=2).stderr
    assert s2s("score", *files, "--html", "-").stdout.endswith("</html>\n")
    twice = "--baseline", "ref", "--baseline", "new"
    assert "takes one system" in s2s("score", *files, *twice, code=2).stderr


def test_the_aligned_view():
    write("hyp", ["a 犬 runs off now", "x"]), write("ref", ["the dog runs off", "x"])
    [report] = api.score("hyp", "ref", metrics=["wer"], examples=1)
    assert list(aligned_lines(report.examples[0])) == [
        "  reference  the dog runs off ***",
        "  output     a   犬  runs off now",
        "             S   S            I",
    ]


def test_the_shell_example_and_the_workflows_steps():
    write("eval/test.de", GOOD), write("eval/test.en", GOOD), write("bad", BAD)
    gate = f"'{ROOT}/examples/ci/gate.sh' %s eval/test.de eval/baseline.jsonl"
    shell(gate % "bad", code=2)
    shell(f"{gate % 'eval/test.de'} --tolerance 0.3 --alpha 0.01", ACCEPT="1")
    shell(gate % "bad", code=1)
    assert ElementTree.parse("reports/score.xml").getroot().get("failures") == "2"

    Path(write("translate.sh", ["#!/bin/sh", "cat"])).chmod(0o755)
    workflow = yaml.safe_load((ROOT / "examples/ci/github-actions.yml").read_text())
    _install, *steps = (step["run"] for step in workflow["jobs"]["score"]["steps"] if "run" in step)
    shell("\n".join(steps), GITHUB_STEP_SUMMARY="summary")
    assert Path("summary").read_text().startswith("## s2s score: passed")


def test_scorings_requirements_are_the_projects_and_are_all_that_it_imports(s2s):
    lines = (ROOT / "requirements-score.txt").read_text().splitlines()
    listed = [Requirement(line) for line in lines if not line.startswith("#")]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    whole = {own.name: own.specifier for own in map(Requirement, project)}
    assert all(spec.version in whole[own.name] for own in listed for spec in own.specifier)
    files = write("new", BAD), "--ref", write("ref", GOOD), "--baseline", "ref", "--html", "r"
    done = s2s("score", *files, code=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    allowed = {own.name for own in listed} | {"regex"}  # sacreBLEU requires that.
    assert "sacrebleu" in imported
    assert not imported & ({"yaml", *whole} - allowed)


def test_the_gate_on_a_small_model(trained):
    """To move the baseline, give the first call `save_baseline=BASELINE` once.

    Other processors round otherwise, and so train another model, as another seed would. With
    sclite's alignment, the signature names no library's version.
    """
    gate = {"baseline": BASELINE, "align": "sclite", "tolerance": 10}
    assert api.score(api.decode(trained), **gate)[0].passed
    assert api.score(api.decode(trained, max_length=3), **gate)[0].regressions == ["wer"]


def test_the_shards_of_a_decode_are_gated_as_one_and_leave_no_trace(trained):
    api.score(api.decode(trained), save_baseline="baseline.jsonl")
    shards = [api.decode(trained, shard=f"{number}/2") for number in (1, 0)]
    [report] = api.score(shards, baseline="baseline.jsonl")
    assert report.scores["bleu"].baseline.verdict == "same"
    with pytest.raises(api.S2SError, match="missing: shard 0/2"):
        api.score(shards[0], gates=[Gate("min", "bleu", 80)])
    assert noted_places(Path("s2s-work")) == []
