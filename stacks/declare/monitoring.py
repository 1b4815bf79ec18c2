"""What a stack adds to the monitoring chart: a volume for Prometheus, the watch's alerts, and the webhook."""

from dataclasses import replace
from importlib.resources import files
from typing import Any

import yaml

from gpuyard.components.kubernetes.prometheus_volume import LABEL, PROMETHEUS_VOLUME
from gpuyard.recipes.installation import Step
from gpuyard.stacks.config.loading import Stack
from gpuyard.support.trees import lookup, merged, plain

MONITORING = "kube-prometheus-stack"
_SECRET = "gpuyard-webhook"
_CLAIM = {
    "metadata": {"labels": {LABEL: "true"}},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "50Gi"}}},
}
_STORAGE = "prometheus.prometheusSpec.storageSpec"
# These three fire for ever on a control plane that a cloud runs.
_WORTH_POSTING = ['severity =~ "warning|critical"', 'alertname !~ "Kube(ControllerManager|Scheduler|Proxy)Down"']
_ESCAPED = 'reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;"'
_TEXT = "{{ range .Alerts }}{{ .Annotations.summary | " + _ESCAPED + " }}\n{{ end }}"


def gets_volume(stack: Stack, step: Step, *, owns_cluster: bool) -> bool:
    """Only a cluster of ours is sure to have a default StorageClass.

    A running Prometheus loses its history when it gets a volume, so an upgrade alone never adds one.
    """
    is_running = f"gpuyard-{MONITORING}" in stack.deployed.all("kubernetes:helm.sh/v3:Release")
    is_wanted = not is_running or stack.config.watch.enabled or bool(stack.deployed.all(PROMETHEUS_VOLUME))
    return is_wanted and owns_cluster and set(lookup(step.values, _STORAGE) or ()) <= {"volumeClaimTemplate"}


def with_monitoring(stack: Stack, step: Step, *, has_volume: bool) -> Step:
    watch, values = stack.config.watch, step.values
    if has_volume:
        has_own_size = lookup(values, f"{_STORAGE}.volumeClaimTemplate.spec.resources")
        ours = {"storageSpec": {"volumeClaimTemplate": _CLAIM}} | ({} if has_own_size else {"retentionSize": "40GB"})
        values = merged({"prometheus": {"additionalLabels": {LABEL: "true"}, "prometheusSpec": ours}}, values)
    if watch.enabled:
        added = yaml.safe_load_all(files("gpuyard.watch").joinpath("monitoring.yaml").read_text())
        step = replace(step, manifests=[*step.manifests, *added])
    if watch.enabled and watch.webhook:
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": _SECRET},
            "stringData": {"url": watch.webhook},
        }
        step = replace(step, pre_manifests=[*step.pre_manifests, secret])
        values = merged(values, {"alertmanager": _posting(values.get("alertmanager") or {}, watch.webhook)})
    return replace(step, values=plain(values))


def _posting(own: dict[str, Any], url: str) -> dict[str, Any]:
    """Alertmanager posts by itself, since one alert is that the watch is silent. The user's own routes stay."""
    url_file = f"/etc/alertmanager/secrets/{_SECRET}/url"
    # In Slack's format, Alertmanager takes any answer but Slack's own for a failure, and posts again and again.
    post = (
        {"slack_configs": [{"api_url_file": url_file, "send_resolved": True, "text": _TEXT}]}
        if url.startswith("https://hooks.slack.com/")
        else {"webhook_configs": [{"url_file": url_file}]}
    )
    ours = {"receiver": "gpuyard", "matchers": _WORTH_POSTING, "group_by": ["alertname", "pool"], "continue": True}
    # Once a route has matched, the root's receiver gets the alert only through a route of its own.
    routes = [ours, *lookup(own, "config.route.routes", [{"receiver": "null", "matchers": ['alertname = "Watchdog"']}])]
    routes.append({"receiver": lookup(own, "config.route.receiver", "null")})
    receivers = [*lookup(own, "config.receivers", [{"name": "null"}]), {"name": "gpuyard", **post}]
    return {
        "alertmanagerSpec": {"secrets": [*lookup(own, "alertmanagerSpec.secrets", []), _SECRET]},
        "config": {"route": {"routes": routes}, "receivers": receivers},
    }
