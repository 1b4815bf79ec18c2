import pytest
from ClusterShell.NodeSet import expand
from hypothesis import given, strategies as st

from gpuyard.topology.hostlist import compress

NAMES = st.builds(
    lambda prefix, number, width, tail: f"{prefix}{number:0{width}}{tail}",
    st.sampled_from(["gpu-", "n", "10.0.1.", "a1b", ""]),
    st.integers(0, 12) | st.integers(97, 102),
    st.integers(1, 4),
    st.sampled_from(["", "", "", "x"]),
)


@pytest.mark.parametrize(
    ("names", "hostlist"),
    [
        ("n08 n09 n10", "n[08-10]"),
        ("n9 n10 n12", "n[9-10,12]"),
        ("gpu-10 gpu-010 gpu-011", "gpu-[10,010-011]"),
        ("n n1 n2", "n,n[1-2]"),
        ("ip-8.ec2.internal ip-9.ec2.internal", "ip-8.ec2.internal,ip-9.ec2.internal"),
    ],
)
def test_padding_is_kept_and_nothing_follows_a_bracket(names, hostlist):
    assert compress(names.split()) == hostlist


@given(st.lists(NAMES, max_size=60))
def test_hostlists_round_trip_in_any_order(names):
    assert sorted(expand(compress(names))) == sorted(set(names))
    assert compress(names) == compress(reversed(names))
