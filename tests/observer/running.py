"""An observer as a real process."""

import json
import re
import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.audit.zones import ZONE
from tests.streams.live import eventually


def fetch(address, **headers):
    try:
        with build_opener(ProxyHandler({})).open(Request(address, headers=headers)) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


class Observer:
    def __init__(self, connection, folder, token=None, zones=(ZONE,)):
        self._log = folder / "log"
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        command = [sys.executable, "-m", "berth", "observer", "--port", "0"]
        command += [f"--zone={zone}" for zone in zones]
        command += ["--bootstrap", connection.bootstrap, "--prefix", connection.prefix]
        if token:
            (folder / "token").write_text(f"{token}\n")
            command += ["--token-file", folder / "token"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, "--state", folder / "state"], stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self._log.read_text())

    @property
    def address(self):
        return self.logged(r"API are at (http://127\.0\.0\.1:\d+)")

    def logged(self, pattern):
        def found():
            assert self.process.poll() is None
            return re.search(pattern, self._log.read_text())

        return eventually(found)[1]

    def get(self, path):
        status, body = fetch(self.address + path, **self._headers)
        return status, json.loads(body)

    def reach(self, sequence):
        eventually(lambda: self.get(f"/zones/{ZONE}")[1].get("sequence") == sequence)
        return self.get(f"/zones/{ZONE}")[1]

    def metrics(self):
        families = text_string_to_metric_families(fetch(f"{self.address}/metrics")[1].decode())
        return {sample.name: sample.value for family in families for sample in family.samples}

    def found(self, text):
        """The VMs that a search finds."""
        answer = self.get(f"/dashboard/{ZONE}/search?q={quote(text)}")[1]
        return [row["vm_id"] for row in answer["vm"]["rows"]]
