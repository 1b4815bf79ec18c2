"""`gpuyard nccl parse` on a large log, against a tenth of it."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import GPUYARD, Row, medians, usage_of
from gpuyard.rehearsal.cluster.nccl import nccl_tests_log

_DEBUG = "node-a:41:97 [3] NCCL INFO Channel 07/0 : 3[3] -> 11[3] [send] via NET/Libfabric/3/GDRDMA\n"


def parsing() -> Iterator[Row]:
    run = "\n".join(nccl_tests_log(["node-a", "node-b"], 8, 2**34, 375)) + "\n"
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large.log"), Path(folder, "small.log")
        # Many runs, since each adds to the output, and about half debug lines.
        piece = _DEBUG * 60 + run
        for file, size in ((large, 10**8), (small, 10**7)):
            file.write_text(piece * (size // len(piece)))
        runs = (partial(usage_of, GPUYARD, "nccl", "parse", file) for file in (large, small))
        (slow, most), (fast, least) = medians(3, *runs)
    yield Row("`nccl parse` on 100 MB, against 10 MB", f"{slow:.1f} and {fast:.2f} s", slow / fast, 11)
    yield Row("Its peak memory", f"{most:.1f} and {least:.1f} MB", most / least, 1.1)
