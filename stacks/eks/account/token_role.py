"""Check, before a cluster is built, that its kubeconfig will be able to assume the provider's role."""

from gpuyard.errors import Problem
from gpuyard.stacks.eks.config.resolved import EksSettings

# A trust policy can demand these settings. `aws eks get-token --role-arn` sends none, and always uses _SESSION_NAME.
_NOT_SENT = ("externalId", "sessionName", "sourceIdentity", "tags")
_SESSION_NAME = "EKSGetTokenAuth"


def token_role_problems(settings: EksSettings) -> list[Problem]:
    """Only STS knows what the role demands, so this asks it as the AWS CLI will."""
    not_sent = [key for key in _NOT_SENT if settings.assume_role.get(key)]
    if not (settings.role_arn and not_sent):
        return []
    from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients  # Most previews need no boto3.

    try:
        sts = Clients(settings.region, settings.profile, attempts=3)("sts")
        sts.assume_role(RoleArn=settings.role_arn, RoleSessionName=_SESSION_NAME)
    except AWS_ERRORS as error:
        what = (
            f"the kubeconfig cannot send {' or '.join(not_sent)}, and {settings.role_arn} could not be assumed "
            f"without ({error})."
        )
        remedy = (
            "Put the role in an AWS profile (role_arn, source_profile, external_id, role_session_name), "
            "set aws:profile to it, and remove aws:assumeRoles."
        )
        return [Problem("aws:assumeRoles", what, remedy)]
    return []
