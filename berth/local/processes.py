"""Berth's services as child processes, which never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import click

from berth.client.connecting import environment_for
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.members import members_of

_STOP_SECONDS = 25
_START_SECONDS = 180


def _end_with_stdin(_: click.Context, __: click.Parameter, is_wanted: bool) -> None:
    """The pipe closes when the parent dies, however it dies."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if is_wanted:
        threading.Thread(target=watch, daemon=True).start()


end_with_stdin_option = click.option(
    "--end-with-stdin", is_flag=True, hidden=True, expose_value=False, callback=_end_with_stdin
)
"""Each command that `Processes` starts needs it."""


class Processes:
    def __init__(self, connection: Connection, state: Path, arguments: Sequence[str] = ()) -> None:
        """`arguments` are given to each that `start` starts."""
        self.connection, self.state, self._arguments = connection, state, arguments
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.children)

    def start(self, role: str, name: str = "") -> subprocess.Popen[bytes]:
        """`name` tells apart several of one role, and names the state folder."""
        return self.launch(name or role, [role, "--log-format=text", *self._arguments])

    def launch(self, name: str, command: Sequence[str]) -> subprocess.Popen[bytes]:
        arguments = [*command, "--end-with-stdin", f"--state={self.state / name}"]
        self.children[name] = self._spawn(name, arguments)
        return self.children[name]

    def _spawn(self, name: str, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        # In a session of its own, Ctrl-C reaches only the parent, which stops things in order.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "berth", *arguments],
            stdin=subprocess.PIPE,
            env=environment_for(self.connection),
            start_new_session=True,
        )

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
        group, deadline = self.connection.topic(zone, "agents"), time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            members, is_settled = members_of(self.connection, group)
            if is_settled and len(members) >= count:
                return
            time.sleep(0.1)
        raise StreamError(f"the agents of zone {zone} did not start in {_START_SECONDS} s")
