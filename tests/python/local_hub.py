"""A stand-in for the model hub and its storage host, both on loopback."""

import hashlib
import os
import random
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    host: str  # "hub" or "storage"
    method: str
    name: str
    token: str | None
    range: str | None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=(), body=b"", sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, name = self.server.hub, self.path.rpartition("/")[2]
        host = "hub" if self.server is hub.front else "storage"
        token, wanted = self.headers["Authorization"], self.headers["Range"]
        hub.requests.append(Request(host, self.command, name, token, wanted))
        content = hub.content(name)
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        if host == "storage":
            self.send_content(hub, hub.damage(content), wanted, {})
        elif hub.status:
            self.answer(hub.status, body=b"<html>no</html>")
        elif hub.is_renamed and not self.path.startswith("/new/"):
            self.answer(307, {"Location": f"/new{self.path}"})
        elif name.endswith(".json"):  # git holds these itself
            blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            self.send_content(hub, hub.damage(content), wanted, {"ETag": f'"{blob}"'})
        elif hub.is_mirror:
            self.send_content(hub, content, wanted, {"ETag": hub.etag or etag})
        else:
            facts = {"x-linked-size": hub.size or len(content), "X-Linked-ETag": etag}
            self.answer(302, {"Location": f"{address(hub.storage)}/{name}", **facts})

    do_HEAD = do_GET

    def send_content(self, hub, content, wanted, headers):
        start = int(wanted[len("bytes=") : -1]) if wanted and hub.honours_range else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        sent = hub.cuts.pop(0) if hub.cuts and self.command == "GET" else None
        self.answer(206 if start else 200, headers, content[start:], sent)
        if sent:
            hub.may_hang_up.wait(30)


def address(server):
    return f"http://127.0.0.1:{server.server_port}"


class LocalHub:
    """Serves any name. Its attributes switch on the ways in which real servers differ or fail."""

    def __init__(self, models):
        self.models = models
        self.files = {}
        self.requests = []
        self.status = self.size = self.etag = None
        self.is_renamed = self.is_mirror = False
        self.honours_range = True
        self.damage = lambda content: content
        self.cuts = []  # bytes after which each of the next answers breaks off
        self.may_hang_up = threading.Event()
        self.may_hang_up.set()
        self.front, self.storage = self.start(), self.start()

    def start(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        return server

    def close(self):
        self.may_hang_up.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def content(self, name):
        return self.files.get(name) or random.Random(name).randbytes(1_200_000)

    def downloads(self):
        return [r for r in self.requests if (r.host, r.method) == ("storage", "GET")]

    def environment(self, **changes):
        """The program's, cut off from the user's token, proxy and models. None unsets a name."""
        values = os.environ | {
            "HF_ENDPOINT": address(self.front),
            "HF_TOKEN": None,
            "PUMICE_MODELS": self.models,
            "no_proxy": "*",
            **changes,
        }
        return {name: str(value) for name, value in values.items() if value is not None}
