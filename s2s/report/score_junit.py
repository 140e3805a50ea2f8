"""Scores as JUnit XML: a suite for each system, and a test case for each gate."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from s2s.metrics.results import Report
from s2s.report import summary
from s2s.report.aligned import aligned_lines, excerpt


def as_junit(reports: Sequence[Report]) -> str:
    root = Element("testsuites", name="s2s score")
    for report in reports:
        system = excerpt(report.system)
        suite = SubElement(root, "testsuite", name=system)
        properties = SubElement(suite, "properties")
        for name, own in report.scores.items():
            SubElement(properties, "property", name=name, value=repr(own.score))
            SubElement(properties, "property", name=f"{name}.signature", value=own.signature)
        for check in summary.checks(report):
            case = SubElement(suite, "testcase", classname=system, name=check.name)
            if not check.passed:
                failure = SubElement(case, "failure", message=check.message, type="gate")
                failure.text = "\n".join([check.message, *_examples(report)])
            SubElement(case, "system-out").text = check.message
        gated = {gate.metric for gate in report.gates}
        for name, own in report.scores.items():
            if name not in gated and not own.baseline:
                case = SubElement(suite, "testcase", classname=system, name=name)
                message = f"{name} is {summary.number(name, own.score)}, with no gate"
                SubElement(case, "system-out").text = message
        _count(suite)
    _count(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _examples(report: Report) -> list[str]:
    return [
        line
        for example in report.examples
        for line in ("", excerpt(summary.example_title(report, example)), *aligned_lines(example))
    ]


def _count(parent: Element) -> None:
    parent.set("tests", str(len(parent.findall(".//testcase"))))
    parent.set("failures", str(len(parent.findall(".//failure"))))
    parent.set("errors", "0")
