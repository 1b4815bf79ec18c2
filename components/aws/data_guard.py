"""Stop a destroy or a --replace before it deletes the shared file system. The program sees neither; a provider does."""

import os
import sys
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.components.provider_errors import provider_error

CONSENT_VARIABLE = "GPUYARD_DELETE_SHARED"
"""The environment variable that names the file system that may be deleted: its id, or `any`."""


def what_goes(file_system: str, bucket: str | None) -> str:
    if not bucket:
        return f"every file in /shared ({file_system}), of which there is no copy"
    return (
        f"every file in /shared ({file_system}) that has not reached {bucket}. The export is done when the file "
        "system's CloudWatch metric AgeOfOldestQueuedMessage is 0, and leaves out files last written before the link"
    )


class DataGuardProvider(dynamic.ResourceProvider):
    """State stores this class's import path and its property names."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        id = _olds["file_system"]
        # The id is unknown only while the engine works out what replacing the file system would mean.
        if not isinstance(_news["file_system"], str) and _news.get("gone") != id and not _is_agreed(id):
            raise provider_error(
                f"Stopped, since replacing the file system would delete {what_goes(id, _olds['bucket'])}.\n"
                f"The file system was not touched. Save what you need, and run again with {CONSENT_VARIABLE}={id}.\n"
                "If the file system has been deleted already, run `pulumi refresh` and then `pulumi up`."
            )
        return dynamic.DiffResult(changes=any(_olds[key] != value for key, value in _own(_news).items()))

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("data-guard", _own(props))

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_own(_news))

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        id = _props["file_system"]
        loss = what_goes(id, _props["bucket"])
        if not (_props["disposable"] or _is_agreed(id)):
            raise provider_error(
                f"Stopped, since the next step would delete {loss}.\n"
                "A destroy has deleted the GPU nodes by now. The cluster and the file system remain, and still bill.\n"
                f"Save what you need, and then run: {CONSENT_VARIABLE}={id} pulumi destroy"
            )
        print(f"Deleting {loss}.", file=sys.stderr, flush=True)


def _is_agreed(file_system: str) -> bool:
    return os.environ.get(CONSENT_VARIABLE) in (file_system, "any")


def _own(props: dict[str, Any]) -> dict[str, Any]:
    return {key: props[key] for key in ("file_system", "bucket", "disposable")}


class DataGuard(dynamic.Resource, module="gpuyard", name="DataGuard"):
    """GPU pools must depend on this guard, so that a destroy deletes them before the guard can stop it."""

    def __init__(
        self,
        name: str,
        file_system: pulumi.Input[str],
        bucket: str | None,
        disposable: bool,
        gone: str,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """`gone` is the id of an earlier file system that state no longer has, so that making another loses nothing."""
        props = {"file_system": file_system, "bucket": bucket or "", "disposable": disposable, "gone": gone}
        super().__init__(DataGuardProvider(), name, props, opts)
