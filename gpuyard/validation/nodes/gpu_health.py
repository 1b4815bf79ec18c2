"""Judge GPUs by what `nvidia-smi -q -x` and `nvidia-smi nvlink -s` print. The gate and `gpuyard gpu judge` share it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from gpuyard.validation.model.findings import GateFinding, fault, warning


class Reading(NamedTuple):
    label: str
    paths: tuple[str, ...]
    """XML paths under <gpu>. Drivers differ, so only one of the paths needs to be present."""
    is_healthy: Callable[[str], bool]
    code: str


_NO, _ZERO, _INACTIVE = "No".__eq__, "0".__eq__, "Not Active".__eq__
_SLOWDOWNS = tuple(
    f"clocks_{family}_reason_hw_{kind}slowdown"
    for family in ("event", "throttle")
    for kind in ("", "thermal_", "power_brake_")
)
_ECC = ("dram_uncorrectable", "sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded")
_ECC += ("double_bit/total",)  # Before Turing.
_SLOWED_MICROSECONDS = tuple(f"clocks_event_reasons_counters_hw_{cause}" for cause in ("therm_slowdown", "power_brake"))
_READINGS = (
    Reading("row remap failures", ("remapped_row_failure",), _NO, "gpu-memory-failed"),
    Reading("memory wear", ("sram_threshold_exceeded", "unrepairable_memory"), _NO, "gpu-memory-failed"),
    Reading(
        "the recovery action",
        ("gpu_recovery_action", "reset_required", "drain_and_reset_recommended"),
        ("None", "No").__contains__,
        "gpu-needs-reset",
    ),
    Reading(
        "pending repairs",
        # Before Ampere, a GPU retires pages where it now remaps rows.
        (
            "remapped_row_pending",
            "channel_repair_pending",
            "tpc_repair_pending",
            "pending_retirement",
            "pending_blacklist",
        ),
        _NO,
        "gpu-needs-reset",
    ),
    # The aggregate counts are for the GPU's whole life.
    Reading("ECC errors", tuple(f"volatile/{name}" for name in _ECC), _ZERO, "gpu-ecc"),
    Reading("hardware slowdown", _SLOWDOWNS, _INACTIVE, "gpu-slowdown"),
)
_CLIQUE = ("fabric/clusterUuid", "fabric/cliqueId")
_TRAY = {"chassis": "chassis_serial_number", "slot": "slot_number", "tray": "tray_index"}
_OTHER_PATHS = (
    *("uuid", "serial", "product_name", "max_link_width", "current_link_width", "max_link_gen", "current_link_gen"),
    *("performance_state", *_SLOWED_MICROSECONDS),
    *(f"fabric/health/{part}" for part in ("route_unhealthy", "route_recovery_in_progress", "bandwidth")),
    *(
        *_CLIQUE,
        *_TRAY.values(),
        "fabric/state",
        "fabric/status",
        "fabric/health/summary",
        "gpu_power_readings/current_power_limit",
        "gpu_power_readings/default_power_limit",
    ),
)
_PATHS = (*(path for reading in _READINGS for path in reading.paths), *_OTHER_PATHS)
TAGS = sorted(
    {
        "nvidia_smi_log",
        "driver_version",
        "cuda_version",
        "attached_gpus",
        "gpu",
        "aggregate",
        *"/".join(_PATHS).split("/"),
    }
)
"""The elements that are read. A pod prints no others, since eight B200s give 357 KB."""
# A GPU in deep trouble gives one of these in place of every value.
_BROKEN = {"gpu requires reset": "gpu-needs-reset", "unknown error": "gpu-error", "gpu is lost": "gpu-error"}
_NO_VALUE = ("N/A", "Not Supported", "Insufficient Permissions", "Requested functionality has been deprecated")
_OWN_ERROR = re.compile(
    r"(?:Unable to determine the |NVIDIA-SMI has failed"
    r"|NVIDIA-SMI couldn't find"
    r"|Failed to initialize NVML(?!: Insufficient Permissions)|No devices were found)[^\r\n<]{0,200}"
)


@dataclass(frozen=True)
class GpuReport:
    gpus: list[dict[str, str]]
    """Each GPU's values by path. What is absent or N/A is left out."""
    attached: int
    driver: str
    cuda: str

    @property
    def uuids(self) -> list[str]:
        return sorted(gpu["uuid"] for gpu in self.gpus if "uuid" in gpu)

    @property
    def cliques(self) -> set[str]:
        """The NVLink cliques of the GPUs, spelt as in the clique's label."""
        known = (gpu for gpu in self.gpus if all(path in gpu for path in _CLIQUE))
        return {".".join(gpu[path] for path in _CLIQUE).lower() for gpu in known}

    @property
    def tray(self) -> str | None:
        return (
            ", ".join(f"{word} {gpu[path]}" for gpu in self.gpus[:1] for word, path in _TRAY.items() if path in gpu)
            or None
        )

    @property
    def widest_link(self) -> int:
        return max((_number(gpu.get("current_link_width")) for gpu in self.gpus), default=0)


def read_report(text: str) -> GpuReport | None:
    """None unless the text contains a whole report. Its DOCTYPE is cut off, so no entity can be defined."""
    start, end = text.find("<nvidia_smi_log>"), text.rfind("</nvidia_smi_log>")
    if not 0 <= start < end:
        return None
    try:
        root = ElementTree.fromstring(f"{text[start:end]}</nvidia_smi_log>")
    except ElementTree.ParseError:
        return None
    gpus = [
        {
            path: value
            for path in _PATHS
            if (value := _text_at(gpu, path).strip().strip("[]")) and value not in _NO_VALUE
        }
        for gpu in root.findall("gpu")
    ]
    driver, cuda = (root.findtext(tag) or "" for tag in ("driver_version", "cuda_version"))
    return GpuReport(gpus, _number(root.findtext("attached_gpus")) or len(gpus), driver, cuda)


def own_errors(text: str) -> list[GateFinding]:
    """What nvidia-smi prints in place of a report, or beside one, when it cannot reach a GPU or the driver."""
    return [
        fault("missing-gpu", f"nvidia-smi says: {said}") for said in list(dict.fromkeys(_OWN_ERROR.findall(text)))[:8]
    ]


def _text_at(gpu: ElementTree.Element, path: str) -> str:
    """The text at `path`, at any depth under the GPU. This is several times faster than a search for `.//path`."""
    first, _, rest = path.partition("/")
    for element in gpu.iter(first):
        if (found := element.find(rest) if rest else element) is not None:
            return found.text or ""
    return ""


def gpu_findings(
    report: GpuReport, *, expected: int = 0, has_nvswitch: bool = False, widest: int = 0
) -> list[GateFinding]:
    """`widest` is the widest PCIe link among the GPUs of other nodes."""
    found = []
    if len(report.gpus) != (wanted := expected or report.attached) or not report.gpus:
        found.append(fault("missing-gpu", f"nvidia-smi shows {len(report.gpus)} of {wanted} GPUs"))
    unknown = defaultdict(list)
    for index, gpu in enumerate(report.gpus):
        # An error that only the fabric's fields give is fabric manager's, and is judged below.
        own = (value for path, value in gpu.items() if not path.startswith("fabric/"))
        if broken := next((value for value in own if value.lower() in _BROKEN), None):
            found.append(fault(_BROKEN[broken.lower()], f"GPU {index} answers {broken!r}"))
            continue
        for reading in _READINGS:
            values = {path: gpu[path] for path in reading.paths if path in gpu}
            if bad := [
                f"{path.rpartition('/')[2]} {value!r}"
                for path, value in values.items()
                if not reading.is_healthy(value)
            ]:
                found.append(fault(reading.code, f"GPU {index} has {', '.join(bad)}"))
            elif not values:
                unknown[reading.label].append(index)
        if "current_link_width" not in gpu:
            unknown["the PCIe width"].append(index)
        found += _link_and_fabric(index, gpu, has_nvswitch, max(widest, report.widest_link))
    if unknown:
        count = len({index for indexes in unknown.values() for index in indexes})
        found.append(warning("health-unknown", f"nvidia-smi does not give {', '.join(unknown)} for {count} GPUs"))
    return found


def _link_and_fabric(index: int, gpu: dict[str, str], has_nvswitch: bool, widest: int) -> Iterator[GateFinding]:
    width, most = (_number(gpu.get(f"{which}_link_width")) for which in ("current", "max"))
    generation, newest = (_number(gpu.get(f"{which}_link_gen")) for which in ("current", "max"))
    state, status = gpu.get("fabric/state"), gpu.get("fabric/status")
    health = gpu.get("fabric/health/summary") or _fabric_health(gpu)
    if 0 < width < widest:
        said = f"GPU {index} has {width} PCIe lanes, and its peers {widest}"
        # A GPU that has left P0 may drop its link's generation and width to save power.
        is_resting = 0 < generation < newest and gpu.get("performance_state", "P0") != "P0"
        yield warning("gpu-warning", f"{said}, while idle") if is_resting else fault("pcie-width", said)
    elif 0 < width < most and (state or has_nvswitch):
        # Other hosts, such as EC2's G types, give every healthy GPU fewer lanes than it could use.
        yield warning("gpu-warning", f"GPU {index} has {width} of {most} PCIe lanes, as its peers do")
    if (state or has_nvswitch) and ((state, status) != ("Completed", "Success") or health == "Unhealthy"):
        shown = ", ".join(filter(None, [state or "N/A", status, health]))
        yield fault("fabric-manager", f"the NVSwitch fabric is {shown!r} on GPU {index}")
    elif health not in (None, "Healthy"):
        yield warning("gpu-warning", f"the NVSwitch fabric's health is {health!r} on GPU {index}")
    limit, usual = (_number(gpu.get(f"gpu_power_readings/{which}_power_limit")) for which in ("current", "default"))
    if 0 < limit < usual:
        yield warning("gpu-warning", f"GPU {index} is limited to {limit} of {usual} W")


def _fabric_health(gpu: dict[str, str]) -> str | None:
    """The summary that R570 does not print, from the fields that it does."""
    if gpu.get("fabric/health/route_unhealthy") == "True":
        return "Unhealthy"
    if gpu.get("fabric/health/route_recovery_in_progress") == "True":
        return "Recovering"
    return "Limited Capacity" if gpu.get("fabric/health/bandwidth") == "Degraded" else None


def before_and_after(before: Sequence[GateFinding], after: Sequence[GateFinding]) -> list[GateFinding]:
    """A fault in either reading counts. A slowdown or a narrow link must be in both, since either can be brief."""
    in_both = {found.reason.code for found in before} & {found.reason.code for found in after}
    return [
        warning("gpu-warning", f"{found.reason.message}, in one reading of two")
        if found.reason.code in {"gpu-slowdown", "pcie-width"} - in_both
        else found
        for found in dict.fromkeys([*before, *after])
    ]


def throttling_between(before: GpuReport, after: GpuReport) -> Iterator[GateFinding]:
    """Both reports are of idle GPUs, so only these counters tell what happened under the load between them."""
    if not any(path in gpu for gpu in after.gpus for path in _SLOWED_MICROSECONDS):
        yield warning("health-unknown", "nvidia-smi does not count how long the hardware has slowed each GPU")
    earlier = {gpu.get("uuid"): gpu for gpu in before.gpus}
    for index, gpu in enumerate(after.gpus):
        old = earlier.get(gpu.get("uuid"), {})
        counters = [path for path in _SLOWED_MICROSECONDS if path in gpu and path in old]
        if (seconds := max((_number(gpu[path]) - _number(old[path]) for path in counters), default=0) / 1e6) > 0:
            said = f"the hardware slowed GPU {index} for {seconds:.3g} s under load"
            yield fault("gpu-slowdown", said) if seconds >= 1 else warning("gpu-warning", said)


def nvlink_findings(text: str, expected: int | None) -> Iterator[GateFinding]:
    """`expected` is the number of NVLinks on each GPU, if known. Speeds differ between GPU models."""
    is_up = re.compile(r"(?i)Link \d+: (?:[\d.]+ GB/s|<?a?sleep)")  # An idle link may sleep, to save power.
    counts = [len(is_up.findall(part)) for part in re.split(r"(?m)^GPU \d+:", text)[1:]]
    if expected and not counts:
        yield warning("health-unknown", "nvidia-smi does not give the state of the NVLinks")
    # Without NVSwitch, a healthy node may bridge only some of its GPUs.
    for index, count in enumerate(counts):
        if expected and count < expected:
            yield fault("nvlink-down", f"GPU {index} has {count} of {expected} NVLinks up")
        elif 0 < count < max(counts):
            yield fault("nvlink-down", f"GPU {index} has {count} NVLinks up, and its peers {max(counts)}")


def _number(text: str | None) -> int:
    match = re.match(r"\s*(\d{1,20})", text or "")
    return int(match[1]) if match else 0
