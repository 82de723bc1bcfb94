"""Make qwen3_merges.bin from the wheel of the PyPI package dashscope (see README.md)."""

import argparse
import base64
import hashlib
import zipfile
from pathlib import Path

MEMBER = "dashscope/resources/qwen.tiktoken"
MEMBER_SHA256 = "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186"
ID_BITS = 20


def read_ids(wheel: Path) -> dict[bytes, int]:
    with zipfile.ZipFile(wheel) as archive:
        listing = archive.read(MEMBER)
    if hashlib.sha256(listing).hexdigest() != MEMBER_SHA256:
        raise SystemExit(f"{wheel}: {MEMBER} is not the vocabulary that Qwen3 uses")
    rows = (line.split() for line in listing.splitlines())
    return {base64.b64decode(token): int(number) for token, number in rows}


def last_merge(token: bytes, ids: dict[bytes, int]) -> tuple[int, int]:
    """The two tokens that byte-pair encoding joins to make `token`. An id is also a rank."""
    parts = [bytes([byte]) for byte in token]
    while len(parts) > 2:
        _, best = min(
            (ids.get(parts[i] + parts[i + 1], len(ids)), i) for i in range(len(parts) - 1)
        )
        parts[best : best + 2] = [parts[best] + parts[best + 1]]
    return ids[parts[0]], ids[parts[1]]


def pack_merges(ids: dict[bytes, int]) -> bytes:
    tokens = sorted(ids, key=ids.__getitem__)[256:]
    pairs = (last_merge(token, ids) for token in tokens)
    return b"".join((left << ID_BITS | right).to_bytes(5, "big") for left, right in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("qwen3_merges.bin"))
    arguments = parser.parse_args()
    temporary = arguments.output.with_suffix(".part")
    temporary.write_bytes(pack_merges(read_ids(arguments.wheel)))
    temporary.replace(arguments.output)


if __name__ == "__main__":
    main()
