"""A folder of the library includes only from those before it, and the program only pumice.h."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = re.search(r"foreach\(layer (.*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()


def includes(folder):
    for path in sorted(folder.rglob("*.[ch]")):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE):
            yield path, name


def library_header(path, name):
    """The file under src/ that the compiler would take for `name`, if any."""
    for candidate in (path.parent / name, ROOT / "src" / name):
        if candidate.is_file() and candidate.resolve().is_relative_to(ROOT / "src"):
            return candidate.resolve()
    return None


def rank(path):
    return LAYERS.index(path.relative_to(ROOT / "src").parts[0])


def test_every_folder_has_its_place():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LAYERS)


def test_a_layer_includes_only_earlier_ones():
    pairs = [(path, library_header(path, name)) for path, name in includes(ROOT / "src")]
    pairs = [(path, header) for path, header in pairs if header]
    assert pairs
    assert [(path, header) for path, header in pairs if rank(header) > rank(path)] == []


def test_the_program_includes_only_the_public_header():
    pairs = list(includes(ROOT / "app"))
    assert any(name == "pumice.h" for _, name in pairs)
    assert [(path, name) for path, name in pairs if library_header(path, name)] == []
