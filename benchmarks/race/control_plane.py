"""A private etcd and kube-apiserver on loopback, with no node and no controller."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from berth.local.broker.settings import HOST, free_port

_START_SECONDS = 180


def program(name: str) -> str:
    folders = [*os.get_exec_path(), str(Path(sys.prefix, "tools", "bin"))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise FileNotFoundError(f"`{name}` is missing: run scripts/install-tools.sh, or put it on PATH")


class ControlPlane:
    """A context manager. `token` may do anything, and `kubeconfig` holds it for other programs."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.folder = Path(self._cleanup.enter_context(TemporaryDirectory(prefix="berth-k8s-")))
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def spawn(self, name: str, *arguments: str) -> None:
        """Runs a program for as long as the control plane runs."""
        with (self.folder / f"{name}.log").open("wb") as log:
            child = subprocess.Popen([program(name), *arguments], stdout=log, stderr=log)
        self.children[name] = self._cleanup.enter_context(child)
        self._cleanup.callback(child.kill)

    def check(self) -> None:
        for name, child in self.children.items():
            if child.poll() is not None:
                lines = (self.folder / f"{name}.log").read_text(errors="replace").splitlines()
                raise RuntimeError(f"{name} stopped: {' | '.join(lines[-3:])}")

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self._certificate)

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json"
    ) -> tuple[int, bytes]:
        """The status and the answer. A body that is not bytes is sent as JSON."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(HTTPSConnection(HOST, self.port, timeout=60, context=self.tls())) as link:
            link.request(method, path, data, headers)
            response = link.getresponse()
            return response.status, response.read()

    def _start(self) -> None:
        ports: list[int] = []
        while len(ports) < 3:
            ports.append(free_port(ports))
        self.port, self.url = ports[0], f"https://{HOST}:{ports[0]}"
        clients, peers = (f"http://{HOST}:{port}" for port in ports[1:])
        self.spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",  # Kafka does not wait for the disk either
        )
        key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self._certificate = self.folder / "certificates" / "apiserver.crt"
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={self.port}",
            f"--cert-dir={self._certificate.parent}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        for path in ("/readyz", "/api/v1/namespaces/default"):
            self._wait_until(lambda path=path: self.request("GET", path)[0] == 200)
        self._write_kubeconfig()

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            try:
                if is_ready():
                    return
            except OSError:
                pass  # it has no certificate yet, or does not listen
            time.sleep(0.2)
        raise TimeoutError(f"kube-apiserver was not ready in {_START_SECONDS} seconds")

    def _write_kubeconfig(self) -> None:
        cluster = {"server": self.url, "certificate-authority": str(self._certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
            "current-context": "local",
        }
        self.kubeconfig = self.folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
