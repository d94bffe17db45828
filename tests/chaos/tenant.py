"""A tenant that goes through the gateways, and a check of what it is told."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import count

from schemas.access import Tenant
from schemas.codec import codec
from schemas.inputs import ConfigChange, Request
from schemas.model import Resources, Vm
from streams.kafka.errors import BrokerDown
from streams.kafka.own_topics import TENANT, Owner, owners_by_zone
from streams.kafka.reading import read_all
from tests.chaos.clients import Sender
from tests.chaos.crew import ZONE

NAME = "gated"
_OWNER = Owner(TENANT, NAME)
_TICK_SECONDS = 0.2


class GatedTenant:
    """It creates VMs. The load deletes them, as it does any."""

    def __init__(self, crew, load):
        self._connection, self._sender = crew.connection, Sender(crew.connection)
        self._asked, self._stopping = [], threading.Event()
        load.send(ConfigChange("put_tenant", rights=Tenant(NAME)))
        crew.until(lambda: owners_by_zone(self._connection), "a gateway to make the own topics")
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def close(self):
        self.stop()
        self._sender.close()

    def is_answered(self):
        with suppress(BrokerDown):
            return self._sender.poll() and all(self.answers_to_each())
        return False

    def has_every_placement(self):
        """As many for each VM as the zone has published, so none is lost and none doubled."""
        with suppress(BrokerDown):
            return self._keys("placements", f"{NAME}/") == self._keys(_OWNER.events, "placement/")
        return False

    def answers_to_each(self):
        decisions = self._keys(_OWNER.events, "decision/")
        return [decisions[request_id] for request_id in self._asked]

    def _keys(self, topic, start):
        keys = (message.key().decode() for message in read_all(self._connection, ZONE, topic))
        return Counter(key.removeprefix(start) for key in keys if key.startswith(start))

    def _run(self):
        topic, numbers = self._connection.topic(ZONE, _OWNER.requests), count()
        while not (self._asked and self._stopping.wait(_TICK_SECONDS)):
            self._asked.append(name := f"g{next(numbers)}")
            request = Request("create", name, NAME, (Vm(name, Resources(1000, 1)),))
            self._sender.send(topic, codec(Request).encode(request), 0)
            self._sender.poll()
