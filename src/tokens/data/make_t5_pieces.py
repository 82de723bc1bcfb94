"""Make t5_pieces.bin and t5_characters.bin from T5's tokenizer.json (see README.md)."""

import argparse
import base64
import hashlib
import json
import struct
from pathlib import Path

SOURCE_SHA256 = "fe2ebbbbde2985be723e0ce18217853e4020c5e9d35bd07be2c27ab9d3ead57a"
PIECE_COUNT = 32000  # the 100 sentinels follow


def pack(source: Path) -> dict[str, bytes]:
    text = source.read_bytes()
    if hashlib.sha256(text).hexdigest() != SOURCE_SHA256:
        raise SystemExit(f"{source} is not the tokenizer of google/flan-t5-small")
    content = json.loads(text)
    pieces = [(piece.encode(), score) for piece, score in content["model"]["vocab"][:PIECE_COUNT]]
    character_map = content["normalizer"]["normalizers"][0]["precompiled_charsmap"]
    return {
        "t5_pieces.bin": b"".join(struct.pack("<fB", score, len(p)) + p for p, score in pieces),
        "t5_characters.bin": base64.b64decode(character_map),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer_json", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="a folder")
    arguments = parser.parse_args()
    for name, data in pack(arguments.tokenizer_json).items():
        temporary = arguments.output / f"{name}.part"
        temporary.write_bytes(data)
        temporary.replace(arguments.output / name)


if __name__ == "__main__":
    main()
