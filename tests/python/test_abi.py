"""What a program that was built against an earlier pumice.h relies on: abi.txt.

`python tests/python/test_abi.py` adds to that file what the header has gained. No line of it may
change or go unless the soname does.
"""

import re
import tempfile
from pathlib import Path

from programs import succeed

HEADER = Path(__file__).parents[2] / "include/pumice.h"
RECORD = Path(__file__).with_name("abi.txt")
# The library hands these out by pointer, one at a time, so they may grow at their ends.
GROWING = {"finding", "file_info", "progress", "timing", "reply", "prompt"}


def field_names(body):
    body = re.sub(r"\(\*(\w+)\)\(.*?\)", r" \1", body)  # pointers to functions
    return [name for name in re.findall(r"(\w+)(?:\[\w+\])?[,;]", body) if name != "reserved"]


def statements(header):
    for body, name in re.findall(r"struct (?:\w+ )?\{([^{}]*)\} pumice_(\w+);", header):
        struct = f"pumice_{name}"
        if name not in GROWING:
            yield f'printf("{struct} takes %zu\\n", sizeof({struct}));'
        for field in field_names(body):
            sizes = f"sizeof((({struct} *)0)->{field}), offsetof({struct}, {field})"
            yield f'printf("{struct}.{field} takes %zu at %zu\\n", {sizes});'
    for body in re.findall(r"typedef enum \{([^{}]*)\} pumice_", header):
        for name in re.findall(r"PUMICE_\w+", body):
            yield f'printf("{name} is %d\\n", {name});'
    for name in re.findall(r"^(?!typedef).*?\b(pumice_\w+)\(", header, re.MULTILINE):
        yield f'puts("{name}()");'


def present_facts():
    code = "\n".join(statements(succeed("cc", "-E", "-P", HEADER)))
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "facts.c"), Path(folder, "facts")
        source.write_text(f'#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{{code}}}')
        succeed("cc", source, "-o", program)
        return succeed(program).splitlines()


def test_sizes_offsets_constants_and_functions_stay_as_they_were():
    recorded, present = RECORD.read_text().splitlines(), present_facts()
    assert "pumice_picture.alpha takes 8 at 24" in present
    assert [fact for fact in recorded if fact not in present] == []
    assert [fact for fact in present if fact not in recorded] == [], f"run {__file__}"


if __name__ == "__main__":
    recorded = RECORD.read_text().splitlines()
    added = [fact for fact in present_facts() if fact not in recorded]
    RECORD.write_text("\n".join([*recorded, *added, ""]))
