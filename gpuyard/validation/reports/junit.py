"""Verdicts as JUnit XML: a suite for each pool, and a case for the verdict and for each check."""

from xml.etree import ElementTree

from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import as_text, environment_rows, headline, printable


def as_junit(verdicts: list[Verdict]) -> str:
    root = ElementTree.Element("testsuites", name="gpuyard")
    for verdict in verdicts:
        name = printable(verdict.pool or "log") + (" (simulated)" if verdict.simulated else "")
        suite = ElementTree.SubElement(root, "testsuite", name=name)
        if verdict.environment:
            properties = ElementTree.SubElement(suite, "properties")
            for label, value in environment_rows(verdict):
                ElementTree.SubElement(properties, "property", name=printable(label), value=printable(value))
        cases = [("verdict", verdict.status, headline(verdict), as_text(verdict))]
        cases += [(check.name, check.status, check.detail, check.detail) for check in verdict.checks]
        for case_name, status, message, body in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=f"gpuyard.{name}", name=printable(case_name))
            if status == "passed":
                ElementTree.SubElement(case, "system-out").text = printable(body)
            else:
                outcome = "failure" if status == "failed" else "skipped"
                ElementTree.SubElement(case, outcome, message=printable(message)).text = printable(body)
        suite.set("tests", str(len(cases)))
        suite.set("failures", str(len(suite.findall("*/failure"))))
        suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
