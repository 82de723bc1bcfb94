"""The cross builds, under qemu and Wine, against the native one. scripts/cross.sh builds them."""

import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from local_hub import LocalHub
from programs import BUILD, CPU, F32_CPU, draw, read_picture, run, succeed
from puppet import write_puppet
from server_support import pixels, serving, until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TOOLS = (ROOT / ".tools/cross").resolve()
# No code page of Windows but UTF-8 has all of these.
ODD = "größe Ж 模型 🦊"
PROMPT = "a fox at night"
SMALL = ("--model", "sample", "-W", 32, "-H", 32, "--steps", 1)


@dataclass
class Target:
    name: str
    emulator: list
    prefix: Path

    @property
    def command(self):
        return [*self.emulator, self.prefix / "bin" / self.program("pumice")]

    def program(self, name):
        return name + ".exe" * (self.name == "windows")

    def path(self, path):
        """As its users write it."""
        path = str(Path(path).absolute())
        return "Z:" + path.replace("/", "\\") if self.name == "windows" else path

    def succeed(self, *arguments, env=None):
        return succeed(*self.command, *arguments, env=env)


def enter_wine(patch):
    libraries = [TOOLS / "windows/Library/bin", TOOLS / "mingw/x86_64-w64-mingw32/lib"]
    patch.setenv("WINEPATH", ";".join(map(str, libraries)))
    patch.setenv("WINEPREFIX", str(TOOLS / "wine"))
    patch.setenv("WINEDEBUG", "-all")
    patch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml=")  # which it would offer to download
    patch.setenv("LC_ALL", "C.UTF-8")
    # Started here, its services hold no test's pipes open.
    (TOOLS / "wine").mkdir(exist_ok=True)
    for command in (["wineserver", "--persistent"], ["wine", "wineboot"]):
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=900)


@pytest.fixture(scope="module", params=["aarch64", "windows"])
def target(request, tmp_path_factory):
    name = request.param
    if not (BUILD / name / "build.ninja").exists():
        pytest.skip(f"there is no build for {name}; scripts/cross.sh makes it")
    prefix = tmp_path_factory.mktemp("installed") / ODD
    succeed("cmake", "--install", BUILD / name, "--prefix", prefix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_DRIVER_FILES", os.devnull)
        if name == "aarch64":
            yield Target(
                name, ["qemu-aarch64", "-cpu", "max,pauth=off", "-L", TOOLS / name], prefix
            )
        else:
            enter_wine(patch)
            yield Target(name, ["wine"], prefix)
            run("wineserver", "--kill")


@pytest.fixture(autouse=True)
def in_odd_folder(tmp_path, monkeypatch):
    (tmp_path / ODD).mkdir()
    monkeypatch.chdir(tmp_path / ODD)


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("talker") / f"{ODD}.gguf", ["Größe", " 模型"])


@pytest.mark.parametrize("device, floor", [(F32_CPU, 60), (CPU, 35)], ids=["exact", "default"])
def test_it_draws_the_native_picture(target, device, floor, check):
    output = Path(ODD, "new", f"{ODD}.png")
    flags = ("--model", "sample", "-p", PROMPT)
    target.succeed("image", *flags, *device.flags(), "-o", target.path(output))
    check(read_picture(output), draw(*flags, device=F32_CPU), floor)
    assert [path.name for path in output.parent.iterdir()] == [output.name]


def test_it_draws_through_a_software_gpu(target, check):
    if target.name != "windows" or not os.environ.get("DISPLAY"):
        pytest.skip("only Wine reaches this machine's Vulkan, and only with a display")
    lavapipe = (ROOT / "scripts/on-lavapipe.sh", "env", "-u", "VK_INSTANCE_LAYERS")
    flags = ("--model", "sample", "-W", 64, "-H", 64, "--steps", 2, "-p", PROMPT)
    succeed(*lavapipe, *target.command, "image", *flags, "--backend", "vulkan0", "--tier", "plain")
    check(read_picture("output.png"), draw(*flags, device=F32_CPU))


@pytest.mark.parametrize("extension", ["png", "jpg", "webp"])
def test_a_picture_replaces_another_and_keeps_its_prompt(target, extension):
    path = Path(f"{ODD}.{extension}")
    path.write_text("older")
    target.succeed("image", *SMALL, "-p", f"a fox {ODD}", "-o", path)
    assert Image.open(path).size == (32, 32)
    assert ODD in target.succeed("image", "-M", "metadata", "--image", path)


def test_a_missing_file_is_named(target):
    result = run(*target.command, "inspect", f"{ODD}.gguf")
    assert result.returncode == 1
    assert f"{ODD}.gguf: No such file or directory" in result.stderr


def test_converting_replaces_any_file_but_its_own(target):
    source, output = Path(shutil.copy(ROOT / "sample/diffusion.gguf", ".")), Path(f"{ODD}.gguf")
    output.write_text("older")
    flags = ("convert", "--diffusion-model", source, "--type", "f16", "-o")
    target.succeed(*flags, output)
    succeed(BUILD / "pumice", *flags, "native.gguf")
    assert output.read_bytes() == Path("native.gguf").read_bytes()
    assert "one of the files to convert" in run(*target.command, *flags, target.path(source)).stderr


def test_it_knows_the_machine(target):
    line = next(line for line in target.succeed("devices").splitlines() if line.startswith("cpu"))
    assert re.findall(r"[\d.]+ [GM]iB", line) == re.findall(r"[\d.]+ [GM]iB", CPU.listing()) != []
    assert ("neon" in line) == (target.name == "aarch64")


def test_it_chats(target, talker):
    assert target.succeed("chat", "-m", target.path(talker), "-p", ODD, "-st") == "Größe 模型\n"


def test_it_resumes_a_download(target):
    hub = LocalHub(Path(ODD).absolute())
    hub.cuts = [300_000]
    try:
        target.succeed("pull", "klein-4b", env=hub.environment(PUMICE_MODELS=target.path(ODD)))
    finally:
        hub.close()
    files = list(hub.models.glob("*.safetensors"))
    assert len(files) == 3 and all(path.read_bytes() == hub.content(path.name) for path in files)
    assert "bytes=300000-" in [request.range for request in hub.downloads()]


def test_ctrl_c_ends_it_and_leaves_no_file(target):
    log = Path("../log")
    with log.open("w") as stream:
        words = [*target.command, "image", *SMALL, "-p", PROMPT, "--steps", 1000]
        process = subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, stdout=stream)
    until(lambda: "/1000" in log.read_text(), "the first step")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) != 0
    assert list(Path().iterdir()) == []


def test_it_serves_pictures_and_chats(target, talker):
    target.succeed("image", *SMALL, "-p", PROMPT, "--backend", "cpu")
    command = [*target.command, "serve"]
    with serving(*SMALL, "-m", target.path(talker), command=command, stop=signal.SIGINT) as server:
        (image,) = server.post("/sdapi/v1/txt2img", {"prompt": PROMPT, "seed": 42})["images"]
        assert np.array_equal(pixels(image), read_picture("output.png"))
        messages = [{"role": "user", "content": ODD}]
        (choice,) = server.post("/v1/chat/completions", {"messages": messages})["choices"]
        assert choice["message"]["content"] == "Größe 模型"


def test_the_example_builds_against_the_library(target, check):
    toolchain = ROOT / f"cmake/cross/{target.name}.cmake"
    (package,) = target.prefix.rglob("cmake/pumice")
    options = ("-GNinja", "--toolchain", toolchain, f"-Dpumice_DIR={package}")
    succeed("cmake", *options, "-S", ROOT / "examples", "-B", ".")
    succeed("cmake", "--build", ".")
    for library in [*target.prefix.glob("bin/*.dll"), *(ROOT / "sample").glob("*.*")]:
        shutil.copy(library, ".")
    wanted = draw("--model", "sample", "-p", PROMPT, device=F32_CPU)
    for name in ("draw", "draw_static"):
        files = ("diffusion.gguf", PROMPT, f"{name}.png", "encoder.safetensors", "vae.safetensors")
        succeed(*target.emulator, target.program(f"./{name}"), *files)
        check(read_picture(f"{name}.png"), wanted, 35)
