"""Google Cloud in a rehearsal: the provider, and the command that gives a kubeconfig its token."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpuyard.rehearsal.gcp.project import PROJECT, GoogleProject
from gpuyard.rehearsal.stand_in import Remains, Rig, StandIn


class Google(StandIn):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self.project = GoogleProject(rig.kubelet, rig.kubernetes, rig.presence, rig.faults)
        self.providers = {"gcp": self.project}
        self.commands = {"gke-gcloud-auth-plugin": f"#!/bin/sh\nexec cat {rig.presence.quoted_folder}/*\n"}

    def supply(self, config: Mapping[str, Any]) -> Iterable[str]:
        return [f"gcp:project={PROJECT}"] if "gcp:region" in config and "gcp:project" not in config else []

    def remains(self) -> Remains:
        return Remains([f"{item.kind} {item.id}" for item in self.project.resources.values()])
