"""Every reason that a verdict can give: what it means, its remedy, and what to do to a node that shows it.

docs/failures.md is generated from this table.
"""

from typing import NamedTuple

from gpuyard.validation.model.verdict import Action, Reason


class Code(NamedTuple):
    meaning: str
    remedy: str = ""
    action: Action | None = None
    """None if this code never makes a node a suspect."""


_AGAIN = "Validate again."
_REBOOT = "Reboot the node, and replace it if this comes back."
_REPLACE = "Replace the node, and validate again."
NODE_REMEDIES = (_REBOOT, _REPLACE)

CODES = {
    # Nothing was measured.
    "disabled": Code("validation.enabled is false"),
    "empty-pool": Code("The pool has no nodes"),
    "not-started": Code("The pool's Capacity Block has not started", "Run `pulumi up` once its nodes have arrived."),
    "rolling": Code(
        "The pool is halfway through a roll, so it is not measured as a whole", "`gpuyard roll --yes` goes on."
    ),
    "busy": Code(
        "Other pods are using the pool's GPUs", "Nothing was evicted. Validate again once they have finished."
    ),
    "unfinished": Code("A validation is running, or was interrupted", _AGAIN),
    "stale": Code("The nodes or the settings have changed since the last verdict", _AGAIN),
    "no-record": Code("The cluster has no verdict for the pool", "Run `gpuyard validate`."),
    "no-capacity": Code("The cloud had no instances, or the quota is too low", "Try again, or use a reservation."),
    "not-reached": Code("The update failed before the gate", "Read the update's error."),
    "gpus-shared": Code(
        "A node's GPUs are time-sliced or split with MIG, so the node is neither tested nor blamed",
        "To test the node, turn the sharing off. To test the other nodes, name them with --node.",
    ),
    "needs-partner": Code(
        "A node passed alone, but its fault showed only beside other nodes", "Test it together with idle nodes."
    ),
    "cluster-error": Code(
        "The Kubernetes API did not answer, or refused",
        "Check the credentials and the route to the cluster's endpoint, and validate again.",
    ),
    # The nodes, as Kubernetes sees them.
    "missing-node": Code(
        "Fewer nodes have joined than are configured",
        "Read the node group's health and scaling activity, then the boot log of any instance that is running.",
    ),
    "extra-node": Code(
        "More nodes have the pool's labels than are configured",
        "Let the pool finish scaling in, or remove the label from nodes that are not part of it.",
    ),
    "node-not-ready": Code("A node is not Ready", "Read `kubectl describe node`.", "reboot"),
    "node-lost": Code("A node left the cluster during the test", "Validate again once the pool is whole."),
    "node-cordoned": Code("A node is cordoned", "Run `kubectl uncordon` once its work is done."),
    "disk-pressure": Code("A node is short of disk, and evicts pods", "Free its disk, or raise diskGib.", "none"),
    "node-condition": Code("A health agent on the node reports a fault", "Read `kubectl describe node`.", "replace"),
    "driver-upgrading": Code(
        "A node's driver is being upgraded", "Let gpu-operator finish. It waits for GPU pods to end."
    ),
    "missing-gpu": Code(
        "A node has fewer GPUs than it should",
        "With none, read gpu-operator's pods on the node. With too few, look for Xid in its kernel log.",
        "reboot",
    ),
    "fabric-devices": Code(
        "A node advertises too few fabric devices",
        "With none, check that the device plugin runs there, or that the cluster has that network. "
        "Otherwise check the node's interfaces.",
        "replace",
    ),
    "operand-down": Code("One of gpu-operator's pods keeps crashing on a node", "Read that pod's log.", "none"),
    "check-failed": Code("One of the recipe's checks fails", "Read that pod's log."),
    "pool-changed": Code("Nodes came, went or rebooted during the test", _AGAIN),
    # The test pods.
    "no-pod-address": Code(
        "A node cannot give a pod an IP address",
        "Check the subnet's free addresses, and the log of the network plugin's pod on that node.",
        "none",
    ),
    "mount-failed": Code(
        "A node cannot mount, read or write the stack's storage",
        "Read the log of the CSI driver's pod on that node. Lustre needs TCP 988 and 1018 to 1023, and a bucket its "
        "role.",
        "none",
    ),
    "admission-refused": Code(
        "The cluster refused the test pods",
        "Allow root pods with the IPC_LOCK capability in the gpuyard namespace, and check its quotas.",
    ),
    "unschedulable": Code(
        "A test pod fits on no node",
        "Remove extra taints from the pool's nodes, and leave 32 GiB of memory free on each.",
    ),
    "image-pull": Code(
        "A node cannot pull the test image", "Check validation.image, and the nodes' route and rights to its registry."
    ),
    "pod-failed": Code("A test pod could not start", "Read the node's events, and the device plugins' logs there."),
    "pod-evicted": Code("A test pod was evicted or deleted", "Read the node's events, and validate again."),
    "job-deleted": Code(
        "Something deleted the test's Job", "Find what cleans up the gpuyard namespace, and validate again."
    ),
    "deadline": Code(
        "The test pods had not all started in time",
        "Read the nodes' events. If the image is still being pulled, run again or raise validation.timeout.",
    ),
    "oom": Code(
        "A test pod ran out of memory",
        "The pod sets no memory limit. Look for a LimitRange or a policy that adds one; it needs 32 GiB.",
    ),
    "no-report": Code("A test pod printed nothing of its GPUs", "Check that the image has bash."),
    "log-unread": Code(
        "A test pod's log could not be fetched, so its node is neither passed nor blamed",
        "Check that the API server reaches that node's kubelet on port 10250, and validate again.",
    ),
    # Each GPU.
    "gpu-needs-reset": Code("A GPU asks for a reset, or has a memory repair pending", _REBOOT, "reboot"),
    "gpu-ecc": Code("A GPU has had an uncorrectable memory error since it started", _REBOOT, "reboot"),
    "gpu-memory-failed": Code("A GPU's memory cannot be repaired", _REPLACE, "replace"),
    "gpu-slowdown": Code("A GPU's hardware is throttling its clocks, because of heat or power", _REPLACE, "replace"),
    "pcie-width": Code("A GPU's PCIe link is narrower than its peers'", _REPLACE, "replace"),
    "nvlink-down": Code("A GPU has NVLinks down", _REBOOT, "reboot"),
    "dcgm-failed": Code(
        "DCGM's diagnostic found a fault in the hardware. Its error decides the action", _REBOOT, "reboot"
    ),
    "dcgm-unread": Code(
        "DCGM's diagnostic was asked for, and gave no result", "Read its saved log, or raise validation.timeout."
    ),
    "slow-in-node": Code(
        "A node's own all-reduce is far below its peers', or the published figure", _REPLACE, "replace"
    ),
    "slow-fabric": Code("A node's own fabric adapters are far slower than its peers'", _REPLACE, "replace"),
    "node-test-failed": Code("A test inside one node failed, where its peers passed", _REBOOT, "reboot"),
    "fabric-stalled": Code(
        "Traffic through a node's adapters stalls, and no other node was free to show whether theirs does too",
        "Check the security group's rules to itself. Then test the node together with an idle node.",
        "none",
    ),
    "missing-adapter": Code("NCCL opened fewer fabric adapters than the node advertises", _REBOOT, "reboot"),
    # Racks.
    "no-rack": Code(
        "A node lacks the label that names its rack",
        "GPU Feature Discovery sets the clique's label once the node has joined its NVLink fabric. Read its log there.",
        "none",
    ),
    "no-channel": Code(
        "A node gives its pods no IMEX channel, without which NVLink cannot leave the node",
        "Read the log of the DRA driver's plugin on that node. Where the host supplies the channel, check its IMEX "
        "service.",
        "none",
    ),
    "imex-down": Code(
        "The IMEX daemons of a rack cannot share memory",
        "Run `nvidia-imex-ctl -N` on a node. With the DRA driver, the host's own nvidia-imex service must be off.",
    ),
    "wrong-clique": Code(
        "A node's GPUs are not in the NVLink clique of its rack",
        "Reboot the node. If this comes back, have the rack's owner check its NVLink partition.",
        "reboot",
    ),
    "nvlink-fallback": Code(
        "NCCL did not use NVLink between all the nodes of a rack, and gave no error",
        "Check each GPU's fabric state, and that nothing sets NCCL_CUMEM_ENABLE=0 or NCCL_MNNVL_ENABLE=0.",
    ),
    "slow-rack-fabric": Code(
        "Over the adapters alone, a rack, or a pair of its nodes, is far slower than its peers",
        "If no node is named, report the rack and its switches to the cloud provider.",
    ),
    "slow-across-racks": Code(
        "The racks together are far slower than each rack over its adapters alone",
        "Report the network between the racks to the cloud provider.",
    ),
    # The run.
    "low-bandwidth": Code("The bus bandwidth is below the threshold"),
    "wrong-values": Code(
        "The all-reduce returned wrong values",
        "Data is being corrupted. Do not train on these nodes until the faulty one is replaced.",
        "replace",
    ),
    "values-unchecked": Code("The run did not check its results", "Run with `-c 1`."),
    "no-run": Code("The log contains no all-reduce run"),
    "incomplete": Code("The run did not finish"),
    "exit-status": Code("mpirun exited with an error"),
    "corrupt-log": Code("The table cannot be read, or its columns do not add up"),
    "size-unknown": Code("The log lacks the header that gives the requested size"),
    "size-not-reached": Code("The sweep ended below its largest size"),
    "wrong-ranks": Code("The ranks were not one for each GPU, spread evenly"),
    "ranks-unknown": Code("The log does not list every rank"),
    "mpi-not-joined": Code(
        "Every process ran alone as rank 0, so MPI is not joining them",
        "Build nccl-tests with MPI=1, and start it with that MPI's launcher, or with srun --mpi=pmix.",
    ),
    "transport-unproven": Code(
        "The log does not show the fabric in use", "Run with NCCL_DEBUG=INFO and keep its lines."
    ),
    "wrong-transport": Code("NCCL used another fabric than the expected one"),
    # Known texts in a log.
    "fabric-manager": Code(
        "The NVSwitch fabric is not up",
        "Read fabric manager's log on the node. B200 also needs the mlx5_ib and ib_umad modules loaded.",
        "reboot",
    ),
    "nvls-broken": Code(
        "NCCL could not use NVLink SHARP. This NCCL goes on more slowly, and a newer one crashes", _REBOOT, "reboot"
    ),
    "no-gpu-code": Code(
        "The test image was not built for this GPU", "Set validation.image to an image built for it (sm_100 on B200)."
    ),
    "driver-too-old": Code(
        "The driver is older than the image's CUDA",
        "Use a newer driver, or an older CUDA in validation.image. CUDA 13 needs R580.",
    ),
    "tcp-fallback": Code(
        "NCCL could not use its network plugin and fell back to TCP",
        "Check that the pod gets its fabric devices, that the image has the plugin, and that nothing mounts "
        "/dev/infiniband from the host.",
        "reboot",
    ),
    "provider-not-efa": Code(
        "libfabric found no EFA device",
        "Run `fi_info -p efa` in a pod on the node, and check the efa kernel module and the device plugin.",
    ),
    "gpudirect-off": Code(
        "GPUDirect RDMA is off, so traffic passes through host memory",
        "Use the open kernel modules and a current fabric driver, and look for dma-buf errors in the kernel log.",
        "reboot",
    ),
    "memlock": Code(
        "The locked-memory limit is too low",
        "Give containerd LimitMEMLOCK=infinity, and allow the IPC_LOCK capability.",
    ),
    "memory-registration": Code(
        "Memory could not be registered with the fabric adapter",
        "Match the image's libfabric and plugin to the node's driver, and check its dma-buf or peermem support.",
    ),
    "rdma-link": Code(
        "An RDMA transfer failed, as it does over a bad link or route",
        "Check the port, cable and switch of the adapter and the peer that the line names. On RoCE, check "
        "the GID index.",
    ),
    "peer-died": Code(
        "A peer died or could not be reached",
        "Look for an OOM kill or a crash on the other nodes, first on any that the line names. Each pod needs 32 GiB.",
    ),
    "security-group": Code(
        "Fabric traffic is being dropped",
        "The nodes' security group needs all-traffic rules that name the group itself, inbound and outbound. "
        "0.0.0.0/0 does not match EFA.",
    ),
    "fabric-error": Code("A transfer on the fabric failed", "Look up the line's error number in libfabric's list."),
    "gpu-error": Code(
        "A GPU reported an error", "Search the node's kernel log for Xid, then reboot or replace the node.", "reboot"
    ),
    "socket-interface": Code(
        "NCCL found no network interface to start over",
        "Check NCCL_SOCKET_IFNAME in the image against the pod's interfaces.",
    ),
    "shared-memory": Code(
        "/dev/shm is too small", "Check that no policy removes or caps the pod's memory-backed /dev/shm."
    ),
    "peer-unreachable": Code(
        "The launcher could not reach a peer over SSH",
        "Check CoreDNS, and that no network policy blocks traffic between pods in the gpuyard namespace.",
    ),
    "rank-connection": Code(
        "The ranks started, and could not connect to each other",
        "They may be dialling a bridge's address. Name the right interface in NCCL_SOCKET_IFNAME, UCX_NET_DEVICES "
        "and OMPI_MCA_btl_tcp_if_include.",
    ),
    "hang": Code(
        "The test stopped making progress",
        "Check the security group's rules to itself, then each node's kernel log for Xid.",
    ),
    "test-error": Code("The test stopped on an error", "Read the NCCL WARN lines in the saved logs."),
    "nccl-warning": Code("NCCL warned before the run ended"),
    # Blame.
    "bad-node": Code("A node fails or is slow where its peers are healthy", _REPLACE, "replace"),
    "bad-path": Code(
        "Two nodes fail together, and each is healthy with another",
        "If it repeats, report the two instances to the cloud provider, or replace either one.",
    ),
    "cross-switch": Code(
        "The slow pairs are the ones that cross a switch", "Report these switches to the cloud provider."
    ),
    "common-fault": Code(
        "Every node or every pair, of the pool or of one rack, shows the same fault",
        "Look at what the nodes share: security group, image, driver and plugin.",
    ),
    "inconclusive": Code("The runs neither clear nor blame a node", _AGAIN),
    # Only ever warnings.
    "below-published": Code(
        "The pool passed, well below the published figure",
        "Part of the fabric may be down. Raise validation.minBusbw to have the gate look for the cause.",
    ),
    "slow-rail": Code(
        "Without NVLink's help, the slowest GPU is far below its adapter's speed",
        "No figure is published for this test. Compare it with an earlier run.",
    ),
    "size-reduced": Code("nccl-tests lowered the largest size to fit the GPU's memory"),
    "gpu-warning": Code("A GPU shows something that is worth watching, and no confirmed fault"),
    "health-unknown": Code("Part of a node's health could not be read. That is not a clean result"),
    "checks-not-run": Code("The recipe names checks that gpuyard cannot run"),
    "earlier-pass": Code("Nothing was measured, and the earlier pass still stands"),
    "earlier-failure": Code("Nothing was measured, so the earlier failure still stands"),
    "trial-run": Code("Flags changed what was measured, so the pool's recorded verdict was left as it was"),
    "idle-nodes-tested": Code("The pool was busy, so only its idle, untested nodes were tested"),
    "not-recorded": Code("The verdict could not be saved in the cluster"),
    "not-marked": Code("A node's quarantine could not be set or lifted", "Check your right to patch nodes."),
    "repair-stopped": Code("validation.repair left a suspect as it is, and says why"),
    "not-cleaned-up": Code("The test's objects could not be deleted. They expire by themselves"),
    "logs-not-saved": Code("The pods' logs could not be written to disk"),
}


def reason(code: str, message: str | None = None, remedy: str | None = None) -> Reason:
    """The Reason for a code. Its message and remedy default to those in CODES."""
    known = CODES[code]
    return Reason(code=code, message=message or f"{known.meaning}.", remedy=known.remedy if remedy is None else remedy)
