"""What many chats at once give beside one, and what the server adds to a picture's time.

It starts `pumice serve` with the flags after --, and measures each kind of model that they name.
"""

import argparse
import itertools
import random
import statistics
import string
import time
from concurrent.futures import ThreadPoolExecutor

from serve_client import PROGRAM, Server, serving

prompt_numbers = itertools.count()


def fresh_prompt() -> str:
    """No two are alike, so that no cache serves one and chats do not choose the same experts."""
    letters = random.Random(next(prompt_numbers)).choices(string.ascii_lowercase, k=24)
    return "".join(letters)


def tokens_a_second(server: Server, chats: int, tokens: int) -> float:
    """Of all chats together, from the first request to the last answer."""

    def chat(prompt: str) -> int:
        messages = [{"role": "user", "content": prompt}]
        body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True}
        return server.post("/v1/chat/completions", body)["usage"]["completion_tokens"]

    with ThreadPoolExecutor(chats) as pool:
        start = time.perf_counter()
        counts = list(pool.map(chat, [fresh_prompt() for _ in range(chats)]))
        seconds = time.perf_counter() - start
    assert counts == [tokens] * chats, counts
    return sum(counts) / seconds


def measure_chats(server: Server, options: argparse.Namespace) -> None:
    names = ["batch_seconds", "batches", "prompt_seconds"]
    rates = {}
    for chats in (1, options.chats):
        tokens_a_second(server, chats, options.tokens)
        before = [server.metric(f"pumice_chat_{name}_total") for name in names]
        runs = [tokens_a_second(server, chats, options.tokens) for _ in range(options.repeats)]
        rates[chats] = statistics.median(runs)
        writing, steps, reading = (
            server.metric(f"pumice_chat_{name}_total") - start
            for name, start in zip(names, before, strict=True)
        )
        print(
            f"{chats} at once: a step takes {writing / steps * 1e3:.2f} ms, "
            f"a prompt {reading / chats / options.repeats * 1e3:.1f} ms"
        )
    print(
        f"1 chat: {rates[1]:.1f} tokens/s; {options.chats} chats: {rates[options.chats]:.1f} "
        f"tokens/s, {rates[options.chats] / rates[1]:.2f} times as many"
    )


def picture_seconds(server: Server, side: int) -> tuple[float, float]:
    """The engine's own, and what the client waits beyond that until it has the last byte."""
    body = {"prompt": fresh_prompt(), "size": f"{side}x{side}"}
    before = server.metric("pumice_drawing_seconds_total")
    start = time.perf_counter()
    answer = server.ask("POST", "/v1/images/generations", body)
    waited = time.perf_counter() - start
    assert answer.status == 200, answer.body
    drawn = server.metric("pumice_drawing_seconds_total") - before
    return drawn, waited - drawn


def measure_pictures(server: Server, options: argparse.Namespace) -> None:
    runs = [picture_seconds(server, options.size) for _ in range(1 + options.repeats)]
    drawn, added = map(statistics.median, zip(*runs[1:], strict=True))
    print(
        f"{options.size}x{options.size} PNG: the engine takes {drawn * 1e3:.1f} ms; "
        f"the server adds {added * 1e3:.1f} ms, {added / drawn:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pumice", default=PROGRAM)
    parser.add_argument("--chats", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=256, help="of each reply")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=3, help="after one run to warm up")
    parser.add_argument("flags", nargs="+")
    options = parser.parse_args()
    with serving([options.pumice, "serve", *options.flags]) as server:
        if "language" in server.kinds():
            measure_chats(server, options)
        if "image" in server.kinds():
            measure_pictures(server, options)


if __name__ == "__main__":
    main()
