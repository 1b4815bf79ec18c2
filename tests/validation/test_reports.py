import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.verdict import Check, Pair, PastVerdict, Reason, Suspect, Verdict, worst
from gpuyard.validation.reports import terminal
from gpuyard.validation.reports.junit import as_junit
from gpuyard.validation.reports.page import as_html

HOSTILE = '"><script>[/bold]&{{7*7}}]]>\x1b[2J'
SHOWN = HOSTILE.replace("\x1b", "\ufffd")
VERDICT = Verdict(
    status="failed",
    simulated=True,
    pool="gpu",
    busbw=150,
    threshold=350,
    published_busbw=377,
    measured_at="2027-01-01T00:00:00Z",
    nodes=[HOSTILE, "b"],
    suspects=[HOSTILE],
    suspect_details=[Suspect(node=HOSTILE, instance_id="i-1", evidence=HOSTILE, replace_command=HOSTILE)],
    reasons=[Reason(code="hang", message=HOSTILE)],
    checks=[Check(name="a", status="passed"), Check(name=HOSTILE, status="not-run", detail=HOSTILE)],
    pairs=[Pair(round=2, nodes=(HOSTILE, "b"), busbw=None, healthy=False)],
    curve=[(0, 0), (1024, 1), (2**34, 150)],
)


def test_the_terminal_shows_text_as_text():
    output = io.StringIO()
    terminal.show(VERDICT, Console(file=output, width=200))
    assert SHOWN in output.getvalue()
    assert "\x1b" not in output.getvalue()
    assert "SIMULATED" in output.getvalue()


def test_junit_never_counts_a_check_that_did_not_run_as_a_pass():
    suite = ElementTree.fromstring(as_junit([VERDICT]))[0]
    assert [suite.get(name) for name in ("name", "tests", "failures", "skipped")] == ["gpu (simulated)", "3", "1", "1"]
    assert SHOWN in suite.find("*/failure").text


@pytest.mark.parametrize("status", ["pending", "busy", "skipped"])
def test_what_was_not_measured_is_no_pass_anywhere(status):
    verdict = Verdict(status=status)
    assert ElementTree.fromstring(as_junit([verdict])).find(".//skipped") is not None
    assert worst([Verdict(status="passed"), verdict]).exit_code == 3
    assert "not validated" in as_html([verdict])


def test_the_page_is_self_contained_and_shows_text_as_text():
    tags, attributes, words = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            words.append(data)

    Reader().feed(as_html([VERDICT]))
    assert "polyline" in tags
    assert not tags & {"script", "link", "img"}
    assert not attributes & {"src", "href"}
    assert {SHOWN, "threshold 350", "published 377", "fail"} <= set(words)


def test_a_narrow_terminal_breaks_no_name_and_no_command_and_ends_with_the_next_one():
    node, command = "ip-10-0-0-15.us-east-2.compute.internal", "terminate " * 12 + "i-1"
    suspect = Suspect(node=node, instance_id="i-1", evidence="slow " * 30, replace_command=command)
    reasons = [reason(code, f"{'Very ' * 8}slow: {node}.") for code in ("slow-in-node", "slow-fabric")]
    output = io.StringIO()
    console = Console(file=output, width=80, force_terminal=True, color_system=None)
    terminal.show_conclusion(Verdict(status="failed", suspect_details=[suspect], reasons=reasons), console, "mend it")
    lines = output.getvalue().splitlines()
    assert [line for line in lines if len(line) > 80] == [f"    Replace it (by hand): {command}"]
    assert (output.getvalue().count(node), lines[-1]) == (3, "Next: mend it")
    assert "Replace the node" not in output.getvalue()


def test_the_trend_is_drawn_against_the_threshold():
    past = PastVerdict(measured_at="then", status="failed", busbw=175, nodes=2, simulated=True)
    page = as_html([VERDICT.model_copy(update={"history": [past, past]})], {"gpu": "mend <it>"})
    assert (page.count('height="50.0"'), "threshold now 350" in page) == (2, True)
    assert "<pre>mend &lt;it&gt;</pre>" in page
