"""The server.properties of a local broker: quick to start, and light on a small machine."""

import random
import socket
from collections.abc import Collection, Mapping

HOST = "127.0.0.1"
CLIENTS = "PLAINTEXT"
CONTROLLER = "CONTROLLER"
# Below the range that systems give to outgoing connections, so a stopped broker's port stays free.
_PORTS = range(15_000, 32_000)

_LIGHT: Mapping[str, object] = {
    "auto.create.topics.enable": "false",
    "background.threads": 2,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
    "group.coordinator.append.linger.ms": 0,
    "group.coordinator.threads": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
    "num.io.threads": 2,
    "num.network.threads": 2,
    "offsets.topic.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 2000,
    "transaction.state.log.num.partitions": 1,
}


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port(taken: Collection[int] = ()) -> int:
    while True:
        port = random.SystemRandom().choice(_PORTS)
        if port not in taken and is_free(port):
            return port


def node_settings(
    node: int, ports: list[dict[str, int]], protocols: Mapping[str, str]
) -> dict[str, object]:
    """`ports` gives each node's port for each listener; `protocols`, each listener's protocol."""
    replicas = min(len(ports), 3)
    voters = range(3 if replicas == 3 else 1)
    listeners = {name: f"{name}://{HOST}:{port}" for name, port in ports[node].items()}
    advertised = [url for name, url in listeners.items() if name != CONTROLLER]
    return {
        **_LIGHT,
        "node.id": node,
        "process.roles": "broker,controller" if node in voters else "broker",
        "controller.quorum.voters": ",".join(f"{n}@{HOST}:{ports[n][CONTROLLER]}" for n in voters),
        "controller.listener.names": CONTROLLER,
        "inter.broker.listener.name": CLIENTS,
        "listeners": ",".join(listeners.values() if node in voters else advertised),
        "advertised.listeners": ",".join(advertised),
        "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in protocols.items()),
        "default.replication.factor": replicas,
        "min.insync.replicas": max(replicas - 1, 1),
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": max(replicas - 1, 1),
    }


def properties_text(settings: Mapping[str, object]) -> str:
    """Java reads these files as Latin-1, so all but plain ASCII is written as UTF-16 escapes."""

    def escape(character: str) -> str:
        if " " <= character <= "~" and character != "\\":
            return character
        return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())

    return "".join(f"{key}={''.join(map(escape, str(value)))}\n" for key, value in settings.items())
