"""python -m examples.dispatcher --state FILE MACHINE=URI..."""

import argparse
import logging
import signal
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import libvirt

from berth import Client, StreamError

from .book import Book
from .host import Host
from .service import Dispatcher


def main() -> None:
    parser = argparse.ArgumentParser("dispatcher", description="Runs Berth's VMs on libvirt.")
    parser.add_argument("hosts", nargs="+", metavar="MACHINE=URI", help="a machine and its libvirt")
    parser.add_argument("--state", type=Path, required=True, help="an SQLite file to keep")
    parser.add_argument("--zone", help="needed if there are several")
    parser.add_argument("--pool", default="default", help="each host's storage pool for new disks")
    parser.add_argument("--volumes", default="volumes", help="the shared pool of tenants' volumes")
    parser.add_argument("--network", action="append", default=[], help="one that all may join")
    arguments = parser.parse_args()
    libvirt.registerErrorHandler(lambda *_: None, None)  # they are raised as well
    hosts = {}
    for pair in arguments.hosts:
        machine_id, _, uri = pair.partition("=")
        if not machine_id or not uri:  # libvirt would take no URI for the local hypervisor
            parser.error(f"a host is written MACHINE=URI, not {pair!r}")
        if machine_id in hosts:
            parser.error(f"the machine {machine_id!r} is given twice")
        hosts[machine_id] = Host(uri, arguments.pool, arguments.volumes, arguments.network)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    try:
        with (
            closing(Book(arguments.state)) as book,
            Client(zone=arguments.zone, actor="dispatcher") as client,
            closing(Dispatcher(client, book, hosts)) as dispatcher,
        ):
            dispatcher.run(stopping)
    except sqlite3.Error as error:
        sys.exit(f"cannot use {arguments.state}: {error}")
    except (StreamError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
