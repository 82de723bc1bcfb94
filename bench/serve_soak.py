"""Many clients at once, with chats, pictures, cancels, hang-ups and bad requests.

It starts `pumice serve` with the flags after --, which must name a picture model and a language
model. Each answer is held to the one that the same request got alone. It fails on a wrong answer, a
crash, or memory or open files that grow. Linux only.
"""

import argparse
import json
import random
import re
import socket
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from serve_client import PROGRAM, Answer, Server, serving, until

CHAT, GENERATE = "/v1/chat/completions", "/v1/images/generations"
TXT2IMG, JOB = "/sdapi/v1/txt2img", "/sdcpp/v1/img_gen"
PROMPTS = ["a fox", "the harbour at night", "un café, 狐", "Count to ten.", "Why is pumice light?"]
# The path, the body and the status.
BAD_REQUESTS: list[tuple[str, Any, int]] = [
    (GENERATE, b'{"prompt": ', 400),
    (GENERATE, {"prompt": "a", "size": "9999x9"}, 400),
    (TXT2IMG, {"prompt": "<lora:../a:1>"}, 400),
    (TXT2IMG, b"[" * 5000, 400),
    (JOB, {"init_image": "AAAA"}, 400),
    (CHAT, {"messages": "none"}, 400),
    (CHAT, {"messages": [{"role": "user", "content": "a"}], "max_tokens": "many"}, 400),
    ("/sdcpp/v1/jobs/none/cancel", None, 404),
    ("/absent", b"a" * 100000, 404),
]


class QueueFull(Exception):
    pass


def streamed_text(answer: Answer) -> str:
    *events, last = re.findall(r"^data: (.*)$", answer.body.decode(), re.MULTILINE)
    assert last == "[DONE]", last
    deltas = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
    return "".join(map(text_of, deltas))


def text_of(message: dict[str, Any]) -> str:
    return (message.get("reasoning_content") or "") + (message.get("content") or "")


class Soak:
    def __init__(self, server: Server, options: argparse.Namespace) -> None:
        self.server, self.options = server, options
        self.outcomes: Counter[str] = Counter()
        self.faults: list[str] = []
        self.lock = threading.Lock()
        cases = range(len(PROMPTS))
        self.pictures = [self.post(TXT2IMG, self.picture(i)).json["images"][0] for i in cases]
        self.replies = [self.reply(i, streams=False) for i in cases]
        assert len(set(self.pictures)) == len(PROMPTS) and all(self.replies)

    def picture(self, case: int) -> dict[str, Any]:
        side = self.options.size
        return {"prompt": PROMPTS[case], "seed": case, "width": side, "height": side}

    def chat(self, case: int, **more: Any) -> dict[str, Any]:
        messages = [{"role": "user", "content": PROMPTS[case]}]
        return {"messages": messages, "temperature": 0, "max_tokens": self.options.tokens} | more

    def post(self, path: str, body: Any, status: int = 200) -> Answer:
        answer = self.server.ask("POST", path, body)
        if answer.status == 429:
            raise QueueFull
        assert answer.status == status, f"{path}: {answer.status} {answer.body[:300]!r}"
        return answer

    def reply(self, case: int, streams: bool) -> str:
        answer = self.post(CHAT, self.chat(case, stream=streams))
        return streamed_text(answer) if streams else text_of(answer.json["choices"][0]["message"])

    def talk(self, case: int, source: random.Random) -> str:
        """A batch rounds otherwise than one chat, which may turn a near tie."""
        text = self.reply(case, streams=source.random() < 0.5)
        if text == self.replies[case]:
            return "chats"
        assert text not in self.replies, "a chat got another's reply"
        return "chats that drifted"

    def draw(self, case: int, source: random.Random) -> str:
        if source.random() < 0.5:
            drawn = self.post(TXT2IMG, self.picture(case)).json["images"][0]
        else:
            drawn = self.post(GENERATE, self.picture(case)).json["data"][0]["b64_json"]
        assert drawn == self.pictures[case], "a picture differs"
        return "pictures"

    def run_job(self, case: int, source: random.Random) -> str:
        body = self.picture(case) | {"preview": source.random() < 0.3}
        url = self.post(JOB, body, 202).json["poll_url"]
        cancels = source.random() < 0.5
        if cancels:
            time.sleep(source.random() * 0.5)
            self.post(f"{url}/cancel", None)
        while not (job := self.server.get(url))["completed"]:
            time.sleep(0.25)
        if cancels and job["status"] == "cancelled":
            return "cancels"
        assert job["status"] == "completed", job["error"]
        assert job["result"]["images"][0]["b64_json"] == self.pictures[case], "a job's differs"
        return "jobs"

    def hang_up(self, case: int, source: random.Random) -> str:
        """On work so long that the queue would never drain if it went on."""
        streams = source.random() < 0.5
        picture = self.picture(case) | {"steps": 1000, "n": 16, "stream": streams}
        chat = self.chat(case, max_tokens=-1, ignore_eos=True, stream=streams)
        path, body = source.choice([(GENERATE, picture), (CHAT, chat)])
        with closing(self.server.send("POST", path, body)):
            time.sleep(source.random() * 0.5)
        return "hang-ups"

    def break_off(self, case: int, source: random.Random) -> str:
        request = (
            f"POST {TXT2IMG} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{{case}"
        )
        with socket.create_connection(("127.0.0.1", self.server.port)) as connection:
            connection.sendall(request[: source.randrange(len(request))].encode())
        return "half requests"

    def ask_badly(self, case: int, source: random.Random) -> str:
        assert self.post(*source.choice(BAD_REQUESTS)).message
        return "bad requests"

    def look(self, case: int, source: random.Random) -> str:
        path = source.choice(
            ["/health", "/metrics", "/pumice/v1/status", "/sdapi/v1/progress", "/"]
        )
        assert self.server.ask("GET", path).status == 200, path
        return "looks"

    def client(self, number: int, end: float) -> None:
        """Odd ones never draw, or all would soon wait for a picture."""
        actions: list[Callable[[int, random.Random], str]]
        actions = [self.talk, self.talk, self.hang_up, self.break_off, self.ask_badly, self.look]
        actions += [] if number % 2 else [self.draw, self.run_job]
        source = random.Random(number)
        while time.monotonic() < end and not self.faults:
            try:
                outcome = source.choice(actions)(source.randrange(len(PROMPTS)), source)
            except QueueFull:
                outcome = "429s"
                time.sleep(0.2)
            except Exception as problem:
                outcome = "faults"
                self.faults.append(repr(problem))
            with self.lock:
                self.outcomes[outcome] += 1


def megabytes(server: Server) -> float:
    """Without the mapped files."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return sum(map(int, re.findall(r"RssAnon:\s+(\d+)", status))) / 1024


def open_files(server: Server) -> int:
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def files_at_rest(server: Server) -> int:
    until(lambda: server.metric("pumice_queue_requests") == 0, "the queue to drain")
    time.sleep(0.3)
    server.get("/health")  # the threads of closed connections are collected at the next one
    time.sleep(0.1)
    return open_files(server)


def run(server: Server, options: argparse.Namespace) -> list[str]:
    soak = Soak(server, options)
    files_before = files_at_rest(server)
    end = time.monotonic() + options.seconds
    clients = [
        threading.Thread(target=soak.client, args=(i, end), daemon=True)
        for i in range(options.clients)
    ]
    for client in clients:
        client.start()
    memory: list[float] = []
    while len(memory) < 4 or (time.monotonic() < end and not soak.faults):
        time.sleep(options.seconds / 200)
        memory.append(megabytes(server))
    for client in clients:
        client.join()
    print(", ".join(f"{count} {name}" for name, count in sorted(soak.outcomes.items())))
    if soak.faults:
        return soak.faults

    size = len(memory) // 4
    quarters = [statistics.median(memory[i * size : (i + 1) * size]) for i in range(4)]
    files_after = files_at_rest(server)
    print("MiB in each quarter of the run:", *(f"{value:.0f}" for value in quarters))
    print(f"open files: {files_before} before, {files_after} after")
    drifted, exact = soak.outcomes["chats that drifted"], soak.outcomes["chats"]
    checks = {
        "memory grew": quarters[3] - quarters[1] > options.growth,
        "files stayed open": files_after > files_before,
        "inputs are still held": server.metric("pumice_input_bytes") > 0,
        "too many chats drifted": drifted > options.drift * (drifted + exact),
    }
    return [fault for fault, is_found in checks.items() if is_found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pumice", default=PROGRAM)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--size", type=int, default=64, help="of the pictures")
    parser.add_argument("--tokens", type=int, default=8, help="of each reply")
    parser.add_argument("--growth", type=float, default=32, help="MiB, second to last quarter")
    parser.add_argument("--drift", type=float, default=0, help="the share of chats that may differ")
    parser.add_argument("flags", nargs="+")
    options = parser.parse_args()
    with serving([options.pumice, "serve", *options.flags]) as server:
        faults = run(server, options)
        assert server.process.poll() is None, "the server has crashed"
    if faults:
        sys.exit("\n".join(faults[:10]))


if __name__ == "__main__":
    main()
