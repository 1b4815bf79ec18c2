"""The logs of a pool's last few failed node tests and repairs, kept in the cluster so that they outlive any machine."""

from gpuyard.kube.client import Kube, name_of
from gpuyard.support import clock
from gpuyard.validation.records.config_maps import CONFIG_MAPS, EVIDENCE_LABEL, put

KEPT = 10


def keep_logs(kube: Kube, key: str, about: str, files: dict[str, str]) -> None:
    """Store the files in the ConfigMap `evidence-<pool>-<n>`, in place of the oldest."""
    stored = kube.items(CONFIG_MAPS, labelSelector=f"{EVIDENCE_LABEL}={key}")
    saved_at = {name_of(item): item.get("data", {}).get("saved-at", "") for item in stored}
    name = min((f"evidence-{key}-{number}" for number in range(KEPT)), key=lambda name: saved_at.get(name, ""))
    parts = {"saved-at": clock.now().isoformat(), "about": about}
    put(kube, {"name": name, "labels": {EVIDENCE_LABEL: key}}, parts, files)
