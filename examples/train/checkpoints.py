"""Distributed checkpoints. A folder gets the name step-N only when every rank has written its part."""

import re
import shutil
from pathlib import Path

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.optim import Optimizer

KEEP = 2


def saved_steps(folder: Path, suffix: str = "") -> list[int]:
    names = (re.fullmatch(rf"step-([1-9][0-9]*){re.escape(suffix)}", path.name) for path in folder.iterdir())
    return sorted(int(name[1]) for name in names if name)


def save(folder: Path, model: nn.Module, optimizer: Optimizer, step: int, position: int) -> None:
    weights, moments = get_state_dict(model, optimizer)
    partial = folder / f"step-{step}.partial"
    dcp.save({"model": weights, "optimizer": moments, "position": position}, checkpoint_id=partial)
    if dist.get_rank() == 0:
        partial.rename(folder / f"step-{step}")
        # Renamed first, so that a half-deleted checkpoint does not look whole either.
        for old in saved_steps(folder)[:-KEEP]:
            (folder / f"step-{old}").rename(folder / f"step-{old}.partial")
        for old in saved_steps(folder, ".partial"):
            if old < step:
                shutil.rmtree(folder / f"step-{old}.partial")


def resume(folder: Path, model: nn.Module, optimizer: Optimizer) -> tuple[int, int]:
    """Load the newest whole checkpoint. Gives its step and its position in the data, or zeros."""
    # One rank chooses, so that a rank which cannot see the folder fails, and does not start afresh.
    newest = [0]
    if dist.get_rank() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        newest = [max(saved_steps(folder), default=0)]
    dist.broadcast_object_list(newest)
    if not (step := newest[0]):
        return 0, 0
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments, "position": 0}
    dcp.load(state, checkpoint_id=folder / f"step-{step}")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return step, state["position"]
