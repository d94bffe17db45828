"""What can be checked of infra/ with no server."""

import re
import tomllib

import click
import pytest
import yaml

from berth.local.broker.distribution import KAFKA_VERSION
from tests.cli.support import parse
from tests.infra.support import (
    INFRA,
    ROOT,
    alert_rules,
    compose_services,
    containers,
    of_kind,
    panel_queries,
    run,
)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
RUNBOOK = (ROOT / "docs/runbook.md").read_text()


def berth_services():
    return {n: s for n, s in compose_services().items() if s["image"].startswith("berth:")}


def test_every_command_line_parses():
    lines = [service["command"] for service in berth_services().values()]
    lines += [container["args"] for container in containers().values()]
    assert len(lines) > 5
    for line in lines:
        parse(line)
    with pytest.raises(click.UsageError):
        parse(["jobs", "scheduler", "--ports=1"])


def test_the_image_is_built_from_the_whole_package_and_runs_as_the_pods_user():
    allowed = re.findall(r"^!(.+)$", (INFRA / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {*packages, PROJECT["project"]["readme"], "pyproject.toml"} <= set(allowed)
    (user,) = re.findall(r"^USER (\d+):", (INFRA / "Dockerfile").read_text(), re.MULTILINE)
    pods = [each["spec"]["template"]["spec"] for each in of_kind("StatefulSet")]
    assert {pod["securityContext"]["runAsUser"] for pod in pods} == {int(user)} != {0}


def test_the_images_are_of_the_tested_versions():
    images = [each["image"] for each in (*berth_services().values(), *containers().values())]
    assert {image.rpartition(":")[2] for image in images} == {PROJECT["project"]["version"]}
    assert compose_services()["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_compose_publishes_only_on_loopback_and_needs_a_token():
    ports = [port for service in compose_services().values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    command = ["--file", INFRA / "compose.yaml", "config"]
    assert "openssl rand" in run("docker-compose", *command, exits=1, BERTH_DASHBOARD_TOKEN="")


def test_compose_mounts_files_that_exist_and_a_volume_for_each_state():
    mounts = [mount for each in compose_services().values() for mount in each.get("volumes", ())]
    assert all((INFRA / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    states = [mount["source"] for mount in mounts if mount["target"] == "/var/lib/berth"]
    assert sorted(states) == sorted(berth_services().keys() - {"topics"})


def test_prometheus_scrapes_each_service_that_has_a_port():
    run("promtool", "check", "config", INFRA / "prometheus/prometheus.yml")
    (job,) = yaml.safe_load((INFRA / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert set(job["static_configs"][0]["targets"]) == {
        f"{name}:{argument.removeprefix('--port=')}"
        for name, service in berth_services().items()
        for argument in service["command"]
        if argument.startswith("--port=")
    }


def test_each_alert_fires_when_it_should_and_has_a_runbook_entry():
    cases = INFRA / "prometheus/alerts_test.yaml"
    run("promtool", "test", "rules", cases)
    names = [rule["alert"] for rule in alert_rules()]
    assert [case["name"] for case in yaml.safe_load(cases.read_text())["tests"]] == names
    assert re.findall(r"^### (\w+)$", RUNBOOK, re.MULTILINE) == names
    for rule in alert_rules():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_the_dashboard_s_queries_are_valid(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in panel_queries()]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "g", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run(
        "promtool", "check", "rules", tmp_path / "rules.yaml"
    )
