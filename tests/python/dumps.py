"""The weights that pumice finds in a file."""

import tempfile

import numpy as np

from programs import BUILD, run


def dump(path, lora=None):
    """Type and values by role and canonical name."""
    with tempfile.TemporaryDirectory() as folder:
        result = run(BUILD / "dump_weights", path, f"{folder}/values", *([lora] if lora else []))
        assert result.returncode == 0 and not result.stderr, result.stderr
        values = np.fromfile(f"{folder}/values", np.float32)
    found = {}
    for role, name, type_name, rows, cols in map(str.split, result.stdout.splitlines()):
        own, values = np.split(values, [int(rows) * int(cols)])
        found[int(role), name] = (type_name, own)
    return found


def distance(values, wanted):
    return np.linalg.norm(values - wanted) / np.linalg.norm(wanted)
