"""Reads a table of prompts, as spreadsheets save one."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

MOST_BYTES = 64 << 20
MOST_TITLE_ROWS = 20
_NO_DELIMITER = "\uffff"
_ENDINGS = (".png", ".jpg", ".jpeg", ".webp")


class TableError(Exception):
    """A line for each problem."""


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet shows it
    file: str
    prompt: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    ignored_columns: list[str]


def _prompt(cell: str) -> str:
    if "\0" in cell:
        raise ValueError("has a NUL character")
    if "<lora:" in cell.lower():
        raise ValueError("has a <lora:...> tag; give LoRAs with --lora")
    return cell


def _whole(cell: str) -> int:
    """1,024 can only be a thousand and more, whereas 8.000 may be eight."""
    if plain := re.fullmatch(r"([+-]?\d{1,18})([.,]00?)?", cell):
        return int(plain[1])
    if re.fullmatch(r"[1-9]\d{0,2}([.,'’\s]\d{3}){1,5}", cell):
        if re.fullmatch(r"\d+[.,]000", cell):
            raise ValueError("can be read in two ways; write it in plain digits")
        return int(re.sub(r"\D", "", cell))
    if re.fullmatch(r"[\d.,]+e\+?\d+", cell, re.IGNORECASE):
        raise ValueError("has lost digits to the spreadsheet; format the column as text")
    raise ValueError("is not a whole number of up to 18 digits")


def _count(cell: str) -> int:
    if not 0 < (value := _whole(cell)) < 1 << 31:
        raise ValueError("is out of range")
    return value


def _real(cell: str) -> float:
    """No setting reaches a thousand, so a comma is a decimal one."""
    if not re.fullmatch(r"[+-]?(\d{1,3}([.,]\d*)?|[.,]\d+)([eE][+-]?0?\d)?", cell):
        raise ValueError("is not a plain number, as 3.5 is")
    return float(cell.replace(",", "."))


def _file(cell: str) -> str:
    if re.search(r"[/\\\x00-\x1f]|^\.", cell) or len(cell.encode()) > 200:
        raise ValueError("is not a file's name, without a folder and of up to 200 bytes")
    return cell if cell.lower().endswith(_ENDINGS) else f"{cell}.png"


SETTINGS: dict[str, Callable[[str], Any]] = {
    "negative_prompt": _prompt,
    "width": _count,
    "height": _count,
    "steps": _count,
    "cfg_scale": _real,
    "guidance": _real,
    "seed": _whole,
    "sampler": str.lower,
    "scheduler": str.lower,
}
_COLUMNS: dict[str, Callable[[str], Any]] = {"prompt": _prompt, "file": _file} | SETTINGS
_OTHER_NAMES = {"prompts": "prompt", "negative": "negative_prompt", "cfg": "cfg_scale"}
_OTHER_NAMES |= {"filename": "file", "samplingmethod": "sampler"}
_BY_LETTERS = {name.replace("_", ""): name for name in _COLUMNS} | _OTHER_NAMES


def _column(heading: str) -> str | None:
    return _BY_LETTERS.get(re.sub(r"[\W_]", "", heading).casefold())


def _decoded(path: Path, encoding: str | None) -> str:
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise TableError(f"it has more than {MOST_BYTES >> 20} MiB; split it")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise TableError("it is a workbook; save it as CSV")
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except UnicodeDecodeError as problem:
        line = len((problem.object[: problem.start] + b".").splitlines())
        raise TableError(
            f"line {line} is not {problem.encoding}; save the file as CSV UTF-8, or name its "
            "encoding, as in --encoding cp1252"
        ) from None


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as problem:
        raise TableError(
            f"row {number + 1}: a cell's quotes do not pair up ({problem}); "
            'a quote inside a quoted cell is written ""'
        ) from None


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The row with a column of prompts, and the delimiter, that give the most known columns."""
    found = []
    # A lone column has no delimiter, so its commas are text.
    for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|"):
        with suppress(TableError):
            for number, cells in islice(_records(text, delimiter), MOST_TITLE_ROWS + 1):
                known = [column for column in map(_column, cells) if column]
                if "prompt" in known:
                    found.append(((-len(known), number, -len(cells)), delimiter, number, cells))
    if not found:
        raise TableError("there is no row of headings with a column 'prompt'")
    return min(found, key=lambda header: header[0])[1:]


def _values(headings: list[str], columns: list[str | None], cells: list[str]) -> dict[str, Any]:
    if any(cells[len(headings) :]):
        raise ValueError(
            f"it has {len(cells)} cells under {len(headings)} headings; "
            "put quotes round a prompt that holds the delimiter"
        )
    values = {}
    for heading, column, cell in zip(headings, columns, cells, strict=False):
        if cell and not heading:
            raise ValueError(f"{cell[:40]!r} has no heading")
        try:
            if cell and column:
                values[column] = _COLUMNS[column](cell)
        except ValueError as problem:
            raise ValueError(f"{heading} {cell[:40]!r} {problem}") from None
    if "prompt" not in values:
        raise ValueError("the prompt is empty")
    return values


def read_table(path: Path, encoding: str | None = None) -> Table:
    """Without a column `file`, pictures are numbered from 00001.png."""
    text = _decoded(path, encoding)
    delimiter, header_number, headings = _find_header(text)
    columns = [_column(heading) for heading in headings]
    if twice := [name for name in _COLUMNS if columns.count(name) > 1]:
        raise TableError(f"row {header_number}: two columns are named {twice[0]}")

    rows: list[Row] = []
    problems: list[str] = []
    first_with_file: dict[str, int] = {}
    for number, cells in _records(text, delimiter):
        if number <= header_number or not any(cells) or list(map(_column, cells)) == columns:
            continue
        try:
            values = _values(headings, columns, cells)
            file = values.pop("file", f"{len(rows) + len(problems) + 1:05}.png")
            # Some file systems take such names for one.
            key = unicodedata.normalize("NFC", file).casefold()
            if (first := first_with_file.setdefault(key, number)) != number:
                raise ValueError(f"{file} is the file of row {first} too")
            rows.append(Row(number, file, values.pop("prompt"), values))
        except ValueError as problem:
            problems.append(f"row {number}: {problem}")
    if problems:
        more = [f"and {len(problems) - 20} more rows"] if len(problems) > 20 else []
        raise TableError("\n".join(problems[:20] + more))
    if not rows:
        raise TableError("there are no prompts under the headings")
    return Table(rows, [heading for heading in headings if heading and not _column(heading)])
