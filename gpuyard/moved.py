"""Keep the import paths of earlier releases working after their modules have moved."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# By old module, where its names are now. `module:name=old` is one that was also renamed.
MOVED = {
    "aws_clients": "stacks.eks.clients",
    "cli.gate": "cli.validate cli.status",
    "doctor.account": "stacks.eks.preflight.account:AccountChecks=Doctor",
    "doctor.findings": "stacks.preflight stacks.eks.preflight.account",
    "doctor.quota": "stacks.eks.preflight.quota",
    "rehearsal.aws.terminate": "rehearsal.aws.node_commands:act=terminate",
    "stacks.registry": "clouds",
    "stacks.stubs": "stacks.aks.definition:refuse=aks stacks.oke.definition:refuse=oke",
    "testbed.listing": "stacks.eks.sweep.listing",
    "testbed.ownership": "stacks.eks.sweep.ownership",
    "testbed.sweep": "stacks.eks.sweep.deletion",
    "validation.fabric": (
        "fabric.profile clouds stacks.eks.fabric stacks.gke.fabric "
        "stacks.aks.definition:AKS_FABRIC=AKS stacks.oke.definition:OKE_FABRIC=OKE"
    ),
    "validation.fabric_pod": "fabric.pod",
    "validation.kube": "kube.client",
    "validation.kubeconfig": "kube.kubeconfig",
    "validation.survey": "kube.survey",
    "validation.watching": "kube.watching",
}


class MovedModules:
    """An import finder and loader. Python asks it last, so it costs the other imports nothing."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith("gpuyard.") and name.partition(".")[2] in MOVED else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = [home.partition(":") for home in MOVED[module.__name__.partition(".")[2]].split()]

        def find(name: str) -> Any:
            for path, _, renaming in () if name.startswith("__") else homes:
                new, _, old = renaming.partition("=")
                home = importlib.import_module(f"gpuyard.{path}")
                if name == old or (not old and hasattr(home, name)):
                    return getattr(home, new or name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        module.__dict__["__getattr__"] = find


def install() -> None:
    finder: Any = MovedModules()
    sys.meta_path.append(finder)
