"""The `berth` command as a process, and as a call."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from berth.cli import cli
from tests.streams.live import eventually


def berth(*arguments, **environment):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], env=environment)


class Served:
    def __init__(self, process, log):
        self.process, self.log = process, log
        self.headers = {}

    def get(self, path):
        port = eventually(self._port)
        try:
            request = Request(f"http://127.0.0.1:{port}{path}", headers=self.headers)
            with build_opener(ProxyHandler({})).open(request) as answer:
                return answer.status, answer.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def await_ready(self):
        eventually(lambda: self.get("/readyz")[0] == 200)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels, or None."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def lines(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def _port(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r" (?:on |at http://)127\.0\.0\.1:(\d+)", self.log.read_text())
        return found and found[1]


@contextmanager
def served(role, folder, *arguments, **environment):
    log = folder / f"{role}.log"
    command = [sys.executable, "-m", "berth", role, "--port=0", f"--state={folder}", *arguments]
    with log.open("wb") as stderr:
        process = subprocess.Popen(command, stderr=stderr, env=os.environ | environment)
    try:
        yield Served(process, log)
    finally:
        process.kill()
        process.wait()
