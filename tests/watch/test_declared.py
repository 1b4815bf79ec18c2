"""What a stack with a watch declares, and its alerts in Prometheus's own tool."""

import json
import re
import shutil

import pytest
import yaml

from gpuyard.errors import InputError
from gpuyard.watch.package import REQUIREMENTS, packed_code
from tests.aws_mocks import eks_stack
from tests.released import released_on_mocks
from tests.support import ROOT
from tests.test_aws_policy import IAM
from tests.training.test_monitoring import promtool

URL = "https://hooks.example.com/hunter2"
WATCH = {"watch.enabled": True, "recipe.mixins": ["monitoring"]}
_, RULES, DASHBOARD = yaml.safe_load_all((ROOT / "gpuyard/watch/monitoring.yaml").read_text())
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def test_the_code_fits_in_a_config_map_and_is_pinned_as_the_project_is():
    assert len(packed_code()[0]) + REQUIREMENTS.stat().st_size < 0.7 * 2**20
    pinned, own = (
        dict(re.findall(r"(?m)^([\w-]+)==(\S+)", path.read_text()))
        for path in (REQUIREMENTS, ROOT / "requirements.txt")
    )
    assert {name: pinned[name] for name in pinned.keys() & own.keys()}.items() <= own.items(), "make watch-requirements"


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"mirror": "registry.example.com"}, "watch.image: missing"),
        ({"watch.repair": 1, "pools.gpu.autoRepair": True}, "with watch.repair too"),
        ({"watch.webhook": "hooks.example.com/hunter2"}, "watch.webhook: the value is refused"),
    ],
)
def test_what_cannot_work_is_refused(edits, said):
    with pytest.raises(InputError, match=said):
        eks_stack(WATCH | edits)


def test_the_role_follows_the_stacks_rules_and_the_webhook_is_only_in_secrets():
    program = eks_stack(WATCH | {"watch.repair": 1, "watch.webhook": URL, "iam.path": "/platform/"})
    assert program.one("Role", "gpuyard-watch").inputs["path"] == "/platform/"
    statements = json.loads(program.one("RolePolicy", "gpuyard-watch").inputs["policy"])["Statement"]
    for statement in statements:
        assert all(IAM.actions.action_exists(*action.split(":")) for action in statement["Action"])
        assert "Condition" in statement or all(":Describe" in action for action in statement["Action"])
    holders = {item.kind for item in program.resources if "hunter2" in json.dumps(item.inputs, default=vars)}
    assert holders == {"Secret"}


@pytest.mark.parametrize(("url", "kind"), [(URL, "webhook_configs"), ("https://hooks.slack.com/x", "slack_configs")])
def test_a_bigger_volume_is_still_ours_to_delete_and_only_slack_gets_slacks_format(url, kind):
    claim = {"volumeClaimTemplate": {"spec": {"resources": {"requests": {"storage": "200Gi"}}}}}
    bigger = {"kube-prometheus-stack": {"prometheus": {"prometheusSpec": {"storageSpec": claim}}}}
    program = eks_stack(WATCH | {"recipe.overrides": bigger, "watch.webhook": url})
    values = json.loads(program.one("Release", "gpuyard-kube-prometheus-stack").inputs["valueYamlFiles"][0].text)
    own = values["prometheus"]["prometheusSpec"]
    assert own["storageSpec"]["volumeClaimTemplate"]["metadata"]["labels"] == {"gpuyard/prometheus": "true"}
    assert ("200Gi" in str(own), own.get("retentionSize") == "40GB") == (True, False)
    assert program.one("PrometheusVolume")
    assert kind in values["alertmanager"]["config"]["receivers"][-1]


def test_a_running_pool_does_not_start_to_hold_its_nodes_when_the_watch_is_turned_on():
    def taints(program):
        return [taint["key"] for taint in program.one("NodeGroup", "gpu-nodes").inputs["taints"]]

    assert taints(eks_stack(WATCH)) == ["nvidia.com/gpu", "gpuyard/untested"]
    assert taints(released_on_mocks("", WATCH)) == ["nvidia.com/gpu"]


@needs_promtool
@pytest.mark.parametrize(
    ("series", "alert"),
    [
        ({}, None),
        ({"gpuyard_last_look_timestamp_seconds": "0+60x20 1200x60"}, "GpuWatchSilent"),
        ({"gpuyard_last_look_timestamp_seconds": "0+60x20 stale"}, "GpuWatchSilent"),
        ({'gpuyard_nodes{pool="a",state="quarantined"}': "1x80"}, "GpuNodeQuarantined"),
        ({'gpuyard_nodes{pool="a",state="missing"}': "1x80"}, "GpuNodeMissing"),
        ({'gpuyard_nodes{pool="a",state="missing"}': "0x60 1x20"}, None),
        ({'gpuyard_look_failing{pool="a"}': "1x80"}, "GpuWatchFailing"),
        ({'gpuyard_held_nodes{pool="a"}': "1x80"}, "GpuNodeHeld"),
        ({'gpuyard_repair_stopped{pool="a"}': "1x80"}, "GpuRepairStopped"),
        ({'gpuyard_reservation_end_timestamp_seconds{pool="a"}': "80000x80"}, "GpuReservationEnding"),
        ({'gpuyard_reservation_end_timestamp_seconds{pool="a"}': "99000x80"}, None),
        ({'gpuyard_idle_gpus{pool="a"}': "8x80"}, "GpusIdle"),
        ({'gpuyard_idle_gpus{pool="a"}': "8x40 0 8x39"}, None),
        ({'DCGM_FI_DEV_GPU_UTIL{exported_namespace="ml",exported_pod="shell"}': "0x80"}, "GpusHeldIdle"),
    ],
)
def test_each_alert_fires_for_its_cause_alone(tmp_path, series, alert):
    given = {"gpuyard_last_look_timestamp_seconds": "0+60x80", **series}
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "80m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [{"series": name, "values": values} for name, values in given.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    files = {"rules.yaml": RULES["spec"], "test.yaml": {"rule_files": ["rules.yaml"], "tests": [test]}}
    promtool(tmp_path, files, "test", "rules", "test.yaml")


@needs_promtool
def test_every_panel_has_a_query_that_prometheus_accepts(tmp_path):
    panels = json.loads(DASHBOARD["data"]["gpuyard-watch.json"])["panels"]
    rules = [{"record": f"panel{item['id']}", "expr": item["targets"][0]["expr"]} for item in panels]
    promtool(tmp_path, {"rules.yaml": {"groups": [{"name": "panels", "rules": rules}]}}, "check", "rules", "rules.yaml")
