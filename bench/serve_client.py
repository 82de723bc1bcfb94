"""Starts `pumice serve` on a free port of the loopback, and talks to it."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).parents[1] / os.environ.get("PUMICE_BUILD", "build") / "pumice"
Headers = Mapping[str, str] | None


def until(condition: Callable[[], Any], what: str, seconds: float = 60) -> Any:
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
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def message(self) -> str:
        """Of an error in either shape."""
        error = self.json["error"]
        return error if isinstance(error, str) else error["message"]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    log_path: Path
    port: int = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def send(
        self, method: str, path: str, body: Any = None, headers: Headers = None
    ) -> http.client.HTTPConnection:
        """Returns the connection without waiting; closing it hangs up."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method, path, data, headers or {})
        return connection

    def ask(self, method: str, path: str, body: Any = None, headers: Headers = None) -> Answer:
        with closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path: str) -> Any:
        answer = self.ask("GET", path)
        assert answer.status == 200, answer.body
        return answer.json

    def post(self, path: str, body: Any = None) -> Any:
        answer = self.ask("POST", path, body)
        assert answer.status in (200, 202), answer.body
        return answer.json

    def metric(self, name: str) -> float:
        text = self.ask("GET", "/metrics").body.decode()
        (value,) = re.findall(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)
        return float(value)

    def kinds(self) -> set[str]:
        """Of its models: "image" and "language"."""
        return {model["kind"] for model in self.get("/v1/models")["data"]}


@contextmanager
def serving(
    command: Sequence[Any], env: Mapping[str, str] | None = None, stop: int = signal.SIGTERM
) -> Iterator[Server]:
    """It must stop cleanly, which under ASan means without a leak."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        words = [*map(str, command), "--port", "0"]
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        server = Server(process, Path(log.name))

        def address() -> re.Match[str] | None:
            assert process.poll() is None, "the server did not start"
            return re.search(r"listening on: http://\S+:(\d+)\n", server.log)

        try:
            server.port = int(until(address, "the server to listen", 300)[1])
            yield server
            process.send_signal(stop)
            assert process.wait(60) == 0, f"the server ended with status {process.returncode}"
        except BaseException as problem:
            problem.add_note(f"The server's log ends:\n{server.log[-4000:]}")
            raise
        finally:
            process.kill()
            process.wait()
