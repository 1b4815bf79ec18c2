"""State holds import paths and English labels. A release that changes one cannot read what users have stored."""

import base64
import json
import pickle
import pkgutil
import re

import pytest
from pulumi import dynamic

from gpuyard.testing import Survey, declare_stack
from tests.aws_mocks import eks_stack
from tests.gke_mocks import gke_stack
from tests.released import FIXTURES, RELEASES, STACKS, released_on_mocks
from tests.support import KUBECONFIG, edited, shipped

STORED = "".join(path.read_text() for path in sorted(FIXTURES.glob("*.json")))
PICKLED_PROVIDERS = sorted(set(re.findall(r'"__provider": ?"([^"]+)"', STORED)))
NAMED_CLASSES = sorted(set(re.findall(r"gpuyard(?:\.\w+)+:\w+", STORED)))


def test_every_stored_provider_loads():
    providers = [pickle.loads(base64.b64decode(text)) for text in PICKLED_PROVIDERS]
    assert len(providers) >= 7
    assert all(isinstance(provider, dynamic.ResourceProvider) for provider in providers)


def test_every_stored_class_name_resolves():
    assert NAMED_CLASSES
    assert all(isinstance(pkgutil.resolve_name(name), type) for name in NAMED_CLASSES)


def declared_today(suffix):
    stack, settings = STACKS[suffix]
    config = edited(shipped(stack), dict(setting.split("=") for setting in settings) | {"validation.repair": 0})
    if suffix == "-lab":  # Only state says that a roll is open.
        return released_on_mocks(suffix, release="0.3.0")
    if suffix == "-gke":
        return gke_stack()
    if suffix == "-attach":
        config["gpuyard:attach"] = {"kubeconfig": json.dumps(KUBECONFIG)}
        return declare_stack(config, existing=Survey("v1.35.0"))
    return eks_stack(config)


@pytest.mark.parametrize(("release", "suffix"), [(release, end) for release, ends in RELEASES.items() for end in ends])
def test_every_label_in_a_stored_guard_record_is_still_produced(release, suffix):
    """The guard compares only the labels that both records have, so a reworded one would stop guarding."""
    resources = json.loads((FIXTURES / f"state-{release}{suffix}.json").read_text())["deployment"]["resources"]
    (guard,) = [item for item in resources if item["type"].endswith(":RestartGuard")]
    stored = json.loads(guard["inputs"]["digests"])["gpu"]["settings"]
    today = json.loads(declared_today(suffix).one("RestartGuard").inputs["digests"])["gpu"]["settings"]
    assert stored.keys() <= today.keys()
    # These keys are phrases too. Under another one, a remembered zone or image would be looked up again.
    for label in stored.keys() & {"pools.gpu.zone", "pools.gpu.image"}:
        assert today[label][0] == stored[label][0], label


@pytest.mark.parametrize(("release", "suffix"), [(release, end) for release, ends in RELEASES.items() for end in ends])
def test_every_stored_component_is_still_declared_under_its_urn(release, suffix):
    """A resource under another URN would be deleted and made again."""
    stored = (FIXTURES / f"state-{release}{suffix}.urns").read_text().splitlines()
    ours = {urn.split("::", 2)[2] for urn in stored if "gpuyard:" in urn.split("::")[2] and "/code-" not in urn}
    assert ours
    assert ours - {item.urn.split("::", 2)[2] for item in declared_today(suffix).resources} == set()
