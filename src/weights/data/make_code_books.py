"""Make code_books.inc from the PyPI package gguf (see README.md)."""

import argparse
from pathlib import Path

import numpy as np
from gguf import quants

BOOKS = [quants.IQ1_S, quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S]
ENTRY_BITS = 16
WORDS_A_LINE = 7


def packed_entries(book: type[quants.IQ1_S]) -> np.ndarray:
    """Each entry as the ranks of its elements among the book's levels, the first lowest."""
    book.init_grid()
    ranks = np.searchsorted(book.grid_map, book.grid.reshape(book.grid_shape))
    shifts = np.arange(0, ENTRY_BITS, ENTRY_BITS // book.grid_shape[1])
    return (ranks << shifts).sum(axis=1).astype("<u2")


def listing() -> str:
    entries = np.concatenate([packed_entries(book) for book in BOOKS])
    words = [f"0x{word:08X}u" for word in entries.view("<u4")]
    lines = [", ".join(words[at : at + WORDS_A_LINE]) for at in range(0, len(words), WORDS_A_LINE)]
    return "// Made by make_code_books.py: see README.md and LICENSE.\n" + ",\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("code_books.inc"))
    output = parser.parse_args().output
    temporary = output.with_suffix(".part")
    temporary.write_text(listing())
    temporary.replace(output)


if __name__ == "__main__":
    main()
