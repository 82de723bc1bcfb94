"""The web page, in Chromium, against the real server."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from browser import PROGRAM, chromium
from programs import draw, read_picture
from puppet import write_puppet
from server_support import serving, until

MARKUP = "<img src=x onerror=alert(1)> <b>föx</b>"
SCRIPT = ["<think>", "<i>Hmm.</i>", "</think>", "**Bold** ", MARKUP, "\n```c\n", "a < b;", "\n```"]
SMALL = {"Width": 64, "Height": 64, "Steps": 2}
KEY = "open-sesame"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM.exists():
        pytest.skip(f"there is no {PROGRAM}")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    thinker = write_puppet(folder / "thinker.gguf", SCRIPT)
    endless = write_puppet(folder / "endless.gguf", ["and ", "on "], loops=True)
    with serving("-m", "sample", "-m", thinker, "-m", endless, "-t", 1) as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page that may neither break its policy nor ask anything of another site."""
    pages, faults = [], []

    def open_page(server, **options):
        page = browser.new_page(**{"viewport": {"width": 900, "height": 700}} | options)
        own = (server.url, "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.goto(server.url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True).filter(visible=True)


def fill(page, **values):
    for label, value in values.items():
        field(page, label).fill(str(value))


def go_to(page, view):
    page.get_by_role("link", name=view).click()


def drawn(page, pictures=1):
    """Draws, and returns the file that the page offers."""
    before = page.locator("#gallery li").count()
    button(page, "Draw").click()
    page.locator(f"#gallery li:nth-child({before + pictures}), #alert:visible").first.wait_for()
    assert page.locator("#alert-text").text_content() == ""
    with page.expect_download() as saving:
        page.get_by_role("link", name="Save").click()
    return read_picture(saving.value.path())


def test_a_picture_is_the_programs_and_the_gallery_draws_it_again(visit, server):
    page = visit(server)
    page.get_by_text("More settings").click()
    fill(page, Prompt=MARKUP, **SMALL, Pictures=2, **{"CFG scale": 1.5, "Negative prompt": "snow"})
    page.get_by_role("combobox", name="Sampler").select_option("heun")
    second = drawn(page, 2)
    expect(page.locator("#shown-prompt")).to_have_text(MARKUP)
    seed = re.search(r"seed (\d+)", page.locator("#shown-facts").text_content())[1]
    flags = ["-W", 64, "-H", 64, "--steps", 2, "--cfg-scale", 1.5, "--sampling-method", "heun"]
    assert np.array_equal(
        second, draw("-m", "sample", "-p", MARKUP, "-n", "snow", "-s", seed, *flags)
    )

    page.reload()
    button(page, "Use settings").click()
    expect(field(page, "Seed")).to_have_value(seed)
    assert np.array_equal(drawn(page), second)
    page.once("dialog", lambda question: question.accept())
    button(page, "Delete").click()
    expect(page.locator("#gallery li")).to_have_count(2)


def test_a_preview_is_shown_and_cancel_stops_the_job(visit, server):
    page = visit(server)
    fill(page, Prompt="a fox", Steps=1000)
    field(page, "Prompt").press("Control+Enter")
    expect(page.get_by_alt_text("Preview")).to_have_js_property("naturalWidth", 16)
    expect(page.locator("#progress-text")).to_contain_text("of 1000")
    with page.expect_response("**/cancel") as cancelling:
        button(page, "Cancel").click()
    job = cancelling.value.url.removeprefix(server.url).removesuffix("/cancel")
    until(lambda: server.get(job)["status"] == "cancelled", "the job to stop")
    expect(button(page, "Draw")).to_be_focused()
    expect(page.locator("#gallery li, #picture:visible, #alert:visible")).to_have_count(0)


def drop(page, name, kind, data):
    page.evaluate(
        """([name, type, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        [name, kind, list(data)],
    )


def test_a_dropped_picture_is_edited_and_painted(visit, small_files, tmp_path):
    values = np.random.default_rng(1).integers(0, 256, (32, 64, 3), np.uint8)
    Image.fromarray(values).save(tmp_path / "photo.png")
    flags = small_files("klein-4b").flags()
    with serving(*flags, "-t", 1) as editor:
        page = visit(editor)
        drop(page, "notes.png", "image/png", b"not a picture")
        expect(page.locator("#alert")).to_contain_text("notes.png cannot be read")
        drop(page, "photo.png", "image/png", (tmp_path / "photo.png").read_bytes())
        expect(field(page, "Height")).to_have_value("32")
        fill(page, Prompt="winter", Steps=2, Seed=5)
        wanted = draw(*flags, "-p", "winter", "--steps", 2, "-s", 5, "-r", tmp_path / "photo.png")
        assert np.array_equal(drawn(page), wanted)

        page.get_by_role("radio", name="Mask").check()
        button(page, "Draw").click()
        expect(page.locator("#alert")).to_contain_text("Paint the mask first")
        button(page, "Paint the mask").click()
        page.locator("#mask").hover(position={"x": 100, "y": 50})
        page.mouse.down()
        page.locator("#mask").hover(position={"x": 100, "y": 250})
        page.mouse.up()
        button(page, "Done").click()
        expect(page.get_by_alt_text("Its mask")).to_be_visible()
        painted = drawn(page)
        is_changed = (painted != values).any(axis=2)
        assert is_changed[6:20, 7:11].all() and not is_changed[:, 16:].any()

        page.reload()
        button(page, "Use settings").click()
        expect(page.get_by_alt_text("Its mask")).to_be_visible()
        assert np.array_equal(drawn(page), painted)


def test_a_chat_streams_stops_and_stays_text(visit, server):
    page = visit(server)
    go_to(page, "Chat")
    fill(page, Message=MARKUP)
    field(page, "Message").press("Enter")
    expect(button(page, "Again")).to_be_visible()
    page.reload()
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(page.locator(".reasoning p")).to_have_text("<i>Hmm.</i>")
    expect(page.locator(".answer > *")).to_have_text([f"Bold {MARKUP}", "a < b;"])
    assert page.locator("#messages :is(img, b, i)").count() == 0

    field(page, "Language model").select_option("endless")
    fill(page, Message="Go on")
    with page.expect_request("**/completions") as asking:
        button(page, "Send").click()
    roles = [message["role"] for message in asking.value.post_data_json["messages"]]
    assert roles == ["user", "assistant", "user"]
    expect(page.locator(".waiting")).to_contain_text("and on and on")
    button(page, "Stop").click()
    expect(page.get_by_text("Stopped")).to_be_visible()

    go_to(page, "Memory")
    row = page.get_by_role("row").filter(has_text="endless")
    expect(row).to_have_text(re.compile(r"language model[\d.]+ [KM]iB"))
    go_to(page, "Chat")
    button(page, "New chat").click()
    expect(page.locator(".message")).to_have_count(0)


def test_markdown(visit, server):
    cases = {
        "# A *b*\n2 * 3 * 4": '<h2>A <em>b</em></h2><p dir="auto">2 * 3 * 4</p>',
        "3. a\n   - `*b*`": '<ol start="3"><li>a<ul><li><code>*b*</code></li></ul></li></ol>',
        "```\n**a\n\n": '<pre tabindex="0"><code>**a\n\n</code></pre>',
        "![a](b) [c](javascript:d)": '<p dir="auto">![a](b) [c](javascript:d)</p>',
        "|a|\n|-|\n|<b>|": "<table><thead><tr><th>a</th></tr></thead>"
        "<tbody><tr><td>&lt;b&gt;</td></tr></tbody></table>",
    }
    rendered = """async (texts) => {
        const { markdown } = await import("./markdown.js");
        return texts.map((text) => markdown(text).map((block) => block.outerHTML).join(""));
    }"""
    page = visit(server)
    assert page.evaluate(rendered, list(cases)) == list(cases.values())
    # Whatever the marks around them, no word is lost.
    dice = np.random.default_rng(1)
    marks = [
        "Z",
        "Z",
        " ",
        "  ",
        "\n",
        "\n",
        "*",
        "**",
        "`",
        "\n```\n",
        "|",
        "|-|",
        "- ",
        "1. ",
        "# ",
    ]
    texts = ["".join(dice.choice(marks, 24)) for _ in range(500)]
    for text, html in zip(texts, page.evaluate(rendered, texts), strict=True):
        assert html.count("Z") == text.count("Z"), repr(text)


def test_no_script_parses_html():
    scripts = list((Path(__file__).parents[2] / "app" / "web").glob("*.js"))
    sinks = re.compile(r"(inner|outer|Adjacent|set)HTML|DOMParser|document\.write|Contextual")
    assert scripts and not [path.name for path in scripts if sinks.search(path.read_text())]


def test_on_a_phone_with_a_key_and_errors(visit):
    with serving("-m", "sample", "--api-key", KEY, "-t", 1) as locked:
        page = visit(locked, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True)
        for key in ("wrong", KEY):
            page.locator("[name=key]").fill(key)
            button(page, "Connect").tap()
            if key != KEY:
                expect(page.get_by_text("That key is wrong")).to_be_visible()
        fill(page, Prompt="a fox " * 40, **SMALL)
        assert drawn(page).shape == (64, 64, 3)

        for view in ("Chat", "Memory", "Draw"):
            go_to(page, view)
            shown = page.locator(f"#{view.lower()}-view")
            expect(shown).to_be_visible()
            assert shown.evaluate("view => view.scrollWidth") == 320
            assert page.evaluate("document.documentElement.scrollWidth") == 320
            # A control without a name would end its line with its role.
            unnamed = r"- (button|link|textbox|spinbutton|combobox|radio|slider|img)(:|$)"
            assert not re.findall(unnamed, shown.aria_snapshot(), re.MULTILINE)

        button(page, "Edit").tap()
        expect(page.get_by_alt_text("Input picture 1")).to_be_visible()
        button(page, "Draw").tap()
        expect(page.locator("#alert")).to_contain_text("encoder")  # which the sample's VAE lacks
    button(page, "Draw").tap()
    expect(page.locator("#alert")).to_contain_text("cannot be reached")
