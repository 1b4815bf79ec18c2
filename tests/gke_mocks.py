"""The shipped GKE stack on Pulumi's mocks."""

from gpuyard.rehearsal.gcp.project import look_up
from gpuyard.testing import declare_stack
from tests.support import edited, shipped

STACK = "gke-b200-training"
CONFIG = {**shipped(STACK), "gcp:project": "ours"}


def computed(type, name, inputs):
    cluster = {"endpoint": "127.0.0.1:1", "masterAuth": {"clusterCaCertificate": "Q0E="}}
    return {"name": inputs.get("name", name), "email": name, "member": name, "managedInstanceGroupUrls": [], **cluster}


def gke_stack(edits=None, lookup=look_up, **options):
    return declare_stack(edited(CONFIG, edits), computed, lookup, **options)
