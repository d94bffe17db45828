import json

from streams.asyncapi import document_text
from streams.jobs.topics import job_topics
from streams.kafka.topics import TOPICS
from tests.infra.support import ROOT

FILE = ROOT / "docs/asyncapi.json"
INTERNAL = {"proposals", "heartbeats", "snapshots", "manifests", "usage", "questions", "replies"}
INTERNAL |= {"task-orders", "task-reports", "server-load"}


def test_the_document_is_current():
    assert FILE.read_text() == document_text(), "run `make schemas`"


def test_every_topic_is_described_or_internal():
    channels = json.loads(FILE.read_text())["channels"]
    topics = {name for name in TOPICS | job_topics(1) if not name.startswith("observer-")}
    assert channels.keys() == topics - INTERNAL
    for channel in channels.values():
        ((name, message),) = channel["messages"].items()
        schema = FILE.parent / message["payload"]["schema"]["$ref"]
        assert json.loads(schema.read_text())["name"] == name
