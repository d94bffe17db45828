"""A gateway on threads of the test's process, and the plainest clients of it."""

import json
import threading
import uuid
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple

from berth import Tenant, new_token
from berth.gateway.explaining import PastRequests
from berth.gateway.server import Api, serving_api
from streams.client.own_events import event_in
from streams.gateway.gateway import Gateway
from streams.kafka.own_topics import TENANT, owner_named
from streams.kafka.reading import read_all
from streams.kafka.topics import create_topics
from streams.runtime.service import Service
from tests.streams.live import eventually


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Http:
    def __init__(self, port, token=None, tls=None, zone="z1"):
        self.port, self.token, self._tls, self._zone = port, token, tls, zone

    def open(self, method, path, body=None, **headers):
        where = {"host": "127.0.0.1", "port": self.port, "timeout": 90}
        link = HTTPSConnection(**where, context=self._tls) if self._tls else HTTPConnection(**where)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        path = path if path.startswith("/") else f"/v1/zones/{self._zone}/{path}"
        link.request(method, path, data, headers)
        return link

    def __call__(self, *request, **headers):
        with closing(self.open(*request, **headers)) as link:
            answer = link.getresponse()
            return Answer(answer.status, answer.headers, answer.read().decode())

    def events(self, query="after=-1", **headers):
        """Each as its id, its kind and its record."""
        text = self("GET", f"events?follow=false&{query}", **headers).text
        blocks = [dict(line.split(": ", 1) for line in b.splitlines()) for b in text.split("\n\n")]
        return [(b["id"], b["event"], json.loads(b["data"])) for b in blocks if "data" in b]


def vms(*vm_ids, cpu=1, request=None, **fields):
    """The body of a create."""
    listed = [
        {"vm_id": vm_id, "size": {"cpu_millis": int(cpu * 1000)}, **fields} for vm_id in vm_ids
    ]
    return {"vms": listed, **(request or {})}


@contextmanager
def gateway_of(live, name="gateway"):
    """Yields the worker and the API's port."""
    explain = PastRequests(live.connection).explain
    gateway = Gateway(live.connection, live.name, live.folder / name, explain_past=explain)
    service = Service(live.connection, [live.name], lambda _: gateway)
    service.workers[live.name] = gateway
    thread = threading.Thread(target=gateway.run, daemon=True)
    thread.start()
    try:
        with serving_api(live.connection, service, Api("127.0.0.1", 0)) as port:
            eventually(gateway.ready.is_set)
            yield gateway, port
    finally:
        gateway.stopping.set()
        thread.join()


def add_tenant(live, name=None, **rights):
    """Returns its name and a token."""
    name = name or f"team-{uuid.uuid4().hex[:8]}"
    assert live.client.put_tenant(Tenant(name, **rights)).outcome == "applied"
    create_topics(live.connection, live.name, owner_named(TENANT, name).topics())
    return name, add_token(live, name)


def add_token(live, tenant, expires=None):
    secret, record = new_token(tenant, "tests", expires)
    assert live.client.put_token(record).outcome == "applied"
    return secret


def own_events(live, name, kind=TENANT):
    """Each as its key and its record."""
    messages = read_all(live.connection, live.name, owner_named(kind, name).events)
    return [(message.key().decode(), event_in(message)) for message in messages]
