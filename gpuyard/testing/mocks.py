"""Run a program on Pulumi's mocks, and see what it declared, with each resource's options."""

import asyncio
import contextvars
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import mocks, rpc
from pulumi.runtime.rpc_manager import RPCManager
from pulumi.runtime.settings import SETTINGS
from pulumi.runtime.stack import wait_for_rpcs

from gpuyard.components.remembered import REMEMBERED
from gpuyard.kube.survey import Survey
from gpuyard.project.state import MEASUREMENT, Deployment
from gpuyard.stacks.config.loading import RawConfig, load
from gpuyard.stacks.program import Built, declare as declare_program
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Reason, Verdict

Props = dict[str, Any]
Computed = Callable[[str, str, Props], Props]
"""From a resource's type, name and inputs, to the outputs that its provider would add."""
Lookup = Callable[[str, Props], Props]
_STACK = "pulumi:pulumi:Stack"


@dataclass
class Declared:
    type: str
    name: str
    inputs: Props
    request: Any
    """Pulumi's RegisterResourceRequest: parent, provider, dependencies, deleteBeforeReplace and the other options."""
    urn: str

    @property
    def kind(self) -> str:
        return self.type.rpartition(":")[2]


@dataclass
class Program:
    resources: list[Declared] = field(default_factory=list)
    result: Any = None
    """What the function returned, with its Outputs resolved."""

    def all(self, kind: str) -> list[Declared]:
        """The custom resources whose type ends in `:<kind>`."""
        return [item for item in self.resources if item.kind == kind and item.request.custom]

    def one(self, kind: str, name: str | None = None) -> Declared:
        (found,) = [item for item in self.all(kind) if name in (None, item.name)]
        return found

    def guard_state(self) -> Deployment:
        """As much of this program's state as the guard needs in order to judge the next update."""
        kept = [item for item in self.resources if item.kind == "RestartGuard" or not item.request.custom]
        return Deployment({"resources": [{"type": item.type, "urn": item.urn, "inputs": item.inputs} for item in kept]})

    def waits_for(self, later: Declared, earlier: Declared) -> bool:
        """Whether `later` depends on `earlier`, directly or through other resources."""
        by_urn = {item.urn: item for item in self.resources}
        seen, frontier = set(), [later]
        while frontier:
            for urn in set(frontier.pop().request.dependencies) - seen:
                seen.add(urn)
                frontier.append(by_urn[urn])
        return earlier.urn in seen


def declare(function: Callable[[], Any], computed: Computed | None = None, lookup: Lookup | None = None) -> Program:
    """Run `function` on mocks and return what it declared. No provider runs, and the gate's verdict is `skipped`."""
    program = Program()

    class Providers(mocks.Mocks):
        def new_resource(self, args: mocks.MockResourceArgs) -> tuple[str, Props]:
            added = _own_outputs(args.typ, args.inputs) or (
                computed(args.typ, args.name, args.inputs) if computed else {}
            )
            return added.get("id", f"{args.name}-id"), {**args.inputs, **added}

        def call(self, args: mocks.MockCallArgs) -> tuple[Props, list[tuple[str, str]]]:
            try:
                return lookup(args.token, args.args) if lookup else {}, []
            except Exception as error:
                return {}, [("", str(error))]

    class Monitor(mocks.MockMonitor):
        def make_urn(self, parent: str, type_: str, name: str) -> str:
            """Include every ancestor's type but the stack's, as the engine does. Mocks include only the parent's."""
            above = parent.split("::")[2] if parent else _STACK
            return super().make_urn("", type_ if above == _STACK else f"{above}${type_}", name)

        def RegisterResource(self, request: Any) -> Any:
            response = super().RegisterResource(request)
            inputs = rpc.deserialize_properties(request.object)
            program.resources.append(Declared(request.type, request.name, inputs, request, response.urn))
            return response

    async def main() -> None:
        # An earlier run that failed leaves its unfinished tasks in these settings.
        settings: Any = SETTINGS
        settings.outputs, settings.rpc_manager = set(), RPCManager()
        providers = Providers()
        mocks.set_mocks(providers, "gpuyard", "test", preview=False, monitor=Monitor(providers))
        program.result = await pulumi.Output.from_input(function()).future()
        await wait_for_rpcs()

    # Pulumi keeps its settings and root resource in context variables, so each run gets fresh ones.
    contextvars.Context().run(asyncio.run, main())
    return program


def declare_stack(
    config: Mapping[str, Any],
    computed: Computed | None = None,
    lookup: Lookup | None = None,
    *,
    secret_keys: Collection[str] = (),
    project: Path = Path(),
    existing: Survey | None = None,
    deployed: Deployment | None = None,
    extend: Callable[[Built], object] = lambda _: None,
) -> Program:
    """Run gpuyard's whole program on mocks. `config` has full keys, as in a stack file. Bad config raises InputError.

    `deployed` is the state that earlier updates left. By default there is none. `extend` adds resources of your own.
    """
    stack = load("test", RawConfig(config, secret_keys), project, datetime.now(UTC), deployed)

    def program() -> dict[str, Any]:
        built = declare_program(stack, simulated=True, surveyor=lambda _: existing or Survey("v1.35.0"))
        extend(built)
        return dict(built.outputs)

    return declare(program, computed, lookup)


def _own_outputs(type: str, inputs: Props) -> Props:
    if type == REMEMBERED:
        return {"value": inputs["candidates"][0]}
    if type == "pulumi-python:dynamic/gpuyard:NodeRemoval":
        return {"finished": inputs["request"]}
    if type in ("pulumi-python:dynamic/gpuyard:OperandWait", "pulumi-python:dynamic/gpuyard:WatchStart"):
        return {"trouble": ""}
    if type == MEASUREMENT:
        reason = Reason(code="mocked", message="The gate does not run on mocks.")
        pool = GateSpec.model_validate_json(inputs["spec"]).pool
        return {"verdict": Verdict(status="skipped", simulated=True, pool=pool, reasons=[reason]).model_dump_json()}
    return {}
