"""Stands at the dashboard's address while there is no zone for an observer to follow."""

import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PAGE = b"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Berth</title>
<body style="font-family: sans-serif; margin: 3em">
<h1>Berth is up, and has no zone yet</h1>
<p>Make one with <code>berth machines load machines.csv</code>. The dashboard then opens here.</p>
<script>
setInterval(() => fetch("healthz").then((r) => r.ok && location.reload(), () => {}), 1000);
</script>
"""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(HTTPStatus.OK if self.path == "/" else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(_PAGE)

    def log_message(self, *_: object) -> None:
        pass


class WaitingPage:
    def __init__(self, host: str, port: int) -> None:
        self._server = ThreadingHTTPServer((host, port), _Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
