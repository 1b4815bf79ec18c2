"""Lay our Helm values over the target's."""

from typing import Any


def laid_over(theirs: Any, ours: Any) -> Any:
    """Helm replaces a list whole, so the target's other `env` entries and tolerations are repeated beside ours."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return {key: laid_over(theirs.get(key), value) for key, value in ours.items()}
    if ours and _is_list_of_maps(theirs) and _is_list_of_maps(ours):
        own = [item.get("name", item) for item in ours]
        return [*(item for item in theirs if item.get("name", item) not in own), *ours]
    return ours


def includes(theirs: Any, ours: Any) -> bool:
    """Whether the target's value equals our value or, for lists of maps, contains all of our entries."""
    if _is_list_of_maps(theirs) and _is_list_of_maps(ours):
        return all(item in theirs for item in ours)
    return theirs == ours


def for_newer_chart(values: dict[str, Any], images: list[str]) -> dict[str, Any]:
    """Extra values that make an older chart's `values` work on a newer chart, whose images are `images`."""
    below = {key: for_newer_chart(value, images) for key, value in values.items() if isinstance(value, dict)}
    added: dict[str, Any] = {key: value for key, value in below.items() if value}
    tags = {repository: tag for repository, _, tag in (image.rpartition(":") for image in images) if "{" not in tag}
    # A pinned tag would keep the old image.
    if "tag" in values and (tag := tags.get(str(values.get("repository")))):
        added["tag"] = tag
    # The newer chart may be privileged by default, and Kubernetes refuses that together with this setting.
    if values.get("allowPrivilegeEscalation") is False and "privileged" not in values:
        added["privileged"] = False
    return added


def _is_list_of_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
