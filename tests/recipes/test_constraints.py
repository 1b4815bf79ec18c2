from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from gpuyard.errors import InputError
from gpuyard.recipes.constraints import is_too_coarse, loosens, metric_floor, satisfies


@pytest.mark.parametrize(
    ("expression", "actual", "result"),
    [
        (">= 1.33.2", "v1.34.1-eks-abc", True),
        (">= 1.33.2", "1.33", True),
        ("> 1.33", "1.33.9", False),
        ("== 1.33", "v1.33.0", True),
        ("1.33.0", "v1.33.0", False),
        ("Ubuntu Pro", "Ubuntu Pro", True),
        ("!= rhel", "ubuntu", True),
        (">= 1.33 < 1.37", "1.37", False),
        (">= 1.33 < 1.37", "1.36", True),
        ("cos || ubuntu", "ubuntu", True),
        (">= 1.34.3-gke.1318000", "1.34.3-gke.1000000", False),
        (">= 1.34.3-gke.1318000", "1.34.4-gke.1", True),
    ],
)
def test_holds(expression, actual, result):
    assert satisfies(expression, actual) is result


@pytest.mark.parametrize("expression", ["", ">=", ">= soon", "1 ||", ">= 1.2.3.4", "=> 1.0", "≥ 1.0", ">= 0.9-x,<1.0"])
def test_a_malformed_expression_is_an_error(expression):
    with pytest.raises(InputError):
        satisfies(expression, "1.0")


PIECES = st.sampled_from([">=", "<", "==", "=", "||", " ", "1.33", "v1", "-gke.", ".", "-", "٣", "9" * 30, "\n"])
TEXTS = st.lists(PIECES, max_size=6).map("".join)


@given(TEXTS, TEXTS)
def test_any_expression_is_judged_or_refused_and_never_loosens_itself(expression, actual):
    assert not loosens(expression, expression, "K8s.server.version")
    with suppress(InputError):
        assert satisfies(expression, actual) == satisfies(f"{expression} || {expression}", actual)


def test_a_short_version_cannot_settle_a_longer_floor():
    assert is_too_coarse(">= 1.33.4", "1.33")
    assert not is_too_coarse(">= 1.33.4", "1.34")


@pytest.mark.parametrize(
    ("earlier", "later", "looser"),
    [(">= 1.33", ">= 1.9", True), (">= 1.33", ">= 1.33.1", False), ("< 1.37", ">= 1.33", True), ("a", "b", False)],
)
def test_loosens(earlier, later, looser):
    assert loosens(earlier, later, "K8s.server.version") is looser


def test_a_metric_floor_keeps_its_operator():
    assert metric_floor({"name": "bw", "value": ">= 349.5 GB/s"}, "GB/s") == (349.5, True)
    assert metric_floor({"name": "bw", "value": ">350"}, "GB/s") == (350, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"value": "350"},
        {"value": "<= 350"},
        {"value": ">= 0"},
        {"value": ">= 350 Gb/s"},
        {"value": ">= 1", "unit": "Gbps"},
    ],
)
def test_a_metric_floor_is_never_guessed(fields):
    with pytest.raises(InputError):
        metric_floor({"name": "bw", **fields}, "GB/s")
