"""The files of infra/, as their own programs read them."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import yaml

from benchmarks.race.control_plane import program

ROOT = Path(__file__).resolve().parents[2]
INFRA = ROOT / "infra"
TOKEN = "0123456789abcdef"


def run(name, *arguments, exits=0, **environment):
    command = [program(name), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout or done.stderr


@cache
def compose_services():
    command = ["--file", INFRA / "compose.yaml", "--profile=*", "config", "--format=json"]
    return json.loads(run("docker-compose", *command, BERTH_DASHBOARD_TOKEN=TOKEN))["services"]


@cache
def manifests():
    return list(yaml.safe_load_all(run("kubectl", "kustomize", INFRA / "kubernetes")))


def of_kind(kind):
    return [manifest for manifest in manifests() if manifest["kind"] == kind]


def containers():
    """The one container of each StatefulSet, by its role."""
    return {
        each["metadata"]["name"].removeprefix("berth-"): container
        for each in of_kind("StatefulSet")
        for container in each["spec"]["template"]["spec"]["containers"]
    }


def alert_rules():
    (group,) = yaml.safe_load((INFRA / "prometheus/alerts.yaml").read_text())["groups"]
    return group["rules"]


def panel_queries():
    panels = json.loads((INFRA / "grafana/berth.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]
