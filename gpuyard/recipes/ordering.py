"""The order in which components install."""

from gpuyard.errors import InputError, suggest
from gpuyard.support.yaml_reader import YamlMap


def is_enabled(component: YamlMap) -> bool:
    return component.get("overrides", {}).get("enabled") is not False


def dependencies(components: dict[str, YamlMap]) -> dict[str, list[str]]:
    """What each enabled component waits for. A disabled dependency is replaced by its own dependencies."""
    found: dict[str, list[str]] = {}

    def visit(path: list[str]) -> list[str]:
        name = path[-1]
        if name not in found:
            needed: list[str] = []
            for other in components[name].get("dependencyRefs", []):
                where = components[name].where("dependencyRefs")
                if other not in components:
                    remedy = suggest(other, components)
                    raise InputError(f"{where}: {name!r} depends on {other!r}, which is not in the recipe. {remedy}")
                if other in path:
                    cycle = " -> ".join([*path[path.index(other) :], other])
                    raise InputError(f"{where}: components depend on each other in a cycle: {cycle}.")
                inherited = visit([*path, other])
                needed += [other] if is_enabled(components[other]) else inherited
            found[name] = list(dict.fromkeys(needed))
        return found[name]

    return {name: visit([name]) for name in sorted(components) if is_enabled(components[name])}


def all_that_can_precede(name: str, needs: dict[str, list[str]]) -> list[str]:
    """Every other component that does not wait for `name`, directly or indirectly."""
    later = {name}
    for other in deployment_order(needs):
        if later.intersection(needs[other]):
            later.add(other)
    return [other for other in needs if other not in later]


def deployment_order(needs: dict[str, list[str]]) -> list[str]:
    """Each step takes the alphabetically first component that is free to go, as AICR does."""
    order: list[str] = []
    while len(order) < len(needs):
        order.append(min(name for name in needs if name not in order and all(other in order for other in needs[name])))
    return order
