"""Ordinary kubeconfigs work, and no error shows what one holds."""

import json
import socket
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import yaml

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube import client as kube_module
from gpuyard.kube.client import Kube, KubeError
from gpuyard.kube.kubeconfig import load_kubeconfig
from gpuyard.kube.survey import survey
from gpuyard.testing.mocks import declare_stack
from tests.support import edited, gpuyard, shipped, write_files

SECRET = "hunter2"
EMPTY = json.dumps({"kind": "List", "metadata": {}, "items": []})


@pytest.fixture
def server():
    state = SimpleNamespace(status=200, body=EMPTY, seen=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.seen.append(self.headers["Authorization"])
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield state
        http.shutdown()


def kubeconfig(url, user=None, **cluster):
    return yaml.safe_dump(
        {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": url, **cluster}}],
            "users": [{"name": "a", "user": user or {"token": SECRET}}],
        }
    )


def command(script):
    return {"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script]}}


def prints(**status):
    return command(f"print({json.dumps({'apiVersion': 'v1', 'kind': 'ExecCredential', 'status': status})!r})")


@pytest.mark.parametrize(
    "user",
    [{"token": f"{SECRET}\n"}, {"tokenFile": "unix"}, {"tokenFile": "windows"}, prints(token=f"{SECRET}\n")],
    ids=["block", "file", "utf-16", "command"],
)
def test_a_token_may_end_in_a_newline(server, tmp_path, user):
    tokens = {"unix": f"{SECRET}\n", "windows": f"{SECRET}\r\n".encode("utf-16")}
    loaded = load_kubeconfig(write_files(tmp_path, {"config": kubeconfig(server.url, user), **tokens}) / "config")
    assert Kube(loaded).items("/api/v1/nodes") == []
    assert server.seen == [f"Bearer {SECRET}"]
    # Pulumi's Kubernetes provider gets this text too.
    assert json.loads(loaded)["users"][0]["user"].get("token", SECRET) == SECRET


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": f"{SECRET}\nmore"}, "line break"),
        ({"token": f"{SECRET}\u2026"}, "unusual character"),
        ({"tokenFile": SECRET}, "its tokenFile: cannot be read"),
        ({"tokenFile": "/dev/zero"}, "its tokenFile: larger"),
        (prints(token=f"{SECRET}\nmore"), "line break"),
        (prints(token="a", expirationTimestamp=SECRET), "gave no credentials"),
        (command(f"import sys; sys.exit({SECRET!r})"), "(process returned 1)"),
        ({"exec": {"apiVersion": "v1", "command": f"login --key {SECRET}"}}, "(No such file or directory)"),
        ({"auth-provider": {"name": "gcp", "config": {"cmd-path": "false", "cmd-args": SECRET}}}, "kubectl"),
    ],
)
def test_no_error_shows_a_credential(server, caplog, user, cause):
    server.status, server.body = 401, "Unauthorized"
    with pytest.raises(GpuyardError) as caught:
        Kube(load_kubeconfig(kubeconfig(server.url, user))).get("/api/v1/nodes")
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert cause in shown
    assert SECRET not in shown


def test_nor_one_that_was_put_in_the_wrong_place(server):
    secure = server.url.replace("http", "https")
    for text, cause in [
        (kubeconfig(secure, {"client-key": f"-----BEGIN {SECRET}"}), "client-key names no file"),
        (kubeconfig(server.url.replace("//", f"//me:{SECRET}@")), "more than an address"),
        (f"users:\n\ttoken: {SECRET}", "at line 2. Line 2 is indented with a tab"),
        ("\n", "it is empty"),
        (kubeconfig(server.url).replace(SECRET, f"*{SECRET}"), "not a valid kubeconfig"),
        (kubeconfig(server.url).replace(SECRET, f"!!int {SECRET}"), "not a valid kubeconfig"),
        (kubeconfig(server.url).replace("current-context: a", f"current-context: a\n  {SECRET}"), "no current context"),
    ]:
        with pytest.raises(InputError, match=cause) as caught:
            Kube(load_kubeconfig(text))
        assert SECRET not in str(caught.value)


def test_nor_one_that_an_error_page_repeats(server):
    server.status, server.body = 403, f"Denied: Bearer {SECRET}" + "." * 10**6
    with pytest.raises(KubeError, match=r"Denied: Bearer \[secret\]\.{,2000}$"):
        Kube(kubeconfig(server.url)).get("/api/v1/nodes")


@pytest.mark.parametrize(
    ("text", "secret_keys"),
    [(kubeconfig("a").replace("\n", " "), keys) for keys in ([], ["gpuyard:attach"])] + [(SECRET, ["gpuyard:attach"])],
)
def test_a_kubeconfig_that_lost_its_newlines_is_not_shown_as_a_path(text, secret_keys):
    with pytest.raises(InputError, match=r"attach\.kubeconfig: .*line breaks") as caught:
        declare_stack(edited(shipped("oke-b200-attach"), {"attach.kubeconfig": text}), secret_keys=secret_keys)
    assert SECRET not in str(caught.value)


def test_nor_is_one_that_is_given_to_the_flag():
    done = gpuyard("status", "--kubeconfig", kubeconfig("a"))
    assert (done.exit_code, "names no file" in done.stderr, SECRET in done.stderr) == (2, True, False)


@pytest.mark.parametrize("body", ["<html>Sign in</html>", "", "[]", '{"login": "/sso"}', "[" * 5000], ids=range(5))
def test_a_sign_in_page_is_not_taken_for_a_cluster(server, tmp_path, body):
    server.body = body
    done = gpuyard("status", "--kubeconfig", write_files(tmp_path, {"config": kubeconfig(server.url)}) / "config")
    assert (done.exit_code, "sign-in page" in done.stderr) == (1, True)
    with pytest.raises(KubeError, match="sign-in page"):
        survey(kubeconfig(server.url))


def test_an_answer_has_a_limit(server, monkeypatch):
    monkeypatch.setattr(kube_module, "_MAX_ANSWER_BYTES", 10)
    with pytest.raises(KubeError, match="larger than the limit"):
        Kube(kubeconfig(server.url)).get("/api/v1/nodes")


def test_a_token_command_is_found_from_the_kubeconfigs_folder(server, tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "fresh"}})
    user = {"exec": {"apiVersion": version, "command": "bin/token"}}
    write_files(tmp_path, {"config": kubeconfig(server.url, user), "bin/token": f"#!/bin/sh\necho '{answer}'"})
    (tmp_path / "bin/token").chmod(0o755)
    Kube(load_kubeconfig(tmp_path / "config")).items("/api/v1/nodes")
    assert server.seen == ["Bearer fresh"]


def test_a_socks_proxy_is_given_the_servers_name_to_resolve():
    def proxy():
        with listener.accept()[0] as connection:
            connection.recv(99)
            connection.sendall(b"\x05\x00")
            asked.append(connection.makefile("rb").read(5 + len("private.invalid")))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asked, address = [], f"socks5://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=proxy, daemon=True).start()
        text = kubeconfig("https://private.invalid", **{"proxy-url": address})
        with pytest.raises(KubeError, match="did not answer"):
            Kube(load_kubeconfig(text), patient=False).items("/api/v1/nodes")
    assert b"private.invalid" in asked[0]
