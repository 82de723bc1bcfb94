"""Draws pictures and runs language models on the device at hand.

import pumice

with pumice.ImageModel.sample() as model:
    model.draw("a fox at night").save("fox.png")
"""

from ._drawing import DrawOptions, Hires, ImageModel, ImageOptions, Progress
from ._engine import Device, DeviceOptions, Engine, Holding, devices
from ._language import (
    Conversation,
    LanguageModel,
    LanguageOptions,
    Piece,
    Reply,
    ReplyOptions,
    Sampling,
    ToolCall,
)
from ._native import VERSION as __version__
from ._native import Cancelled, Error, OutOfMemory
from ._pictures import load, save

__all__ = [
    "Cancelled",
    "Conversation",
    "Device",
    "DeviceOptions",
    "DrawOptions",
    "Engine",
    "Error",
    "Hires",
    "Holding",
    "ImageModel",
    "ImageOptions",
    "LanguageModel",
    "LanguageOptions",
    "OutOfMemory",
    "Piece",
    "Progress",
    "Reply",
    "ReplyOptions",
    "Sampling",
    "ToolCall",
    "__version__",
    "devices",
    "load",
    "save",
]
