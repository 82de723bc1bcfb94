"""Starts `pumice serve` on a free port of the loopback, and talks to it."""

import base64
import http.client
import io
import json
import re
import signal
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from programs import BUILD


def until(condition, what, seconds=60):
    """Returns the condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"waited in vain for {what}"
        time.sleep(0.01)
    return value


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        """Of an error in either shape."""
        error = self.json["error"]
        return error if isinstance(error, str) else error["message"]


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    port: int = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def send(self, method, path, body=None, headers=None):
        """Returns the connection without waiting; closing it hangs up."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method, path, data, headers or {})
        return connection

    def ask(self, method, path, body=None, headers=None):
        with closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path):
        answer = self.ask("GET", path)
        assert answer.status == 200, answer.body
        return answer.json

    def post(self, path, body=None):
        answer = self.ask("POST", path, body)
        assert answer.status in (200, 202), answer.body
        return answer.json

    def metric(self, name):
        text = self.ask("GET", "/metrics").body.decode()
        return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)[1])


@contextmanager
def serving(*flags, command=(BUILD / "pumice", "serve"), env=None, stop=signal.SIGTERM):
    """It must stop cleanly, which under ASan means without a leak."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        words = [*command, "--port", 0, "--backend", "cpu", *flags]
        process = subprocess.Popen(
            list(map(str, words)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env
        )
        server = Server(process, Path(log.name))

        def address():
            assert process.poll() is None, server.log
            return re.search(r"listening on: http://\S+:(\d+)\n", server.log)

        try:
            server.port = int(until(address, "the server to listen")[1])
            yield server
            process.send_signal(stop)
            assert process.wait(60) == 0, server.log[-4000:]
        finally:
            process.kill()
            process.wait()


def pixels(picture):
    """Of a Pillow image, a file's bytes, or those in base64."""
    if isinstance(picture, str):
        picture = base64.b64decode(picture, validate=True)
    if isinstance(picture, bytes):
        picture = Image.open(io.BytesIO(picture))
    return np.asarray(picture.convert("RGB"))


def finish_job(server, body):
    url = server.post("/sdcpp/v1/img_gen", body)["poll_url"]
    until(lambda: server.get(url)["completed"], "the job to end")
    return server.get(url)
