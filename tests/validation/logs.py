"""Small nccl-tests logs of our own. Their figures are simulated."""

from gpuyard.rehearsal.cluster.nccl import nccl_tests_log

GIB = 2**30
EFA = "a:1:1 [0] NCCL INFO NET/OFI Selected provider is efa, fabric is efa-direct (found 8 nics)"


def log_lines(busbw=377.0, hosts=("a", "b"), largest=16 * GIB, transport=EFA, **options):
    return [*([transport] if transport else []), *nccl_tests_log(hosts, 8, largest, busbw, **options)]
