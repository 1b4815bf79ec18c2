"""What a query asks for, and what an overlay applies to."""

from collections.abc import Mapping

FIELDS = ("service", "accelerator", "intent", "os", "platform")
ANY = "any"

_ALIASES = {
    "service": dict.fromkeys(("self-managed", "self", "vanilla"), ANY),
    "os": dict.fromkeys(("al2023", "al2", "amzn"), "amazonlinux"),
}

Criteria = dict[str, str]


def normalise(criteria: Mapping[str, str | None]) -> Criteria:
    """The criteria in their canonical spelling, without the fields that are empty or `any`."""
    spelt = {name: (criteria.get(name) or "").strip().lower() or ANY for name in FIELDS}
    named = {name: _ALIASES.get(name, {}).get(value, value) for name, value in spelt.items()}
    return {name: value for name, value in named.items() if value != ANY}


def describe(criteria: Criteria) -> str:
    return " ".join(f"{name}={criteria[name]}" for name in FIELDS if name in criteria)
