"""Find the edits that would lose files, or take storage away from running pods."""

from collections.abc import Collection, Iterator

from gpuyard.components.aws.data_guard import what_goes
from gpuyard.components.restart_diff import Loss
from gpuyard.stacks.contract.cloud import StorageAccess
from gpuyard.stacks.eks.account.supplied import Subnet
from gpuyard.stacks.eks.config.model import EksConfig
from gpuyard.stacks.eks.state import EksState


def edits_that_lose_files(config: EksConfig, state: EksState, region: str, subnets: list[Subnet]) -> Iterator[str]:
    """These edits would replace the file system or cut it off from its bucket, and no token allows them."""
    shared, made = config.storage.shared, state.file_system
    if made is None:
        return
    if not shared.size_gib:
        if not made.may_be_deleted:
            yield (
                f"storage.shared.sizeGib: removing it deletes {what_goes(made.id, made.linked_bucket)}. Put it back. "
                "To delete them, first run `pulumi up` with storage.deleteOnDestroy set to true."
            )
        return
    lost, (own_vpc, own_cidr) = f"That would replace {made.id}, and lose its files.", state.own_vpc
    if shared.size_gib < made.size_gib:
        yield f"storage.shared.sizeGib: {shared.size_gib} would shrink it. {lost} Give {made.size_gib} or more."
    if made.region not in (None, region):
        yield f"aws:region: /shared is in {made.region}. {lost} Undo the edit."
    if made.kms_key != config.kms_key_arn:
        yield f"kmsKeyArn: /shared was made with {made.kms_key or 'no key of yours'}. {lost} Undo the edit."
    if made.vpc_id != (subnets[0].vpc_id if subnets else own_vpc if own_cidr == config.network.cidr else None):
        path = "cluster.name" if config.cluster.name else "network"
        yield f"{path}: /shared is in {made.vpc_id}, which the stack would leave. {lost} Undo the edit."
    if made.linked_bucket and made.linked_bucket.rstrip("/") != (shared.bucket or "").rstrip("/"):
        yield (
            f"storage.shared.bucket: /shared is linked to {made.linked_bucket}, and without that link it would lose "
            "the files that it has not loaded or exported yet. Undo the edit."
        )


def deleted_data(config: EksConfig, state: EksState, region: str) -> Iterator[Loss]:
    if state.file_system and not config.storage.shared.size_gib:
        yield Loss(what_goes(state.file_system.id, state.file_system.linked_bucket))
    if state.logged_cluster and not config.cluster.audit_log_days:
        yield Loss(f"the audit logs of the cluster {state.logged_cluster}, because of cluster.auditLogDays")
    # State decides how a resource is deleted, whatever this update's settings say.
    bucket, bucket_region = state.disposable_bucket
    if bucket and not (config.storage.checkpoints and bucket_region in (None, region)):
        advice = "To keep it, undo the edit, remove only storage.deleteOnDestroy, and run `pulumi up` first."
        yield Loss(f"the checkpoint bucket {bucket}, with every object in it", advice)


def withdrawn_access(
    config: EksConfig, state: EksState, namespaces: Collection[str], kept_claims: Collection[str]
) -> Iterator[StorageAccess]:
    """`kept_claims` are those of the data sets and the supplied file system that the config still has."""
    storage = config.storage
    for namespace, claim, is_shared in state.claims:
        is_kept = claim in kept_claims or (is_shared and state.file_system and storage.shared.size_gib)
        if not (is_kept and namespace in namespaces):
            yield StorageAccess(f"the claim {namespace}/{claim}", namespace, claim=claim)
    kept = [(storage.namespace, storage.service_account), *((team, "default") for team in config.teams)]
    for user in state.bucket_users:
        if not (storage.checkpoints and user in kept):
            what = f"the access of the service account {'/'.join(user)} to the checkpoint bucket"
            yield StorageAccess(what, user[0], service_account=user[1])
