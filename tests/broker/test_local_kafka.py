import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka.admin import AdminClient, NewTopic

from berth.cli.services.kafka import kafka as kafka_command
from berth.local.broker import BrokerError, LocalKafka, detached, tool_command
from berth.local.broker.settings import HOST, free_port, is_free
from tests.broker.outages import assert_a_frozen_broker_is_noticed

OWNER = """
import signal, time
from berth.local.broker import LocalKafka
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with LocalKafka() as kafka:
    print(kafka.bootstrap, kafka.folder, flush=True)
    time.sleep(300)
"""


def create_topic(bootstrap, topic):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(30)


def topics(bootstrap):
    return set(AdminClient({"bootstrap.servers": bootstrap}).list_topics(timeout=30).topics)


@pytest.mark.kafka
def test_the_broker_outlasts_ctrl_c_but_not_the_death_of_its_owner():
    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        try:
            bootstrap, folder = owner.stdout.readline().split()
            os.killpg(owner.pid, signal.SIGINT)  # as a terminal does
            assert owner.stdout.readline() == "interrupted\n"
            time.sleep(0.5)
            create_topic(bootstrap, "still-there")
        finally:
            owner.kill()
    deadline = time.monotonic() + 20
    while Path(folder).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not Path(folder).exists()
    assert is_free(int(bootstrap.rpartition(":")[2]))


@pytest.mark.kafka
def test_up_and_down_keep_the_data_and_an_outage_is_noticed(tmp_path):
    folder, port = tmp_path / "my data é", free_port()

    def berth_kafka(*args):
        command = [*args, "--data", str(folder)]
        return CliRunner().invoke(kafka_command, command, catch_exceptions=False).stdout

    try:
        script = "from berth.cli.services.kafka import kafka; kafka()"
        up = [sys.executable, "-c", script, "up", f"--port={port}", f"--data={folder}"]
        assert f"is running at {HOST}:{port}" in subprocess.check_output(up, text=True)
        time.sleep(0.5)  # long enough for a keeper to notice that the command has exited
        assert "already running" in berth_kafka("up")
        create_topic(f"{HOST}:{port}", "kept")
        with pytest.raises(BrokerError, match="another Kafka is running"), LocalKafka(folder):
            pass
    finally:
        stopped = berth_kafka("down")
    assert "has stopped" in stopped
    assert is_free(port)
    assert "not running" in berth_kafka("down")
    with LocalKafka(folder) as again:
        assert "kept" in topics(again.bootstrap)
        with pytest.raises(BrokerError, match="belongs to a command"):
            berth_kafka("down")
        asyncio.run(assert_a_frozen_broker_is_noticed(again))
        again.check()
        os.kill(again.pid(), signal.SIGINT)
        os.waitid(os.P_PID, again.pid(), os.WEXITED | os.WNOWAIT)
        for check in (again.check, lambda: detached.check(folder)):
            with pytest.raises(BrokerError, match="has stopped"):
                check()


@pytest.mark.kafka
def test_a_bad_setting_is_named_and_leaves_nothing():
    broker = LocalKafka(settings={"num.io.threads": "many"})
    with pytest.raises(BrokerError, match=r"num\.io\.threads"), broker:
        pass
    assert not broker.folder.exists()


def test_a_port_in_use_is_named():
    with socket.create_server((HOST, 0)) as server:
        port = server.getsockname()[1]
        with pytest.raises(BrokerError, match=f"port {port} is in use"), LocalKafka(port=port):
            pass


def test_missing_java_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(BrokerError, match="install Java 17"):
        tool_command("kafka.Kafka")


def test_kafka_home_supplies_the_jars(monkeypatch, tmp_path):
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(BrokerError, match="holds no Kafka jars"):
        tool_command("kafka.Kafka")
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs/kafka-clients-4.0.0.jar").touch()
    assert f"{tmp_path}/libs/*" in tool_command("kafka.Kafka")
    assert LocalKafka().description == "apache-kafka 4.0.0"
