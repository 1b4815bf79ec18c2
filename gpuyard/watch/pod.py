"""The command of the watch's pod: `python -m gpuyard.watch.pod FOLDER`. FOLDER has the settings and the token."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from prometheus_client import REGISTRY, start_http_server

from gpuyard.kube.client import Kube
from gpuyard.repair.planning import Limits
from gpuyard.validation.reports.text import printable
from gpuyard.watch.loop import Watch
from gpuyard.watch.manifests import METRICS_PORT, NAMESPACE, SETTINGS_FILE, WatchSettings
from gpuyard.watch.metrics import WatchMetrics
from gpuyard.watch.notices import Teller


def main(folder: Path) -> None:
    settings = WatchSettings.model_validate_json((folder / SETTINGS_FILE).read_text())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # A container's first process has no default handler.
    if settings.identity_variable and settings.identity_variable not in os.environ:
        # A cloud gives a pod its role only as the pod is made, and a new role takes some seconds to be known.
        _say("watch", "This pod has not been given its cloud role, so it makes way for a new pod.")
        time.sleep(10)
        _connect(folder).delete(f"/api/v1/namespaces/{NAMESPACE}/pods/{os.environ['POD_NAME']}")
        sys.exit(1)

    def after_round() -> None:
        if not metrics.looked_at:  # The port is the pod's readiness, so it opens once the cluster has answered.
            start_http_server(METRICS_PORT, os.environ["POD_IP"])
        metrics.looked_at = time.time()
        if not watch.is_working:  # What is worth keeping is in the cluster.
            shutil.rmtree(watch.log_folder, ignore_errors=True)

    watch = Watch(
        [],
        lambda spec: spec.stack == settings.stack and spec.pool in settings.gpu_prices,
        Limits(settings.repair) if settings.repair else None,
        Teller(os.environ.get("GPUYARD_WEBHOOK"), lambda notice: _say("notice", notice.text), _say),
        _say,
        settings.interval,
        after_round=after_round,
    )
    metrics = WatchMetrics(lambda: watch.views, settings.gpu_prices)
    REGISTRY.register(metrics)
    watch.forever(lambda: _connect(folder))


def _connect(folder: Path) -> Kube:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    config = {
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "clusters": [{"name": "pod", "cluster": {"server": server, "certificate-authority": str(folder / "ca.crt")}}],
        "users": [{"name": "pod", "user": {"tokenFile": str(folder / "token")}}],
    }
    return Kube(json.dumps(config))


def _say(subject: str, message: str) -> None:
    print(printable(f"{subject}: {message}"), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
