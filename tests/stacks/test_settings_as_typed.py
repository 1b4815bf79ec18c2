"""A setting means what was typed, or is refused."""

from datetime import UTC, datetime

import pytest

from gpuyard.cli.pools import Connection
from gpuyard.errors import InputError
from gpuyard.project.files import Project
from gpuyard.stacks.config.stack_file import load_file
from gpuyard.support.timestamps import instant
from tests.aws_mocks import eks_stack
from tests.support import gpuyard, overlay, write_files


def stack_file(lines="", pool="", recipe=""):
    return (
        "config:\n  aws:region: us-east-2\n"
        f"  gpuyard:recipe: {{service: eks, accelerator: b200, intent: training, {recipe}}}\n"
        f"  gpuyard:pools: {{gpu: {{nodes: 2, {pool}}}}}\n  {lines}\n"
    )


@pytest.fixture
def config(tmp_path):
    def read(*lines, **parts):
        write_files(tmp_path, {"Pulumi.yaml": {"name": "gpuyard"}, "Pulumi.s.yaml": stack_file(*lines, **parts)})
        return load_file(Project(tmp_path), "s").config

    return read


@pytest.mark.parametrize("text", ["0123", "089", "0x1F", "0o17", "1_000", "1e3", "1.0", "+5", "True", "2027-01-31"])
def test_text_that_yaml_would_change_needs_quotes(config, text):
    with pytest.raises(InputError) as caught:
        config(f"gpuyard:tags: {{cost-center: {text}}}")
    assert caught.value.problems[0].startswith(f"tags.cost-center: YAML reads {text} as ")
    assert caught.value.problems[0].endswith(f'"{text}". (Pulumi.s.yaml:5)')
    assert config(f"gpuyard:tags: {{a: '{text}', b: !!str {text}}}").tags == {"a": text, "b": text}


@pytest.mark.parametrize("text", ["7", "-7", "0", "true", "yes", "off", "12:30", "1.2.3", "1234-56-78"])
def test_text_that_arrives_whole_needs_none(config, text):
    assert config(f"gpuyard:tags:\n    a: {text}").tags == {"a": text}


@pytest.mark.parametrize(
    ("parts", "path"),
    [
        ({"lines": "tags: {0123: a}"}, "tags.0123"),
        ({"lines": "acme:own: &own {a: &n 0123}\n  gpuyard:tags: {<<: *own}"}, "tags.a"),
        ({"lines": "gpuyard:testbed: {id: 1e3}"}, "testbed.id"),
        ({"lines": "gpuyard:cluster: {name: 0123}"}, "cluster.name"),
        ({"lines": "gpuyard:expiry: {at: 2099-01-31 18:00:00}"}, "expiry.at"),
        ({"pool": "labels: {rack: 010}"}, "pools.gpu.labels.rack"),
        ({"pool": "selector: {rack: 010}"}, "pools.gpu.selector.rack"),
        ({"pool": "fabric: {env: {MASK: 0x1F}}"}, "pools.gpu.fabric.env.MASK"),
        ({"pool": "diskGib: 0500"}, "pools.gpu.diskGib"),
        ({"recipe": "mixins: [01]"}, "recipe.mixins[0]"),
    ],
)
def test_that_holds_wherever_it_is_written(config, parts, path):
    with pytest.raises(InputError) as caught:
        config(**parts)
    (problem,) = caught.value.problems
    assert problem.startswith(f"{path}: ")
    assert "(Pulumi.s.yaml:" in problem


def test_numbers_switches_and_helm_values_are_left_to_yaml(config):
    lines = "gpuyard:validation: {minBusbw: 3.5e2, required: True}\n  gpuyard:cluster: {version: 1.36}"
    read = config(lines, pool="diskGib: 1_000", recipe="overrides: {gpu-operator: {mode: 0755}}")
    assert (read.validation.min_busbw, read.pools["gpu"].disk_gib, read.cluster.version) == (350, 1000, "1.36")


@pytest.mark.parametrize("text", ["2027-01-31 18:00:00 +0000 UTC", "2027-01-31 20:00:00 +0200 +0200"])
def test_an_unquoted_deadline_is_read_as_pulumi_hands_it_over(text):
    assert instant(text) == datetime(2027, 1, 31, 18, tzinfo=UTC)


@pytest.mark.parametrize("blank", ["", "null", "' '"])
@pytest.mark.parametrize(
    "path",
    [
        *("expiry", "expiry.at", "cluster.publicCidrs", "cluster.name", "kmsKeyArn", "mirror", "attach.kubeconfig"),
        *("attach.context", "iam.permissionsBoundary", "network.subnetIds", "validation.required", "testbed.id"),
        "storage.serviceAccount",
    ],
)
def test_a_blank_never_means_an_unsafe_default(config, path, blank):
    with pytest.raises(InputError) as caught:
        config("gpuyard:" + path.replace(".", ":\n    ") + f": {blank}")
    (problem,) = caught.value.problems
    assert problem.startswith(f"{path}: it is empty, so ")


def test_nor_on_demand_nodes_or_a_lost_tag(config):
    with pytest.raises(InputError, match=r"(?s)pools\.gpu\.reservation: it is empty.*tags\.team: it is empty"):
        config("gpuyard:tags: {team: }", pool="reservation: ")


def test_other_blanks_mean_the_default(config):
    assert config("gpuyard:validation: {timeout: }\n  gpuyard:tags:", pool="zone: ") == config()


def test_that_holds_at_every_depth(config):
    assert config("gpuyard:iam: ''\n  gpuyard:tags: ''") == config(), "Pulumi gives a top-level blank as empty text"
    assert config(pool="diskGib: ") == config()
    assert config("gpuyard:storage: {shared: {sizeGib: 1200, throughput: }}").storage.shared.throughput == 1000


@pytest.mark.parametrize(
    ("edits", "path"),
    [
        ({"pools.spare": None}, "pools.spare"),
        ({"storage.datasets": {"web": None}}, "storage.datasets.web"),
        ({"instanceTypes": {"mine": None}}, "instanceTypes.mine"),
        ({"pools.gpu.labels": {"team": None}}, "pools.gpu.labels.team"),
    ],
)
def test_a_blank_entry_is_never_dropped(edits, path):
    with pytest.raises(InputError) as caught:
        eks_stack(edits)
    assert caught.value.problems == (f"{path}: it is empty. Give a value, or remove it.",)


def test_a_wait_that_the_timeout_would_cut_is_refused(config):
    with pytest.raises(InputError, match=r'validation\.nodeWait: "2h" is refused.*validation\.timeout, which is 1h'):
        config("gpuyard:validation: {nodeWait: 2h}")
    for right in ("timeout: 20m", "nodeWait: 2h, timeout: 3h", "nodeWait: 2h, enabled: false"):
        assert config(f"gpuyard:validation: {{{right}}}")


def test_so_is_the_flag(monkeypatch):
    monkeypatch.setattr("gpuyard.cli.validate.connect", lambda *_: Connection(None, {}, None))
    done = gpuyard("validate", "--selector", "a=b", "--nodes", "1", "--node-wait", "2h")
    assert (done.exit_code, "longer --timeout" in done.stderr) == (2, True)


@pytest.mark.parametrize("file", [".gitkeep", "mine.yaml.txt", "components/mine.yaml"])
def test_a_data_folder_with_no_effect_is_refused(config, tmp_path, file):
    write_files(tmp_path / "data", {file: overlay("mine")})
    with pytest.raises(InputError, match="contains no overlay"):
        config(recipe="data: data")


@pytest.mark.parametrize("file", ["gpu-operator/values-aks.yaml", "kueue/values.yaml"])
def test_one_that_holds_only_values_is_not(config, tmp_path, file):
    write_files(tmp_path / "data/components", {file: {"a": 1}})
    assert config(recipe="data: data").recipe.data == "data"


def test_a_rehearsal_looks_before_pulumi_rewrites_the_file(tmp_path, monkeypatch):
    files = {"Pulumi.yaml": {"name": "gpuyard"}, "Pulumi.s.yaml": stack_file("gpuyard:tags: {a: 0123}")}
    monkeypatch.chdir(write_files(tmp_path, files))
    assert "YAML reads 0123 as 83" in gpuyard("rehearse", "s").stderr
    assert "Pulumi would store +1555 as 1555" in gpuyard("rehearse", "s", "--set", "tags.phone=+1555").stderr


@pytest.mark.bench
def test_the_engine_hands_over_83_and_the_program_still_refuses(start_bench):
    bench = start_bench()
    file = bench.project.stack_file("eks-b200-training")
    lines = "config:\n  gpuyard:tags: {cost-center: 0123}\n  gpuyard:expiry: {at: 2099-01-31T18:00:00Z}\n"
    text = file.read_text().replace("config:\n", lines)
    file.write_text(text)
    assert "tags.cost-center: YAML reads 0123 as 83" in bench.pulumi("preview").output
    file.write_text(text.replace("0123", "'0123'"))
    assert (quoted := bench.pulumi("preview")).ok, quoted.output
