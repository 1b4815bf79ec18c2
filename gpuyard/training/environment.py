"""The variables that a user gives a job: `--env` and `--secret`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.errors import InputError
from gpuyard.fabric.pod import variables
from gpuyard.kube.client import Object

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_SECRET = re.compile(rf"(?=[^/]{{1,253}}/){_LABEL}(\.{_LABEL})*/(?!\.$|\.\.)[\w.-]{{1,253}}", re.ASCII)
_SET_BY_LAUNCHER = tuple(
    f"PET_{name}" for name in ("NNODES", "NPROC_PER_NODE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
)


@dataclass(frozen=True)
class Environment:
    values: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    """By variable name, the NAME/KEY of the Kubernetes Secret that supplies the value."""

    @classmethod
    def parse(cls, env: Sequence[str], secrets: Sequence[str], planned: Collection[str]) -> "Environment":
        """`planned` names the plan's variables. No error repeats a value, which may be a token given by mistake."""
        found: dict[str, dict[str, str]] = {"--env": {}, "--secret": {}}
        problems = []
        for flag, entries, form in (("--env", env, "VALUE"), ("--secret", secrets, "NAME/KEY")):
            for number, entry in enumerate(entries, 1):
                name, equals, value = entry.partition("=")
                if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
                    problems.append(
                        f"{flag}: entry {number} is not VARIABLE={form}, with letters, digits and _ before =."
                    )
                elif any(name in given for given in found.values()):
                    problems.append(f"{flag}: {name} is given twice. Remove one.")
                elif name in planned or name in _SET_BY_LAUNCHER:
                    problems.append(
                        f"{flag}: {name} comes from the plan or the job's size. Change it with a flag; see --help."
                    )
                elif flag == "--secret" and not _SECRET.fullmatch(value):
                    problems.append(f"--secret: {name} needs a Kubernetes Secret's NAME/KEY, such as hf/token.")
                else:
                    found[flag][name] = value
        if problems:
            raise InputError(*problems)
        return cls(found["--env"], found["--secret"])

    def over(self, defaults: Mapping[str, str]) -> list[Object]:
        """A container's `env`: `defaults`, overridden by the user's values and secrets."""
        values = {**defaults, **self.values}
        entries = variables({name: text for name, text in values.items() if name not in self.secrets})
        for variable, source in self.secrets.items():
            name, key = source.split("/")
            entries.append({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}})
        return entries
