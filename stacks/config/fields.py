"""Value types of the stack config. Each refusal carries its remedy."""

import ipaddress
import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from gpuyard.clouds.registry import fabric_profiles
from gpuyard.support.timestamps import instant

_TAG_TEXT = r"[\w .:/=+@-]"
_LABEL_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_RESERVED_LABEL = re.compile(r"(.*\.)?(kubernetes\.io|k8s\.io|eks\.amazonaws\.com|cloud\.google\.com|gke\.io|gpuyard)/")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _text(value: Any) -> Any:
    """`pulumi config set --path` turns 7 and true into a number and a boolean, which convert back without loss."""
    if isinstance(value, float):
        raise ValueError("YAML read it as a number, which drops trailing zeros. Put it in quotes.")
    return str(value).lower() if isinstance(value, int) else value.strip() if isinstance(value, str) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number.")
    return value


def matching(pattern: str, remedy: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(remedy)
        return value

    return AfterValidator(check)


def aws_id(prefix: str) -> AfterValidator:
    return matching(f"{prefix}-[0-9a-f]{{8,32}}", f"Give an id such as {prefix}-0123456789abcdef0.")


def _fabric_name(name: str) -> str:
    if name not in fabric_profiles():
        raise ValueError(f"Use one of {', '.join(fabric_profiles())}.")
    return name


def _kubernetes_version(value: Any) -> str:
    text = str(value).strip().removeprefix("v")
    if isinstance(value, float) and re.fullmatch(r"1\.\d", text):
        raise ValueError(f'YAML reads an unquoted {text}0 as the number {text}. Write it in quotes: "{text}0".')
    if not re.fullmatch(r"1\.[1-9][0-9]", text):
        raise ValueError('Give a minor version in quotes, such as "1.36".')
    return text


def _cidr(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text))
    except ValueError:
        raise ValueError("Give an IPv4 range with no host bits set, such as 10.0.0.0/16.") from None


def _vpc_cidr(text: str) -> str:
    network = ipaddress.IPv4Network(text)
    usable = map(ipaddress.IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"))
    if not 16 <= network.prefixlen <= 18 or not any(map(network.subnet_of, usable)):
        raise ValueError("Give a private /16, /17 or /18: each zone gets an eighth, and a node takes 100 addresses.")
    return text


def _tag_key(key: str) -> str:
    if key.lower().startswith(("aws:", "gpuyard:", "eks:", "kubernetes.io/cluster/")):
        raise ValueError("That prefix is reserved. Choose another key.")
    return key


def _label_key(key: str) -> str:
    if len(key) > 63 or not re.fullmatch(rf"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?{_LABEL_NAME}", key):
        raise ValueError("Give a Kubernetes label key of up to 63 characters, such as example.com/team.")
    if _RESERVED_LABEL.match(key):
        raise ValueError("That prefix is reserved. Choose another key.")
    return key


def short_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?", text):
        raise ValueError("Use up to 30 lower-case letters, digits and inner hyphens.")
    return text


def seconds(duration: str) -> int:
    if not re.fullmatch(r"([0-9]{1,6}[dhms])+", duration):
        raise ValueError("Give a duration with a unit, such as 90s, 45m, 4h or 1d12h.")
    total = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9]+)([dhms])", duration))
    if not 0 < total <= 366 * _SECONDS["d"]:
        raise ValueError("Give a duration between a second and a year.")
    return total


def _duration(text: str) -> str:
    seconds(text)
    return text


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(str.lower)]
Whole = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Duration = Annotated[Name, AfterValidator(_duration)]
Instant = Annotated[datetime, BeforeValidator(instant)]
KubernetesVersion = Annotated[str, BeforeValidator(_kubernetes_version)]
FabricName = Annotated[Name, AfterValidator(_fabric_name)]
InstanceTypeName = Annotated[Text, matching(r"[A-Za-z0-9][\w.-]{0,62}", "Give an instance type's name.")]
Cidr = Annotated[Text, AfterValidator(_cidr)]
VpcCidr = Annotated[Cidr, AfterValidator(_vpc_cidr)]
ShortName = Annotated[Text, AfterValidator(short_name)]
TagValue = Annotated[Text, matching(f"{_TAG_TEXT}{{0,256}}", "Use up to 256 letters, digits, spaces and _.:/=+@-")]
TagKey = Annotated[
    str,
    matching(f"{_TAG_TEXT}{{1,128}}", "Use 1 to 128 letters, digits, spaces and _.:/=+@-"),
    AfterValidator(_tag_key),
]
LabelKey = Annotated[str, AfterValidator(_label_key)]
LabelValue = Annotated[Text, matching(_LABEL_NAME, "Use 1 to 63 letters, digits and inner _.- characters.")]
SelectorKey = Annotated[str, matching(rf"([a-z0-9.-]{{1,253}}/)?{_LABEL_NAME}", "Give a Kubernetes label key.")]
KubernetesName = Annotated[Text, matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "Give a Kubernetes name.")]
ImageName = Annotated[Text, matching(r"\w[\w./:@-]*", "Give an image reference.")]
