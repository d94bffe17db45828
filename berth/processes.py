"""Agents and reconcilers as child processes, which never outlive their parent."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from confluent_kafka import ConsumerGroupState

from streams.connection import Connection, StreamError

_STOP_SECONDS = 25
_START_SECONDS = 180


class Processes:
    def __init__(self, connection: Connection, state: Path, arguments: Sequence[str] = ()) -> None:
        """`arguments` are given to each."""
        self._connection, self._state, self._arguments = connection, state, arguments
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.children)

    def start(self, role: str, name: str = "") -> subprocess.Popen[bytes]:
        """`name` tells apart several of one role, and names the state folder."""
        connection, name = self._connection, name or role
        command = [sys.executable, "-P", "-m", "berth", role, "--end-with-stdin", *self._arguments]
        command += ["--bootstrap", connection.bootstrap, "--prefix", connection.prefix]
        command += ["--state", str(self._state / name)]
        # In a session of its own, Ctrl-C reaches only the parent, which stops things in order.
        child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self.children[name] = child
        return child

    def stop(self, *names: str) -> None:
        children = [self.children.pop(name) for name in names]
        for child in children:
            child.terminate()
        for child in children:
            try:
                child.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                child.communicate()

    def check(self) -> None:
        for name, child in self.children.items():
            if child.poll() is not None:
                raise StreamError(f"the {name} stopped, with exit status {child.returncode}")

    def await_agents(self, zone: str, count: int) -> None:
        """Until that many have joined the zone's group, and it has settled."""
        group, deadline = self._connection.topic(zone, "agents"), time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            future = self._connection.admin.describe_consumer_groups([group])[group]
            if not future.exception():
                described = future.result()
                stable = described.state == ConsumerGroupState.STABLE
                if stable and len(described.members) >= count:
                    return
            time.sleep(0.1)
        raise StreamError(f"the agents of zone {zone} did not start in {_START_SECONDS} s")
