"""The part of a schema registry's REST API that clients use, on loopback, with faults to order."""

import base64
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

LOGIN = "berth:s3cret-word"


class LocalRegistry:
    def __init__(self):
        self.schemas, self.subjects = [], {}
        self.fault = None
        """An HTTP status for every answer, "hang", or "refuse"."""
        self.refused_subjects = set()
        self.hidden_subjects = set()
        """As Karapace treats those that the user may not read."""
        self.failures = 0
        self._mended, self._lock = threading.Event(), threading.Lock()
        self._server = None
        self._listen(0)
        self.url = f"http://127.0.0.1:{self._port}"
        self.settings = {
            "schema.registry.url": self.url,
            "schema.registry.basic.auth.user.info": LOGIN,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._mended.set()
        self._close()

    def fail(self, fault):
        self._mended.clear()
        self.fault = fault
        if fault == "refuse":
            self._close()

    def mend(self):
        self.fault = None
        self._mended.set()
        if not self._server:
            self._listen(self._port)

    def add(self, subject, schema, **details):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return self._register(subject, {"schema": text, **details})["id"]

    def answer(self, method, path, body, authorization):
        if fault := self.fault:
            self.failures += 1
            if fault == "hang":
                self._mended.wait(30)
            status = fault if isinstance(fault, int) else 504
            return _error(status, status, "not now")
        if authorization != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            return _error(401, 401, "Unauthorized")
        match method, path:
            case "GET", ["schemas", "ids", number]:
                hidden = [v["id"] for s in self.hidden_subjects for v in self.subjects[s]]
                if 0 < int(number) <= len(self.schemas) and int(number) not in hidden:
                    return 200, self.schemas[int(number) - 1]
                return _error(404, 40403, "Schema not found")
            case _, ["subjects", subject, *_] if subject in self.hidden_subjects:
                return _error(403, 403, "Forbidden")
            case "POST", ["subjects", subject, "versions"]:
                if subject in self.refused_subjects:
                    return _error(409, 409, "Schema being registered is incompatible")
                return 200, self._register(subject, body)
            case _, ["subjects", subject, *_] if subject not in self.subjects:
                return _error(404, 40401, "Subject not found")
            case "GET", ["subjects", subject, "versions", version]:
                return 200, self.subjects[subject][-1 if version == "latest" else int(version) - 1]
            case "GET", ["subjects", subject, "versions"]:
                return 200, [version["version"] for version in self.subjects[subject]]
            case "POST", ["subjects", subject]:
                found = [v for v in self.subjects[subject] if v["schema"] == body["schema"]]
                return (200, found[0]) if found else _error(404, 40403, "Schema not found")
        return _error(404, 404, "HTTP 404 Not Found")

    def _register(self, subject, body):
        schema = {
            name: body[name] for name in ("schema", "schemaType", "references") if body.get(name)
        }
        with self._lock:
            if schema not in self.schemas:
                self.schemas.append(schema)
            versions = self.subjects.setdefault(subject, [])
            number = self.schemas.index(schema) + 1
            if all(version["id"] != number for version in versions):
                versions.append(
                    schema | {"id": number, "subject": subject, "version": len(versions) + 1}
                )
        return {"id": number}

    def _listen(self, port):
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.registry, self._port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _close(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()


def _error(status, code, message):
    return status, {"error_code": code, "message": message}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
        status, answer = self.server.registry.answer(
            self.command, path, body, self.headers["Authorization"]
        )
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        with suppress(ConnectionError):  # the client may have given up
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
