from pathlib import Path

import pytest

from gpuyard import InputError
from gpuyard.testing import CloudContract, Survey

CONFIG = {
    "neocloud:kubeconfig": "test-kubeconfig.yaml",
    "gpuyard:recipe": {"service": "neocloud", "accelerator": "b200", "intent": "training"},
    "gpuyard:pools": {"gpu": {"nodes": 2}},
}
LARGER_DISK = {"gpuyard:pools": {"gpu": {"nodes": 2, "diskGib": 500}}}


class TestNeocloud(CloudContract):
    config = CONFIG
    restarting_edit = LARGER_DISK
    project = Path(__file__).parent
    existing = Survey("v1.35.2", operator_namespace="provider-system", operator_version="v26.3.3")

    def test_the_providers_operator_is_left_alone(self) -> None:
        assert self.program.all("Release") == []

    def test_an_operator_that_is_too_old_is_refused(self) -> None:
        self.existing = Survey("v1.35.2", "provider-system", "v24.9.0")
        with pytest.raises(InputError, match=r"v24\.9\.0 does not meet"):
            self.declare()

    def test_its_own_setting_is_typed(self) -> None:
        with pytest.raises(InputError, match=r"pools\.gpu\.tier: .*'standard' or 'priority'"):
            self.declare({"gpuyard:pools": {"gpu": {"nodes": 2, "tier": "gold"}}})
