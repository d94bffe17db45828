"""Starts and stops a Kafka cluster in KRaft mode on loopback."""

import fcntl
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from berth.local.broker.distribution import BrokerError, kafka_version, tool_command
from berth.local.broker.settings import (
    CLIENTS,
    CONTROLLER,
    HOST,
    free_port,
    is_free,
    node_settings,
    properties_text,
)

START_SECONDS = 180
STOP_SECONDS = 30
LOCK_FILE = "lock"
# Huge pages, touched at the start, spare the first requests tens of thousands of page faults.
_HEAP = ("-Xms256m", "-Xmx1g", "-Xmn128m", "-XX:+UseTransparentHugePages", "-XX:+AlwaysPreTouch")
# Batches are few and large, so code that runs once for each would stay interpreted for minutes.
_EARLY_COMPILING = ("-XX:CompileThresholdScaling=0.1",)
_KEEPER = Path(__file__).with_name("keeper.py")


class LocalKafka:
    """A context manager for a private cluster, whose brokers are numbered from 0.

    With no `folder` its data is deleted at the end. `port` fixes broker 0's port. `settings` are
    added to each server.properties, and `listeners` maps the names of further listeners to their
    security protocols. The JVMs run in sessions of their own, so Ctrl-C does not reach them before
    their clients have shut down. They end with this process, unless disowned.
    """

    def __init__(
        self,
        folder: Path | None = None,
        port: int | None = None,
        *,
        brokers: int = 1,
        settings: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_args: Sequence[str] = (),
        java_options: Sequence[str] = (),
    ) -> None:
        self._lasting_folder = folder
        self._settings = settings or {}
        self._protocols = {CLIENTS: "PLAINTEXT", CONTROLLER: "PLAINTEXT", **(listeners or {})}
        self._format_args = format_args
        self._java_options = (*_HEAP, *_EARLY_COMPILING, *java_options)
        self._keepers: dict[int, subprocess.Popen[bytes]] = {}
        self._cleanup = ExitStack()
        self._ports: list[dict[str, int]] = [{} for _ in range(brokers)]
        taken = [port] if port else []
        for ports in self._ports:
            for name in self._protocols:
                ports[name] = free_port(taken)
                taken.append(ports[name])
        if port:
            self._ports[0][CLIENTS] = port

    @property
    def bootstrap(self) -> str:
        return self.address(CLIENTS)

    @property
    def description(self) -> str:
        return f"apache-kafka {kafka_version()}"

    def address(self, listener: str) -> str:
        """The bootstrap servers of a listener."""
        return ",".join(f"{HOST}:{ports[listener]}" for ports in self._ports)

    def pid(self, broker: int = 0) -> int:
        """The process that keeps a broker. It leads the process group that holds the JVM."""
        return self._keepers[broker].pid

    def log_file(self, broker: int = 0) -> Path:
        return self.folder / f"broker-{broker}.log"

    def __enter__(self) -> Self:
        try:
            self._claim_folder()
            self._cleanup.callback(self._stop_all)
            self._format()
            for broker in range(len(self._ports)):
                self._launch(broker)
            self._wait_until_ready()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, broker: int = 0) -> None:
        """Starts a stopped or killed broker on its old ports and data, and waits for it."""
        self._launch(broker)
        self._wait_until_ready()

    def stop(self, broker: int = 0) -> None:
        """Shuts a broker down cleanly."""
        keeper = self._keepers[broker]
        try:
            keeper.terminate()
            with suppress(subprocess.TimeoutExpired):
                keeper.wait(STOP_SECONDS)
        finally:
            self.kill(broker)

    def kill(self, broker: int = 0) -> None:
        """Ends a broker with SIGKILL."""
        keeper = self._keepers[broker]
        keeper.send_signal(signal.SIGINT)
        keeper.wait()
        del self._keepers[broker]

    def check(self) -> None:
        """Raises BrokerError if a broker has ended unasked."""
        for broker, keeper in self._keepers.items():
            if keeper.poll() is not None:
                raise BrokerError(f"Kafka has stopped; its log is {self.log_file(broker)}")

    def disown(self) -> None:
        """Lets the brokers of a lasting folder outlive this process. They keep the lock."""
        for keeper in self._keepers.values():
            keeper.send_signal(signal.SIGUSR1)
        self._keepers.clear()
        self._cleanup.close()

    def _stop_all(self) -> None:
        with ExitStack() as stack:
            for broker in self._keepers:
                stack.callback(self.stop if self._lasting_folder else self.kill, broker)

    def _claim_folder(self) -> None:
        if self._lasting_folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix="berth-kafka-"))
            self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        else:
            self.folder = self._lasting_folder.absolute()
        if "," in str(self.folder):
            raise BrokerError(f"Kafka cannot use a folder with a comma in its path: {self.folder}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            # Keepers inherit the lock, so it is held for as long as any broker runs.
            self._lock = os.open(self.folder / LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o600)
            self._cleanup.callback(os.close, self._lock)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BrokerError(f"another Kafka is running in {self.folder}") from None
        except OSError as error:
            raise BrokerError(f"cannot use {self.folder}: {error.strerror}") from None

    def _properties(self, broker: int) -> str:
        return str(self.folder / f"broker-{broker}.properties")

    def _format(self) -> None:
        id_file = self.folder / "cluster-id"
        if not id_file.exists():
            id_file.write_text(urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="))
        for broker, ports in enumerate(self._ports):
            if not is_free(ports[CLIENTS]):
                raise BrokerError(f"port {ports[CLIENTS]} is in use or not allowed: choose another")
            data = self.folder / f"broker-{broker}"
            settings = node_settings(broker, self._ports, self._protocols)
            text = properties_text({**settings, "log.dirs": data, **self._settings})
            Path(self._properties(broker)).write_text(text)
            self.log_file(broker).write_bytes(b"")
            if not (data / "meta.properties").exists():
                args = [f"--cluster-id={id_file.read_text()}", "--config", self._properties(broker)]
                self._spawn(broker, "kafka.tools.StorageTool", "format", *args, *self._format_args)
        for broker, keeper in list(self._keepers.items()):
            if keeper.wait():
                raise self._failure(broker, "could not format its folder")
            del self._keepers[broker]

    def _launch(self, broker: int) -> None:
        if broker in self._keepers:
            raise BrokerError(f"broker {broker} is already running")
        self._spawn(broker, "kafka.Kafka", self._properties(broker))

    def _spawn(self, broker: int, main_class: str, *args: str) -> None:
        scratch = "" if self._lasting_folder else str(self.folder)
        command = tool_command(main_class, *args, java_options=self._java_options)
        with self.log_file(broker).open("ab") as log:
            self._keepers[broker] = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_KEEPER), str(os.getpid()), scratch, *command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
                start_new_session=True,
            )

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        for waited_for in self._keepers:
            while not self._serves(waited_for):
                for broker, keeper in self._keepers.items():
                    if keeper.poll() is not None:
                        raise self._failure(broker, "exited while starting")
                if time.monotonic() > deadline:
                    raise self._failure(waited_for, f"was not ready in {START_SECONDS} seconds")
                time.sleep(0.1)

    def _serves(self, broker: int) -> bool:
        """Whether the broker answers, and knows of all the others that run."""
        port = self._ports[broker][CLIENTS]
        try:
            socket.create_connection((HOST, port), timeout=1).close()
            admin = AdminClient(
                {"bootstrap.servers": f"{HOST}:{port}", "log_level": 0},
                logger=logging.getLogger(__name__),
            )
            return self._keepers.keys() <= admin.list_topics(timeout=2).brokers.keys()
        except (OSError, KafkaException):
            return False

    def _failure(self, broker: int, what: str) -> BrokerError:
        lines = self.log_file(broker).read_text(errors="replace").splitlines()
        if any("UnsupportedClassVersionError" in line for line in lines):
            return BrokerError("this Java is too old for Kafka: install Java 17 or later")
        messages = [line for line in lines if line and not line[0].isspace()]
        return BrokerError(f"Kafka {what}: {' | '.join(messages[-3:]) or 'its log is empty'}")
