"""Serve a backend to the Pulumi engine as a provider plugin."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol

import grpc
from google.protobuf import any_pb2, empty_pb2, json_format, struct_pb2
from google.rpc import status_pb2
from pulumi.runtime import proto
from pulumi.runtime.rpc import UNKNOWN

from gpuyard.errors import GpuyardError

Props = dict[str, Any]

_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"


class Rejected(GpuyardError):
    """What the cloud or the cluster would answer. `code` is its error code, where there is one."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


@dataclass
class Unhealthy(Exception):
    """The resource exists but did not come up, so the engine must keep its id."""

    id: str
    outputs: Props
    reason: str


class Backend(Protocol):
    def configure(self, settings: Props) -> None: ...
    def invoke(self, token: str, args: Props) -> Props: ...
    def check(self, kind: str, name: str, olds: Props, news: Props) -> tuple[Props, list[str]]: ...
    def compared(self, kind: str, inputs: Props, outputs: Props) -> Props:
        """What the provider compares new inputs with: a resource's last known state, in the shape of its inputs."""
        ...

    def replaces(self, kind: str, olds: Props, news: Props) -> list[str]: ...
    def preview(self, kind: str, id: str | None, inputs: Props) -> Props: ...
    def create(self, kind: str, inputs: Props) -> tuple[str, Props]: ...
    def read(self, kind: str, id: str, outputs: Props) -> Props | None: ...
    def update(self, kind: str, id: str, inputs: Props) -> Props: ...
    def delete(self, kind: str, id: str, outputs: Props) -> None: ...


def has_unknown(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == UNKNOWN or any(map(has_unknown, children))


@contextmanager
def serving(backend: Backend, version: str) -> Iterator[int]:
    server = grpc.server(ThreadPoolExecutor(32))
    proto.add_ResourceProviderServicer_to_server(_Servicer(backend, version), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0)


def _read(struct: struct_pb2.Struct) -> Props:
    def plain(value: Any) -> Any:
        if isinstance(value, dict) and value.get(_SIGNATURE) == _SECRET:
            return plain(value["value"])
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            return list(map(plain, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return {key: value for key, value in plain(json_format.MessageToDict(struct)).items() if not key.startswith("__")}


def _struct(props: Props) -> struct_pb2.Struct:
    return json_format.ParseDict(props, struct_pb2.Struct())


def _kind(request: Any) -> str:
    return request.urn.split("::")[2].rpartition("$")[2]


def _answering(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def answer(self: Any, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return method(self, request)
        except Unhealthy as failure:
            partial = proto.ErrorResourceInitFailed(
                id=failure.id,
                properties=_struct(failure.outputs),
                inputs=request.news if isinstance(request, proto.UpdateRequest) else request.properties,
                reasons=[failure.reason],
            )
            detail = any_pb2.Any()
            detail.Pack(partial)
            status = status_pb2.Status(code=2, message=failure.reason, details=[detail])
            context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
            context.abort(grpc.StatusCode.UNKNOWN, failure.reason)
        except GpuyardError as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return answer


class _Servicer(proto.ResourceProviderServicer):
    def __init__(self, backend: Backend, version: str) -> None:
        self.backend, self.version = backend, version

    @_answering
    def GetPluginInfo(self, _: Any) -> Any:
        return proto.PluginInfo(version=self.version)

    @_answering
    def Attach(self, _: Any) -> Any:
        return empty_pb2.Empty()

    Cancel = Attach

    @_answering
    def CheckConfig(self, request: Any) -> Any:
        return proto.CheckResponse(inputs=request.news)

    @_answering
    def Configure(self, request: Any) -> Any:
        self.backend.configure(_read(request.args))
        return proto.ConfigureResponse(supportsPreview=True)

    @_answering
    def Invoke(self, request: Any) -> Any:
        fields: Props = {"return": _struct(self.backend.invoke(request.tok, _read(request.args)))}
        return proto.InvokeResponse(**fields)

    @_answering
    def Check(self, request: Any) -> Any:
        name = request.urn.split("::", 3)[3]
        inputs, problems = self.backend.check(_kind(request), name, _read(request.olds), _read(request.news))
        return proto.CheckResponse(
            inputs=_struct(inputs), failures=[proto.CheckFailure(reason=item) for item in problems]
        )

    @_answering
    def Diff(self, request: Any) -> Any:
        olds, news = self._before_and_after(request)
        replaces = self.backend.replaces(_kind(request), olds, news)
        changed = sorted({*replaces, *(key for key in olds | news if olds.get(key) != news.get(key))})
        return proto.DiffResponse(
            changes=proto.DiffResponse.DIFF_SOME if changed else proto.DiffResponse.DIFF_NONE,
            diffs=changed,
            replaces=replaces,
        )

    DiffConfig = Diff

    @_answering
    def Create(self, request: Any) -> Any:
        kind, inputs = _kind(request), _read(request.properties)
        id, outputs = (
            ("", self.backend.preview(kind, None, inputs)) if request.preview else self.backend.create(kind, inputs)
        )
        return proto.CreateResponse(id=id, properties=_struct(outputs))

    @_answering
    def Read(self, request: Any) -> Any:
        outputs = self.backend.read(_kind(request), request.id, _read(request.properties))
        if outputs is None:
            return proto.ReadResponse()
        inputs = self.backend.compared(_kind(request), _read(request.inputs), outputs)
        return proto.ReadResponse(id=request.id, properties=_struct(outputs), inputs=_struct(inputs))

    @_answering
    def Update(self, request: Any) -> Any:
        kind, (olds, news) = _kind(request), self._before_and_after(request)
        if olds == news:
            return proto.UpdateResponse(properties=request.olds)
        if request.preview:
            return proto.UpdateResponse(properties=_struct(self.backend.preview(kind, request.id, news)))
        # A provider sends only what it sees to have changed, so other inputs keep their values in the cloud.
        live = self.backend.compared(kind, news, self.backend.read(kind, request.id, olds) or news)
        sent = {key: live.get(key, value) if olds.get(key) == value else value for key, value in news.items()}
        return proto.UpdateResponse(properties=_struct(self.backend.update(kind, request.id, sent)))

    @_answering
    def Delete(self, request: Any) -> Any:
        self.backend.delete(_kind(request), request.id, _read(request.properties))
        return empty_pb2.Empty()

    def _before_and_after(self, request: Any) -> tuple[Props, Props]:
        olds, news = _read(request.old_inputs), _read(request.news)
        if not _kind(request).startswith("pulumi:providers:"):
            olds = self.backend.compared(_kind(request), olds, _read(request.olds))
        for path in request.ignoreChanges:
            _keep(olds, news, path)
        return olds, news


def _keep(olds: Props, news: Props, path: str) -> None:
    key, _, rest = path.partition(".")
    if rest:
        _keep(olds.get(key, {}), news.get(key, {}), rest)
    elif key in olds:
        news[key] = olds[key]
    else:
        news.pop(key, None)
