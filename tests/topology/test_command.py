import json
import random

import pytest
import yaml

from tests.support import gpuyard, write_files
from tests.topology.nodes import CLIQUE, members, node, racks, topology


def test_four_layers_three_layers_and_no_data_make_one_tree():
    nodes = [
        node("ip-10-0-0-8.ec2.internal", "a", "b", "c", "d"),
        node("ip-10-0-0-9.ec2.internal", "a", "b", "c", "d"),
        node("older", "a", "b", "c"),
        node("cpu"),
    ]
    result = topology(nodes, "--plugin", "tree")
    assert result.stdout.splitlines() == [
        "SwitchName=root Switches=a,no-topology",
        "SwitchName=a Switches=b",
        "SwitchName=no-topology Nodes=cpu",
        "SwitchName=b Switches=c",
        "SwitchName=c Switches=c-nodes,d",
        "SwitchName=d Nodes=ip-10-0-0-[8-9]",
        "SwitchName=c-nodes Nodes=older",
    ]
    assert "warning: There is no network data for cpu" in result.stderr


def test_gke_and_oke_labels():
    gke = {f"cloud.google.com/gce-topology-{level}": level for level in ("block", "subblock", "host")}
    oke = {f"oci.oraclecloud.com/rdma.{level}_id": level for level in ("hpc_island", "network_block", "local_block")}
    nodes = [node("g", **gke), node("10.0.0.5", **oke), node("10.0.0.6", **dict.fromkeys(oke, "no-imds-data"))]
    found = members(topology(nodes).stdout)
    assert (found["subblock"], found["local_block"], found["no-topology"]) == ({"g"}, {"10.0.0.5"}, {"10.0.0.6"})


def test_switches_that_share_a_name_stay_apart():
    nodes = [node("w", "root", "1"), node("x", "b", "1"), node("y", "no-topology"), node("z")]
    assert sorted(map(sorted, members(topology(nodes).stdout).values()), key="".join) == [
        *(["w"], ["w"], ["w", "x", "y", "z"], ["x"], ["x"], ["y"], ["z"])
    ]


def test_aws_pages_alone_and_joined_to_a_node_list(tmp_path):
    pages = [
        {"Instances": [{"InstanceId": "i-0a", "NetworkNodes": ["nn-a", "nn-b"]}], "NextToken": "more"},
        {"Instances": [{"InstanceId": "i-0b", "NetworkNodes": None, "CapacityBlockId": None}]},
    ]
    files = {"both": "\n".join(map(json.dumps, pages)), "array": json.dumps(pages), "first": json.dumps(pages[0])}
    write_files(tmp_path, files)
    both, array, first = (gpuyard("topology", tmp_path / name) for name in files)
    assert (both.stdout, members(both.stdout)["root"]) == (array.stdout, {"i-0a", "i-0b"})
    assert ("NextToken" in both.stderr, "NextToken" in first.stderr) == (False, True)
    assert members(topology([node("gpu-1", instance="i-0a")], tmp_path / "both").stdout)["nn-b"] == {"gpu-1"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding):
    text = json.dumps({"items": racks(2, 2)}, indent=1).replace("\n", "\r\n")
    assert gpuyard("topology", "-", input=text.encode(encoding)).stdout == topology(racks(2, 2)).stdout


@pytest.mark.parametrize("plugin", ["tree", "block"])
def test_input_order_never_matters(plugin):
    nodes = [*racks(18, 17, 18), node("cpu")]
    outputs = {topology(random.Random(seed).sample(nodes, len(nodes)), "--plugin", plugin).stdout for seed in range(3)}
    assert len(outputs) == 1 != len(outputs.pop())


def test_blocks_follow_the_network_and_suggest_segments():
    result = topology([*racks(18, 17), node("cpu")], "--plugin", "block")
    assert result.stdout.splitlines() == [
        "# block001=uuid.1",
        "BlockName=block001 Nodes=r1-[00-16]",
        "# block002=uuid.0",
        "BlockName=block002 Nodes=r0-[00-17]",
        "BlockSizes=18,36",
    ]
    for text in ("--segment values: 1, 2, 3, 6, 9, 16, 18", "block001 (17). That needs Slurm 25.05", "domain for cpu"):
        assert text in result.stderr


@pytest.mark.parametrize(
    ("sizes", "default"),
    [([17], "18"), ([18, 16, 17], "18,36"), ([18, 5], "18,36"), ([9, 8, 9, 18], "9,18,36"), ([4, 3], "4,8")],
)
def test_missing_nodes_do_not_shrink_the_default(sizes, default):
    assert topology(racks(*sizes), "--plugin", "block").stdout.endswith(f"BlockSizes={default}\n")


def test_a_node_that_lacks_its_clique_stays_in_its_ultraserver():
    rack = {"topology.k8s.aws/ultraserver-id": "u-1"}
    nodes = [node("a", **rack, **{CLIQUE: "uuid.1"}), node("b", **rack)]
    assert members(topology(nodes, "--plugin", "block").stdout) == {"block001": {"a", "b"}}


def test_topology_yaml_holds_both_with_names_first_and_hostlists_as_text():
    flags = ["--plugin", "block", "--plugin", "tree", "--block-sizes", "18, 72", "--format", "yaml"]
    block, tree = yaml.safe_load(topology([*racks(2), node("007", "core", "1e3")], *flags).stdout)
    assert (list(block), block["cluster_default"], tree["cluster_default"]) == (
        ["topology", "cluster_default", "block"],
        True,
        False,
    )
    assert block["block"] == {"block_sizes": [18, 72], "blocks": [{"block": "block001", "nodes": "r0-[00-01]"}]}
    assert {"switch": "1e3", "nodes": "007"} in tree["tree"]["switches"]


def test_the_drawing():
    assert topology(racks(2, 1), "--format", "drawing").stdout.splitlines() == [
        "core (3)",
        "├─ leaf-8 (1) r1-00",
        "└─ leaf-9 (2) r0-[00-01]",
    ]


@pytest.mark.parametrize(
    ("nodes", "flags", "message"),
    [
        ([node("a", "s"), node("b", "s")], ["--plugin", "block"], "B200 node is its own domain"),
        *(
            (racks(18), ["--plugin", "block", "--block-sizes", sizes], "--block-sizes: ")
            for sizes in ("18,54", "0", "18,72,36", "x", "", "1,65536")
        ),
        (racks(2), ["--slurm-version", "newest"], "--slurm-version: 'newest' is refused"),
        (racks(2), ["--slurm-version", "2411"], "--slurm-version: '2411' is refused"),
        (racks(2), ["--slurm-version", "23.11", "--plugin", "block"], "Use --plugin tree"),
        (racks(2), ["--slurm-version", "24.11", "--format", "yaml"], "Use --format conf"),
        (racks(2), ["--slurm-version", "24.11", "--plugin", "block", "--plugin", "tree"], "Choose one"),
        (racks(18, 17), ["--slurm-version", "24.11", "--plugin", "block", "--block-sizes", "18"], "17 or less"),
        (racks(2), ["--block-sizes", "2"], "Add --plugin block"),
        ([node("a b", "s")], [], "The node 'a b' is refused"),
        ([node("a", "s\nSwitchName=x")], [], "The switch 's\\nSwitchName=x' of 'a' is refused"),
        ([node("a", "s" * 65)], [], "64 characters"),
        ([node("n" + "1" * 20)], [], "more than 19 digits"),
        ([node("a", **{CLIQUE: "x\n"}), node("b", **{CLIQUE: "x\n"})], ["--plugin", "block"], "NVLink domain 'x\\n'"),
        ([node("a.one"), node("a.two")], [], "'a.one' and 'a.two' have the same short name"),
        ([node("a", "s"), node("a", "t")], [], "'a' is listed twice"),
        ([], [], "there are no nodes"),
        ([{"kind": "Pod", "metadata": {"name": "a"}}], [], "not a list of nodes"),
        ([node("a", 5)], [], "not a list of nodes"),
    ],
)
def test_refusals(nodes, flags, message):
    result = topology(nodes, *flags)
    assert (result.exit_code, result.stdout, message in result.stderr) == (2, "", True), result.stderr


@pytest.mark.parametrize("case", ["01", "02", "03", "04", "05", "06"])
def test_nodes_are_grouped_as_topograph_groups_them(reference, case):
    given, expected = (
        next(reference.glob(f"topology/{case}-*.{part}.*")).read_text() for part in ("input", "expected")
    )
    document = json.loads(given)
    options = document["options"]
    for index, part in enumerate(options.get("topologies", {"": options}).values()):
        nodes = [item for item in document["nodes"] if item["name"] in part.get("nodes", [item["name"]])]
        flags = ["--plugin", part["plugin"].removeprefix("topology/")]
        if "topologies" in options:
            (ours,) = yaml.safe_load(
                gpuyard("topology", "-", "--format", "yaml", input=json.dumps({"nodes": nodes})).stdout
            )
            assert ours["tree"] == yaml.safe_load(expected)[index]["tree"]
        else:
            ours = members(gpuyard("topology", "-", *flags, input=given).stdout)
            ours.pop("root", None)
            assert sorted(map(sorted, ours.values())) == sorted(map(sorted, filter(None, members(expected).values())))


@pytest.mark.parametrize(
    ("version", "sizes"),
    [("24.05", "17,34"), ("slurm-wlm 24.11.5", "17,34"), ("25.05", "18,36"), ("slurm 26.05.0-0rc1", "18,36")],
)
def test_a_dead_tray_lowers_the_base_only_where_slurm_would_stop(version, sizes):
    result = topology(racks(18, 17), "--plugin", "block", "--slurm-version", version)
    assert result.stdout.endswith(f"BlockSizes={sizes}\n")
    assert ("warning" in result.stderr, "block001 (17)" in result.stderr) == (sizes == "17,34",) * 2


def test_the_text_null_is_no_capacity_block():
    def blocks(domain):
        instances = [{"InstanceId": f"i-{n}", "NetworkNodes": ["nn-a"], "CapacityBlockId": domain} for n in "ab"]
        return gpuyard("topology", "-", "--plugin", "block", input=json.dumps({"Instances": instances}))

    assert (blocks("null").exit_code, blocks("null").stderr) == (2, blocks(None).stderr)
    assert members(blocks("cr-1").stdout) == {"block001": {"i-a", "i-b"}}


@pytest.mark.parametrize(
    "keys",
    [
        [*(f"fabric.topograph.run/tier-{tier}" for tier in range(3)), "accelerator.topograph.run/domain"],
        [f"network.topology.nvidia.com/{level}" for level in ("leaf", "spine", "core", "accelerator")],
    ],
)
def test_topograph_labels_count_from_the_leaf(keys):
    labels = dict(zip(keys, ["low", "middle", "top", "rack"], strict=True))
    nodes = [node("a", **labels), node("b", **{keys[0]: "low"}), node("c", "cloud", **labels)]
    assert json.loads(topology(nodes, "--format", "json").stdout)["nodes"] == [
        {"name": "a", "switches": ["top", "middle", "low"], "domain": "rack"},
        {"name": "b", "switches": ["low"], "domain": ""},
        {"name": "c", "switches": ["cloud"], "domain": "rack"},
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_reads_as_json_does(encoding):
    nodes = [*racks(2, 2), node("007", "1e3", "true")]
    for text in (yaml.safe_dump({"items": nodes}), yaml.safe_dump(nodes), yaml.safe_dump_all([*nodes, None])):
        result = gpuyard("topology", "-", input=text.encode(encoding))
        assert (result.exit_code, result.stdout) == (0, topology(nodes).stdout)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("items:\n- a: b\n c: d", "nodes:3: this is neither JSON nor YAML"),
        ("items: \0", "nodes: this is neither JSON nor YAML"),
        ("items: !!python/name:os.getcwd", "nodes:1: this is neither JSON nor YAML"),
        ('{"items": [\n', "nodes:2: this is not JSON"),
        ("NAME STATUS\ngpu-1 Ready", "nodes: this is not a list of nodes"),
        ("Instances:\n- InstanceId: i-a\n" * 2, "nodes:3: a key is repeated"),
        ("a: &a [1]\nitems: *a", "nodes:2: YAML aliases"),
        pytest.param("- " * 100_000, "nodes:1: nested deeper", id="deep"),
    ],
)
def test_text_that_cannot_be_read(tmp_path, text, message):
    (tmp_path / "nodes").write_text(text)
    result = gpuyard("topology", tmp_path / "nodes")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_yaml_has_a_lower_limit_than_json():
    result = gpuyard("topology", "-", input="#" * (32 * 2**20 + 1))
    assert (result.exit_code, "limit of 32 MiB for YAML" in result.stderr) == (2, True)
