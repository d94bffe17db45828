"""An OpenID Connect issuer on loopback, with its discovery document and its keys."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet


class LocalIssuer:
    def __enter__(self):
        issuer, self.key, self.fetches = self, ECKey.generate_key(auto_kid=True), 0

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += self.path == "/keys"
                described = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
                keys = KeySet([issuer.key]).as_dict(private=False)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(keys if self.path == "/keys" else described).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def token(self, tenant, key=None, algorithm="ES256", **changed):
        claims = {"iss": self.url, "aud": "berth", "sub": "user-1", "exp": time.time() + 3600}
        claims = {n: v for n, v in (claims | {"tenant": tenant} | changed).items() if v is not None}
        return jwt.encode({"alg": algorithm, "kid": self.key.kid}, claims, key or self.key)
