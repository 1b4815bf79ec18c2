"""etcd, the API server, the controllers and the scheduler, all on loopback."""

import base64
import ipaddress
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, KubeError
from gpuyard.support.processes import free_ports, server

_CONTROLLERS = (
    "job,daemonset,deployment,replicaset,statefulset,serviceaccount,namespace,garbagecollector,resourcequota,"
    "ttl-after-finished,persistentvolume-binder,pv-protection,pvc-protection,podgc,resourceclaim-controller"
)
_START_SECONDS = 120


@dataclass(frozen=True)
class ControlPlane:
    endpoint: str
    certificate: Path
    key: Path
    token: str

    @property
    def certificate_data(self) -> str:
        return base64.b64encode(self.certificate.read_bytes()).decode()

    @property
    def kubeconfig(self) -> str:
        cluster = {"server": self.endpoint, "certificate-authority-data": self.certificate_data}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "admin",
                "clusters": [{"name": "admin", "cluster": cluster}],
                "contexts": [{"name": "admin", "context": {"cluster": "admin", "user": "admin"}}],
                "users": [{"name": "admin", "user": {"token": self.token}}],
            }
        )

    def client(self) -> Kube:
        return Kube(self.kubeconfig)


@contextmanager
def control_plane(tools: Path, folder: Path) -> Iterator[ControlPlane]:
    folder.mkdir()
    client_port, peer_port, api_port = free_ports(3)
    etcd, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    plane = ControlPlane(f"https://127.0.0.1:{api_port}", folder / "tls.crt", folder / "tls.key", secrets.token_hex(16))
    _write_certificate(plane)
    (folder / "tokens.csv").write_text(f"{plane.token},admin,admin,system:masters\n")
    (folder / "admin.conf").write_text(plane.kubeconfig)
    client = "--kubeconfig=admin.conf --secure-port=0 --bind-address=127.0.0.1 --leader-elect=false"
    client += " --kube-api-qps=500 --kube-api-burst=500"
    flags = {
        "etcd": f"""--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}""",
        # With webhooks off and aggregator routing on, nothing in the cluster can make the API server call out.
        # etcd 3.4 cannot keep the watch cache current.
        "kube-apiserver": f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={api_port} --endpoint-reconciler-type=none --watch-cache=false --profiling=false
            --allow-privileged=true --tls-cert-file=tls.crt --tls-private-key-file=tls.key
            --token-auth-file=tokens.csv --authorization-mode=RBAC --anonymous-auth=false
            --service-account-issuer={plane.endpoint} --service-account-key-file=tls.crt
            --service-account-signing-key-file=tls.key --service-cluster-ip-range=10.96.0.0/24
            --disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,TaintNodesByCondition
            --enable-admission-plugins=ExtendedResourceToleration --enable-aggregator-routing=true
            --kubelet-preferred-address-types=InternalIP --kubelet-certificate-authority=tls.crt""",
        "kube-controller-manager": f"{client} --controllers={_CONTROLLERS} --pvclaimbinder-sync-period=1s",
        "kube-scheduler": client,
    }
    with ExitStack() as stack:
        running = {}

        def start(*names: str) -> None:
            for name in names:
                running[name] = stack.enter_context(
                    server([tools / name, *flags[name].split()], folder / f"{name}.log")
                )

        def await_path(path: str) -> None:
            deadline = time.monotonic() + _START_SECONDS
            while time.monotonic() < deadline:
                for name, process in running.items():
                    if process.poll() is not None:
                        raise GpuyardError(f"{name} stopped:\n{(folder / f'{name}.log').read_text()[-2000:]}")
                with suppress(KubeError):
                    kube.text(path)
                    return
                time.sleep(0.1)
            raise GpuyardError(f"The control plane did not start in {_START_SECONDS} seconds.")

        start("etcd", "kube-apiserver")
        kube = Kube(plane.kubeconfig, patient=False)
        await_path("/readyz")
        start("kube-controller-manager", "kube-scheduler")
        await_path("/api/v1/namespaces/default/serviceaccounts/default")
        yield plane


def _write_certificate(plane: ControlPlane) -> None:
    """One self-signed certificate serves as authority, server identity and token signer."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=rehearsal")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=7))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.KeyUsage(True, False, False, False, False, True, False, False, False), True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    plane.certificate.write_bytes(certificate.public_bytes(pem))
    plane.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
