"""The manifests' own command lines as processes on loopback, with a real broker and a registry."""

import re
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from berth import Client, Machine, Vm, size
from berth.client.connecting import environment_for
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone
from tests.infra.support import TOKEN, alert_rules, containers, panel_queries
from tests.operations.running import served
from tests.registry.server import LocalRegistry
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka

ROLES = ("agent", "reconciler", "observer")


@pytest.fixture(scope="module")
def zone(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pods")
    prefix = f"infra-{folder.parent.name}"
    create_zone(Connection(kafka.bootstrap, prefix), "default")
    with ExitStack() as stack:
        services, settings = {}, stack.enter_context(LocalRegistry()).settings
        where = environment_for(Connection(kafka.bootstrap, prefix, settings))
        for role in ROLES:
            command, *arguments = containers()[role]["args"]
            kept = [a for a in arguments if not a.startswith(("--host=", "--port=", "--state="))]
            kept = [argument.replace("$(BERTH_ZONE)", "default") for argument in kept]
            environment = where | {
                each["name"]: TOKEN for each in containers()[role].get("env", ())
            }
            services[role] = stack.enter_context(served(command, folder, *kept, **environment))
        with Client(kafka.bootstrap, prefix=prefix, kafka_settings=settings, timeout=200) as client:
            client.load_machines([Machine("m1", size(8, 32))])
            assert client.create(Vm("small", size(1, 1))).outcome == "placed"
            assert client.create(Vm("large", size(64, 1))).outcome == "rejected"
        yield services


@pytest.mark.parametrize("role", ROLES)
def test_the_probes_pass(zone, role):
    service, container = zone[role], containers()[role]
    (port,) = container["ports"]
    assert {"--host=0.0.0.0", f"--port={port['containerPort']}"} <= set(container["args"])
    service.await_ready()
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert container[probe]["httpGet"]["port"] == port["name"]
        assert service.get(container[probe]["httpGet"]["path"])[0] == 200


def test_every_metric_and_label_that_is_named_is_in_a_scrape(zone):
    queries = " ".join([*(rule["expr"] for rule in alert_rules()), *panel_queries()])
    named = set(re.findall(r"\b(?:berth|process)_\w+", queries))
    matched = set(re.findall(r'(\w+)="(\w+)"', queries))
    grouped = set(re.findall(r"\w+", " ".join(re.findall(r"(?:by|on) \((.*?)\)", queries))))
    assert len(named) > 20

    def unseen():
        scrapes = (service.get("/metrics")[1] for service in zone.values())
        families = [family for text in scrapes for family in text_string_to_metric_families(text)]
        samples = [sample for family in families for sample in family.samples]
        labels = {label for sample in samples for label in sample.labels.items()}
        seen = {sample.name for sample in samples} | labels | {name for name, _ in labels}
        return (named | matched | grouped) - seen - {"job", "instance"}

    zone["observer"].await_ready()
    eventually(lambda: zone["reconciler"].metric("berth_packing_density"))
    assert unseen() == set()
