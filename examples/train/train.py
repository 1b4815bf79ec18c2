"""Train a Llama from random weights as `gpuyard plan --emit` says, and resume after a restart. Run it with torchrun."""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import checkpoints
import torch
import torch.distributed as dist
from plan import read_plan
from sharding import build
from torch import Tensor

TOKEN_BYTES = 4


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="the config.json that the plan was made for")
    parser.add_argument("--data", type=Path, required=True, help="one file of token ids, as little-endian int32")
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--warmup", type=int, default=100, metavar="STEPS")
    parser.add_argument("--cpu", action="store_true", help="try it without GPUs")
    args = parser.parse_args()
    for flag, path in (("--model", args.model), ("--data", args.data)):
        if not path.is_file():
            parser.error(f"{flag}: {path} is not a file. Put it in the image, under /shared or in a data set.")
    if min(args.save_every, args.warmup) < 1:
        parser.error("--save-every and --warmup must be 1 or more.")
    return args


def read_batch(data: Path, position: int, rows: int, sequence: int, vocab: int) -> tuple[Tensor, Tensor]:
    """Inputs and targets. They depend on the position alone, so a resumed run sees what an unbroken one would."""
    count = rows * sequence
    with data.open("rb") as file:
        file.seek(position % (data.stat().st_size // TOKEN_BYTES - count) * TOKEN_BYTES)
        tokens = torch.frombuffer(bytearray(file.read((count + 1) * TOKEN_BYTES)), dtype=torch.int32).long()
    if tokens.min() < 0 or tokens.max() >= vocab:
        sys.exit(f"--data: {data} has token ids outside the model's vocabulary of {vocab}. Write them as int32.")
    return tokens[:-1].view(rows, sequence), tokens[1:].view(rows, sequence)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def peak_gib(device: torch.device) -> float:
    """On the fullest rank. Without a GPU, it is the process's own memory."""
    own = torch.cuda.max_memory_reserved() if device.type == "cuda" else getrusage(RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.tensor(own / 2**30, device=device)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    return peak.item()


def log(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    args = arguments()
    if "WORLD_SIZE" not in os.environ:
        sys.exit("Start this with torchrun, as the job from `gpuyard plan --emit` does.")
    plan = read_plan(int(os.environ["WORLD_SIZE"]))
    config = json.loads(args.model.read_text())
    pass_tokens, step_tokens = plan.local_batch * plan.sequence, plan.global_batch * plan.sequence
    if (epoch := (args.data.stat().st_size // TOKEN_BYTES - 1) // step_tokens) < 1:
        sys.exit(f"--data: {args.data} must have more than the {step_tokens} tokens of one step.")
    steps = plan.steps or epoch

    device = torch.device("cpu" if args.cpu else f"cuda:{os.environ['LOCAL_RANK']}")
    if not args.cpu:
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if args.cpu else "nccl")
    model = build(config, plan, device)
    loss_of = cross_entropy if plan.eager_loss else torch.compile(cross_entropy)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), fused=True)
    done, position = checkpoints.resume(plan.checkpoint_dir, model, optimizer)
    log(f"{plan}\n{sum(weight.numel() for weight in model.parameters())} parameters on {device.type}")
    log(f"{'resuming' if done else 'starting'} at step {done} of {steps}, with data for {epoch}")

    for step in range(done + 1, steps + 1):
        started, total = time.perf_counter(), torch.zeros((), device=device)
        for index in range(plan.accumulation):
            mine = position + dist.get_rank() * pass_tokens
            inputs, targets = read_batch(args.data, mine, plan.local_batch, plan.sequence, config["vocab_size"])
            position += dist.get_world_size() * pass_tokens
            # Replicas need to agree only once a step.
            model.set_requires_all_reduce(index == plan.accumulation - 1)
            loss = loss_of(model(inputs.to(device)), targets.to(device)) / plan.accumulation
            loss.backward()
            total += loss.detach()
        # A run that has diverged must stop before it saves over its good checkpoints.
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
        if not norm.isfinite():
            sys.exit(f"The gradient of step {step} is not finite. Lower --learning-rate.")
        optimizer.param_groups[0]["lr"] = args.learning_rate * min(1, step / args.warmup)
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(total)
        mean, rate = total.item() / dist.get_world_size(), step_tokens / (time.perf_counter() - started)
        estimate = f" (plan: {plan.memory_gib} GiB)" if plan.memory_gib else ""
        log(f"step {step}: loss {mean:.6f}, {rate:.0f} tokens/s, peak {peak_gib(device):.2f} GiB{estimate}")
        if step % args.save_every == 0 or step == steps:
            checkpoints.save(plan.checkpoint_dir, model, optimizer, step, position)
            log(f"saved {plan.checkpoint_dir}/step-{step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
