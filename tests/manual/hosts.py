"""Stand-in hosts, which confirm each move."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from berth import Answer


@contextmanager
def hosts_confirming(client):
    def answer():
        while not stopping.is_set():
            answers = [Answer.to(e, "started") for e in events.poll() if e.cause == "moving"]
            if answers:
                client.answer(*answers)

    stopping = threading.Event()
    with ThreadPoolExecutor() as pool, client.placements() as events:
        hosts = pool.submit(answer)
        try:
            yield
        finally:
            stopping.set()
        hosts.result()
