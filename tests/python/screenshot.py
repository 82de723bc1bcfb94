"""Retakes docs/page.webp: .tools/python/bin/python tests/python/screenshot.py"""

import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from browser import chromium
from server_support import serving

PROMPTS = ["a hot dog in the desert", "an octopus in the sea", "a mushroom in the forest"]
PROMPTS += ["a penguin in the snow", "a cactus at sunset", "a fox at night"]

with serving("-m", "sample") as server, chromium() as browser:
    page = browser.new_page(viewport={"width": 1040, "height": 620})
    page.goto(server.url)
    page.get_by_label("Seed").fill("42")
    for prompt in PROMPTS:
        page.get_by_label("Prompt", exact=True).fill(prompt)
        page.get_by_role("button", name="Draw", exact=True).click()
        expect(page.locator("#shown-prompt")).to_have_text(prompt, timeout=60_000)
    shot = Image.open(io.BytesIO(page.screenshot()))
    shot.save(Path(__file__).parents[2] / "docs" / "page.webp", quality=88, method=6)
