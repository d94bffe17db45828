import logging

import pytest

from berth.cli.services.logs import LogFormatter, Repeats
from berth.client.connecting import connection_from, environment_for, kafka_settings
from streams.kafka.connection import Connection
from streams.kafka.errors import FatalError
from tests.operations.running import berth

SECRET = "made-up=pass word#1"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "kafka.properties"
    lines = ["# a comment", "", "bootstrap.servers=127.0.0.1:1", "sasl.username = from-file"]
    path.write_text("\r\n".join([*lines, f"sasl.password={SECRET}"]), encoding="utf-8-sig")
    return path


def test_the_environment_overrides_the_file(file, monkeypatch):
    monkeypatch.setenv("BERTH_KAFKA_CONFIG", str(file))
    monkeypatch.setenv("BERTH_KAFKA_SASL_USERNAME", "from-env")
    connection = connection_from()
    assert connection.settings == {"sasl.username": "from-env", "sasl.password": SECRET}
    assert connection.bootstrap == "127.0.0.1:1"
    assert connection_from("127.0.0.1:2").bootstrap == "127.0.0.1:2"
    assert connection_from(settings={}).settings == {}
    assert SECRET not in repr(connection)


def test_a_child_gets_its_parents_settings_and_no_others(file, monkeypatch):
    parent = connection_from(None, "own", kafka_settings(file) | {"log_level": "3"})
    monkeypatch.setenv("BERTH_KAFKA_SECURITY_PROTOCOL", "SSL")
    monkeypatch.setattr("os.environ", environment_for(parent))
    assert connection_from() == parent


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SECRET, "line 1"),
        ("transactional.id=shared", "transactional.id"),
        (f"sasl.password={SECRET}\nsasl.usrname=x", "sasl.usrname"),
        (f'sasl.jaas.config=Module required password="{SECRET}";', "JAAS"),
        (f"sasl.password={SECRET}\nsecurity.protocol={SECRET}", "security.protocol"),
        ("security.protocol=SSL\nssl.ca.location=missing.pem", "ssl.ca.location"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI", "has no GSSAPI"),
        ("security.protocol=SASL_PLAINTEXT", "set sasl.mechanism"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(tmp_path, text, cause):
    (tmp_path / "bad").write_text(text)
    result = berth("status", "--bootstrap=127.0.0.1:1", "--kafka-config", tmp_path / "bad")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert SECRET not in result.output


def test_a_missing_file_is_bad_input(tmp_path):
    result = berth("status", "--bootstrap=127.0.0.1:1", "--kafka-config", tmp_path / "none")
    assert result.exit_code == 2
    assert "cannot read" in result.stderr


@pytest.mark.parametrize("as_json", [True, False])
def test_a_secret_is_struck_from_messages_and_tracebacks(file, as_json):
    formatter = LogFormatter(
        "agent", as_json, connection_from(settings=kafka_settings(file)).redact
    )
    failure = (ValueError, ValueError(SECRET), None)
    record = logging.LogRecord("x", logging.ERROR, "", 1, "with %s", (SECRET,), failure)
    assert formatter.format(record).count("[redacted]") == 2
    assert SECRET not in formatter.format(record)


def test_a_file_that_asks_for_the_new_group_protocol_can_be_used():
    Connection("127.0.0.1:1", settings={"group.protocol": "consumer"}).member("group").close()


def test_settings_that_only_a_member_of_a_group_refuses_are_not_tried_again():
    with pytest.raises(FatalError, match=r"max\.poll\.interval\.ms"):
        Connection("127.0.0.1:1", settings={"max.poll.interval.ms": "1000"}).member("group")


def test_an_outage_does_not_flood_the_log():
    repeats = Repeats()

    def shown(name, text, at):
        record = logging.LogRecord(name, logging.ERROR, "", 1, text, (), None)
        record.created = at
        return record.getMessage() if repeats.filter(record) else None

    flood = [shown("aiokafka", f"node {n} is down", n / 100) for n in range(5000)]
    assert len(list(filter(None, flood))) == 3
    assert shown("aiokafka", "node 1 is down", 61).endswith("(4,997 more like this were left out)")
    assert all(shown("streams.observer.follower", f"offset {n}: a fault", 61) for n in range(9))
