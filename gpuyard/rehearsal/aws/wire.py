"""Speak AWS's HTTP protocols from botocore's models, so that boto3 can reach the simulated account."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from gpuyard.rehearsal.aws.api_model import service_model
from gpuyard.rehearsal.provider import Props, Rejected

Answer = Callable[[str, str, str, Props, str], Props]
"""Takes the region, service, operation, flat parameters and access key, and returns the response."""

_SERVICES = {"servicequotas": "service-quotas", "elasticloadbalancing": "elbv2"}
_CLASSIC_ELB_VERSION = "2012-06-01"


@contextmanager
def serving_api(answer: Answer) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def handle_request(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            scope = re.search(r"Credential=([^/]*)/\d+/([^/]*)/([^/]*)/", self.headers.get("Authorization", ""))
            key, region, signed = scope.groups() if scope else ("", "", "sts")
            model = service_model("elb" if _CLASSIC_ELB_VERSION in body else _SERVICES.get(signed, signed))
            is_xml = model.protocol in ("ec2", "query")
            try:
                operation, parameters = _request(model, self.command, self.path, self.headers.get("X-Amz-Target"), body)
                result = answer(region, model.service_name, operation, parameters, key)
                text = (
                    _xml_response(model, operation, result)
                    if is_xml
                    else json.dumps(result, default=datetime.timestamp)
                )
                self.send_response(200)
            except Rejected as error:
                fields = f"<Error><Code>{error.code}</Code><Message>{escape(str(error))}</Message></Error>"
                xml = (
                    f"<Response><Errors>{fields}</Errors></Response>" if model.protocol == "ec2" else f"<R>{fields}</R>"
                )
                text = xml if is_xml else json.dumps({"__type": error.code, "message": str(error)})
                self.send_response(400)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_DELETE = handle_request

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _request(model: Any, method: str, target: str, json_target: str | None, body: str) -> tuple[str, Props]:
    if json_target:
        return json_target.rpartition(".")[2], json.loads(body)
    if model.protocol != "rest-json":
        parameters = dict(parse_qsl(body))
        return parameters.get("Action", ""), parameters
    url = urlsplit(target)
    for name in model.operation_names:
        http = model.operation_model(name).http
        match = re.fullmatch(re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", http["requestUri"]), url.path)
        if match and http["method"] == method:
            in_path = {key: unquote(value) for key, value in match.groupdict().items()}
            return name, json.loads(body or "{}") | in_path | dict(parse_qsl(url.query))
    raise Rejected("UnknownOperationException", target)


def _xml_response(model: Any, operation: str, result: Props) -> str:
    shape = model.operation_model(operation).output_shape
    content = _xml(result, shape) if shape else ""
    wrapped = content if model.protocol == "ec2" else f"<{operation}Result>{content}</{operation}Result>"
    return f"<{operation}Response>{wrapped}</{operation}Response>"


def _xml(value: Any, shape: Any) -> str:
    def element(name: str, item: Any, member: Any) -> str:
        tag = member.serialization.get("name", name)
        return "" if item is None else f"<{tag}>{_xml(item, member)}</{tag}>"

    if shape.type_name == "structure":
        return "".join(element(name, item, shape.members[name]) for name, item in value.items())
    if shape.type_name == "list":
        return "".join(element("member", item, shape.member) for item in value)
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else escape(str(value))
