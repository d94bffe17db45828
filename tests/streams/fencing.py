"""A relay in front of the real broker, which can tell of no brokers, as a fenced one does."""

import socket
import socketserver
import struct
import threading
from contextlib import suppress

_METADATA = 3
_HOST = b"127.0.0.1"
# A correlation id, no tagged fields and a throttle time come first.
_BROKERS_AT = 9
# A count of one, an id, a host, a port, no rack and no tagged fields.
_ONE_BROKER_BYTES = 1 + 4 + 1 + len(_HOST) + 4 + 1 + 1


def _frames(connection):
    with connection.makefile("rb") as source:
        while len(length := source.read(4)) == 4:
            yield source.read(int.from_bytes(length))


def _send(connection, frame):
    connection.sendall(len(frame).to_bytes(4) + frame)


class FencingRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, bootstrap):
        super().__init__((_HOST.decode(), 0), None)
        self._ports = int(bootstrap.rpartition(":")[2]), self.server_address[1]
        self.bootstrap = f"{_HOST.decode()}:{self._ports[1]}"
        self.is_fenced = False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        kinds = {}
        with suppress(OSError), socket.create_connection((_HOST, self._ports[0])) as broker:
            threading.Thread(target=self._answer, args=(broker, client, kinds), daemon=True).start()
            try:
                for request in _frames(client):
                    kinds[request[4:8]] = int.from_bytes(request[:2])
                    _send(broker, request)
            finally:
                broker.shutdown(socket.SHUT_RDWR)

    def _answer(self, broker, client, kinds):
        real, own = (_HOST + struct.pack(">i", port) for port in self._ports)
        with suppress(OSError):
            for answer in _frames(broker):
                if kinds.pop(answer[:4]) == _METADATA and self.is_fenced:
                    rest = answer[_BROKERS_AT + _ONE_BROKER_BYTES :]
                    _send(client, answer[:_BROKERS_AT] + b"\x01" + rest)
                else:
                    _send(client, answer.replace(real, own))
