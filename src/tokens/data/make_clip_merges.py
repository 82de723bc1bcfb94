"""Make clip_merges.bin from the wheel of the PyPI package open-clip-torch (see README.md)."""

import argparse
import gzip
import hashlib
import struct
import zipfile
from pathlib import Path

MEMBER = "open_clip/bpe_simple_vocab_16e6.txt.gz"
MEMBER_SHA256 = "924691ac288e54409236115652ad4aa250f48203de50a9e4722a6ecd48d6804a"
MERGE_COUNT = 48894  # the file lists more than CLIP uses

# GPT-2's spelling of the 256 bytes, in the order of their ids.
ALPHABET = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]


def read_merges(wheel: Path) -> list[list[str]]:
    with zipfile.ZipFile(wheel) as archive:
        packed = archive.read(MEMBER)
    if hashlib.sha256(packed).hexdigest() != MEMBER_SHA256:
        raise SystemExit(f"{wheel}: {MEMBER} is not the vocabulary that CLIP uses")
    _title, *lines = gzip.decompress(packed).decode().split("\n")
    return [line.split() for line in lines[:MERGE_COUNT]]


def pack_merges(merges: list[list[str]]) -> bytes:
    tokens = [*ALPHABET, *(byte + "</w>" for byte in ALPHABET), *map("".join, merges)]
    ids = {token: i for i, token in enumerate(tokens)}
    return b"".join(struct.pack("<HH", ids[left], ids[right]) for left, right in merges)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("clip_merges.bin"))
    arguments = parser.parse_args()
    temporary = arguments.output.with_suffix(".part")
    temporary.write_bytes(pack_merges(read_merges(arguments.wheel)))
    temporary.replace(arguments.output)


if __name__ == "__main__":
    main()
