import gc
import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import botocore.session
import pytest
from hypothesis import settings

from tests.support import ROOT

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
# The provider SDKs hold a million objects, and rescanning them would take a third of the run.
gc.set_threshold(200_000)
# Each boto3 session would otherwise parse AWS's API models again, and EC2's alone is megabytes of JSON.
botocore.session.create_loader = cache(botocore.session.create_loader)

# No test may reach a real account, whatever the shell holds.
for name in [name for name in os.environ if name.startswith(("AWS_", "PULUMI_", "GPUYARD_STACK", "GPUYARD_OWNER"))]:
    del os.environ[name]
os.environ |= {
    **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "testing"),
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"), os.devnull),
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        # A test that borrows a running control plane takes seconds. One that runs Pulumi takes half a minute.
        is_quick = {"pool", "block"} & set(item.fixturenames) or item.get_closest_marker("promise")
        if item.get_closest_marker("bench") and not is_quick:
            item.add_marker("slow")
    # In parallel, the longest start first, so that no worker is left alone with one at the end.
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("long", "bench")])


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("GPUYARD_REFERENCE")
    if not folder:
        pytest.skip("GPUYARD_REFERENCE names no folder of reference data")
    return Path(folder)


@pytest.fixture
def start_bench():
    """The real engine and control plane, with a stack selected."""
    from gpuyard.project.files import Project
    from gpuyard.rehearsal.faults import Fault
    from tests.benches import bench

    with ExitStack() as exits:

        def start(*settings, stack="eks-b200-training", faults=(), project=ROOT):
            return exits.enter_context(bench(Project(project), stack, list(map(Fault.parse, faults)), settings))

        yield start
