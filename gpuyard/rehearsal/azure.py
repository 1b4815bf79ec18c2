"""The stand-in for pulumi-azure-native. It finds AKS clusters, and makes nothing."""

import base64
from typing import Any, NoReturn

from gpuyard.rehearsal.provider import Props, Rejected
from gpuyard.rehearsal.stand_in import Rig, StandIn


class Subscription:
    """Every name is a cluster, except `absent`."""

    def __init__(self, kubeconfig: str) -> None:
        self._kubeconfig = kubeconfig

    def configure(self, settings: Props) -> None:
        pass

    def invoke(self, token: str, args: Props) -> Props:
        if token != "azure-native:containerservice:listManagedClusterUserCredentials":
            raise Rejected("NotSimulated", f"the rehearsal cannot answer {token}")
        if args["resourceName"] == "absent":
            raise Rejected("ResourceNotFound", f"no such cluster in {args['resourceGroupName']}")
        return {"kubeconfigs": [{"name": "clusterUser", "value": base64.b64encode(self._kubeconfig.encode()).decode()}]}

    def replaces(self, kind: str, olds: Props, news: Props) -> list[str]:
        return []

    def check(self, kind: str, *_: Any, **__: Any) -> NoReturn:
        raise Rejected("NotSimulated", f"the rehearsal cannot make {kind}")

    compared = preview = create = read = update = delete = check


class Azure(StandIn):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self.providers = {"azure-native": Subscription(rig.plane.kubeconfig)}
