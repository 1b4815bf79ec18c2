"""Read the plan from the GPUYARD_ variables, and refuse whatever this script would not apply."""

import os
import re
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

PREFIX = "GPUYARD_"
# Kubernetes sets these in every pod of a namespace that has a Service named gpuyard-something.
SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT($|_\d)")


@dataclass(frozen=True)
class Plan:
    sequence: int
    local_batch: int
    accumulation: int
    global_batch: int
    replicas: int
    shard: int
    precision: str
    checkpointing: str
    eager: bool
    eager_loss: bool
    steps: int | None
    memory_gib: str | None
    checkpoint_dir: Path


def refuse(name: str, remedy: str) -> NoReturn:
    value = os.environ.get(PREFIX + name)
    sys.exit(f"{PREFIX}{name}{' is not set' if value is None else f'={value} cannot be applied'}. {remedy}")


def read_plan(ranks: int) -> Plan:
    """Each variable is taken as it is read, so any that is left over would have had no effect."""
    left = {
        name.removeprefix(PREFIX): value
        for name, value in os.environ.items()
        if name.startswith(PREFIX) and not SERVICE_LINK.search(name)
    }

    def number(name: str) -> int:
        if not re.fullmatch(r"[1-9][0-9]*", value := left.pop(name, "")):
            refuse(name, "Give a positive whole number, as `gpuyard plan --emit` does.")
        return int(value)

    def choice(name: str, *known: str) -> str:
        if (value := left.pop(name, "")) not in known:
            refuse(name, f"This script takes {' or '.join(known)}. Pin --{name.lower().replace('_', '-')} in the plan.")
        return value

    choice("TP", "1")
    choice("CP", "1")
    # Both name a place for the same checkpoints. The second is a folder only on SageMaker, where each node has its own.
    folder, other = left.pop("CHECKPOINT_DIR", ""), left.pop("CHECKPOINTS", "")
    is_one_node = int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) == ranks
    if not (folder or (other and is_one_node)) or "://" in (folder or other):
        name = "CHECKPOINTS" if other and not folder else "CHECKPOINT_DIR"
        refuse(name, "This script saves to a folder that every node sees. Set storage.shared, and emit the job again.")
    plan = Plan(
        sequence=number("SEQUENCE"),
        local_batch=number("LOCAL_BATCH"),
        accumulation=number("GRADIENT_ACCUMULATION"),
        global_batch=number("GLOBAL_BATCH"),
        replicas=number("REPLICAS"),
        shard=number("SHARD"),
        precision=choice("PRECISION", "bf16", "fp8"),
        checkpointing=choice("CHECKPOINTING", "none", "selective-op", "every-2nd-layer", "full"),
        eager=choice("EAGER", "0", "1") == "1",
        eager_loss=choice("EAGER_LOSS", "0", "1") == "1",
        steps=number("STEPS") if "STEPS" in left else None,
        memory_gib=left.pop("MEMORY_GIB", None),
        checkpoint_dir=Path(folder or other),
    )
    if left:
        refuse(min(left), "This script does not know it. Teach plan.py, or unset it.")
    if plan.replicas * plan.shard != ranks:
        refuse("SHARD", f"Times {PREFIX}REPLICAS={plan.replicas}, it must be the {ranks} ranks that torchrun started.")
    if plan.global_batch != (batch := plan.local_batch * plan.accumulation * ranks):
        refuse("GLOBAL_BATCH", f"The local batch, accumulation and ranks give {batch}. Plan with --global-batch.")
    if plan.precision == "fp8" and not find_spec("torchao"):
        refuse("PRECISION", "Install torchao, or plan with --precision bf16.")
    return plan
