"""Refuse Slurm settings that cannot work, or that would lose people's files."""

from collections.abc import Iterator

from gpuyard.clouds.hardware import comes_in_racks
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.config.paths import given_under
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.stacks.declare.slurm_pods import deployed_uids
from gpuyard.support.trees import lookup

_MOST_KEY_BYTES = 2**19


def slurm_problems(stack: Stack) -> Iterator[str]:
    config, slurm = stack.config, stack.config.slurm
    if all(step.name != SLURM for step in stack.steps):
        for path in given_under(config, ["slurm"]):
            yield f"{path}: it has no effect without `platform: slurm`. Set recipe.platform, or remove it."
        return
    has_storage = bool(given_under(config, ["storage.shared.sizeGib", "storage.shared.id"]))
    if slurm.users and slurm.sssd_secret:
        yield "slurm.sssdSecret: people come either from your directory or from slurm.users. Remove one of the two."
    if slurm.has_people and not (has_storage or slurm.shared_claim):
        way = "slurm.sharedClaim" if config.attach.is_set else "storage.shared, on Amazon Linux, or slurm.sharedClaim"
        path = "slurm.users" if slurm.users else "slurm.sssdSecret"
        yield f"{path}: homes need /shared, or each pod would have its own and lose them when it restarts. Set {way}."
    if has_storage and slurm.shared_claim:
        yield "slurm.sharedClaim: storage.shared is at /shared already. Remove one of the two."
    for key, value in (("host", slurm.accounting.host), ("passwordSecret", slurm.accounting.password_secret)):
        if not value and given_under(config, ["slurm.accounting"]):
            yield f"slurm.accounting.{key}: missing. Accounting needs a database of your own, and its password."
    own_files = lookup(stack.recipe.components[SLURM], "overrides.configFiles") or {}
    if comes_in_racks(config.recipe.accelerator) and "topology.yaml" in own_files:
        yield "recipe.overrides.slurm.configFiles: on racks, the stack writes topology.yaml. Remove yours."
    yield from _user_problems(stack)


def _user_problems(stack: Stack) -> Iterator[str]:
    users, earlier, owners = stack.config.slurm.users, deployed_uids(stack), {}
    first_owners = {uid: name for name, uid in earlier.items()}
    for name, user in sorted(users.items()):
        if (other := owners.setdefault(user.uid, name)) != name:
            yield f"slurm.users.{name}.uid: {other} has {user.uid} too, and each would own the other's files."
        elif (other := first_owners.get(user.uid, name)) != name:
            yield f"slurm.users.{name}.uid: {user.uid} owns the home of {other}, with their keys. Give another uid."
        if earlier.get(name, user.uid) != user.uid:
            yield f"slurm.users.{name}.uid: their home and their jobs belong to {earlier[name]}. Keep that uid."
    if sum(len(user.ssh_key.encode()) + 100 for user in users.values()) > _MOST_KEY_BYTES:
        yield "slurm.users: their keys are over the limit of 512 KiB. Use a directory, through slurm.sssdSecret."
