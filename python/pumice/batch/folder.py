"""The folder of pictures, which is also the only record of what is done."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

import pumice

from .prompts import Row


@dataclass(frozen=True)
class Job:
    row: Row
    options: dict[str, Any]  # of ImageModel.draw
    path: Path
    stamp: str  # ends the picture's metadata, and stands for all that was asked of it

    def is_done(self) -> bool:
        try:
            return pumice.load(self.path).info.get("parameters", "").endswith(self.stamp)
        except pumice.Error:
            return False

    def save(self, image: Image.Image) -> None:
        image.info["parameters"] += self.stamp
        pumice.save(image, self.path)


def make_job(row: Row, folder: Path, model: dict[str, Any], defaults: dict[str, Any]) -> Job:
    options = defaults | row.settings
    asked = json.dumps([model, row.prompt, options], sort_keys=True)
    digest = hashlib.sha256(asked.encode()).hexdigest()[:16]
    return Job(row, options, folder / row.file, f", Batch: {digest}")
