"""Judge the node conditions that EKS's node monitoring agent sets. They are absent where the agent does not run."""

import re

CONDITIONS = ("AcceleratedHardwareReady", "NetworkingReady", "KernelReady", "ContainerRuntimeReady", "StorageReady")
# NVIDIA says to ignore Xid 63, and that a reset cannot cure the lasting ones.
_HARMLESS_XIDS, _LASTING_XIDS = {63}, {54, 64, 157}


def judge_condition(why: str, message: str) -> str:
    xids = _xids(f"{why} {message}")
    if _is_harmless(why, message):
        return "gpu-warning" if xids else "health-unknown"
    return "replace" if xids & _LASTING_XIDS else "reboot"


def _xids(text: str) -> set[int]:
    return set(map(int, re.findall(r"XID-?(\d{1,4})", text)))


def _is_harmless(why: str, message: str) -> bool:
    """The reason is the latest fault's, and the message joins them all. One harmless fault must not hide another."""
    if _xids(f"{why} {message}") - _HARMLESS_XIDS or (why.startswith("Nvidia") and not _xids(why)):
        return False
    others = [part for part in message.split("; ") if not _xids(part)]
    if why.startswith("InterfaceNot"):
        return bool(others) and all("ibp" in part for part in others)  # P6's idle NVSwitch bridges.
    if why == "DCGMError":  # The agent's own trouble.
        return not any(re.search("nvlink|double.?bit", part, re.IGNORECASE) for part in others)
    return bool(_xids(f"{why} {message}")) and not any(others)
