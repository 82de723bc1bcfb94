"""The packages, unpacked outside the checkout: the program, the library, the manual, completion."""

import os
import pty
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from programs import BUILD, draw, pumice, read_picture, run, succeed

ROOT = Path(__file__).parents[2]
PROMPT = "a fox at night"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("a Debian package is made with dpkg-dev")
    folder = tmp_path_factory.mktemp("packages")
    succeed("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


@pytest.fixture(scope="module")
def deb(packages):
    (path,) = packages.glob("pumice_*.deb")
    return path


@pytest.fixture(scope="module")
def prefix(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    succeed("dpkg-deb", "--extract", deb, folder)
    return folder / "usr"


@pytest.fixture(scope="module")
def libraries(prefix):
    (path,) = prefix.rglob("libpumice.so.0")
    return path.parent


@pytest.fixture(scope="module")
def wanted():
    return draw("--model", "sample", "-p", PROMPT)


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VK_DRIVER_FILES", os.devnull)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def needed_by(path):
    return re.findall(r"NEEDED +(\S+)", succeed("objdump", "-p", path))


def test_the_debian_package_draws(prefix, wanted):
    succeed(prefix / "bin/pumice", "image", "--model", "sample", "-p", PROMPT)
    assert np.array_equal(read_picture("output.png"), wanted)


def test_the_tarball_has_the_same_files_and_draws_from_any_folder(packages, prefix, wanted):
    (path,) = packages.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        archive.extractall("größer als ß", filter="tar")
    (top,) = Path("größer als ß").iterdir()
    assert [p for p in prefix.rglob("*") if not (top / p.relative_to(prefix)).exists()] == []
    succeed(top / "bin/pumice", "image", "--model", "sample", "-p", PROMPT)
    assert np.array_equal(read_picture("output.png"), wanted)


def test_it_depends_on_what_it_links_and_on_no_driver(deb, prefix, libraries):
    depends = set(re.findall(r"(?:^|, )([^ ,\n]+)", succeed("dpkg-deb", "-f", deb, "Depends")))
    linked = {*needed_by(prefix / "bin/pumice"), *needed_by(libraries / "libpumice.so.0")}
    owners = succeed("dpkg-query", "--search", *(f"*-linux-gnu/{name}" for name in linked))
    assert depends == set(re.findall(r"^([^:]+):", owners, re.MULTILINE))
    assert not re.search("cuda|cublas|nvidia|vulkan", " ".join(depends))
    assert "libvulkan1" in succeed("dpkg-deb", "-f", deb, "Recommends")
    assert not list(prefix.rglob("libpumice-cuda*"))


def test_the_cuda_module_is_a_package_of_its_own_that_the_program_finds(packages, deb, tmp_path):
    if not (BUILD / "libpumice-cuda.so").exists():
        pytest.skip("the build found no CUDA toolkit")
    (module,) = packages.glob("pumice-cuda_*.deb")
    assert succeed("dpkg-deb", "-f", module, "Depends").startswith("pumice (= ")
    for path in (deb, module):
        succeed("dpkg-deb", "--extract", path, tmp_path)
    # Whether there is a driver or not, the loader says that it has mapped the module.
    log = run(tmp_path / "usr/bin/pumice", "devices", env=os.environ | {"LD_DEBUG": "files"}).stderr
    assert re.search(rf"needed by {tmp_path}/usr/\S+/pumice/libpumice-cuda\.so", log)


def test_it_carries_every_licence_in_the_sources(prefix):
    licences = [ROOT / "LICENSE", ROOT / "sample/OFL.txt", *(ROOT / "src").rglob("LICENSE*")]
    notices = (prefix / "share/doc/pumice/copyright").read_text()
    assert [path for path in licences if path.read_text() not in notices] == []


@pytest.mark.parametrize("name, table", [("libpumice.so", "-D"), ("libpumice.a", "-g")])
def test_a_library_shows_the_functions_of_the_header_alone(libraries, name, table):
    header = succeed("cc", "-E", "-P", ROOT / "include/pumice.h")
    declared = re.findall(r"^(?!typedef).*?\b(pumice_\w+)\(", header, re.MULTILINE)
    symbols = succeed("nm", table, "--defined-only", libraries / name)
    assert sorted(re.findall(r"^\w+ \w (.+)", symbols, re.MULTILINE)) == sorted(declared)


def check_example(program, is_shared, prefix, wanted):
    assert ("libpumice.so.0" in needed_by(program)) == is_shared
    model, encoder, vae = (
        prefix / "share/pumice/sample" / name
        for name in ("diffusion.gguf", "encoder.safetensors", "vae.safetensors")
    )
    assert "step 8 of 8" in succeed(program, model, PROMPT, f"{program}.png", encoder, vae)
    assert np.array_equal(read_picture(f"{program}.png"), wanted)


@pytest.mark.parametrize("name", ["pumice", "pumice-static"])
def test_the_example_builds_with_pkg_config(prefix, libraries, wanted, name, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(libraries / "pkgconfig"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))
    flags = shlex.split(succeed("pkg-config", "--cflags", "--libs", name))
    source = prefix / "share/doc/pumice/examples/draw.c"
    succeed("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, "-odraw")
    check_example("./draw", name == "pumice", prefix, wanted)


def test_the_example_builds_with_cmake(prefix, wanted):
    source = prefix / "share/doc/pumice/examples"
    succeed("cmake", "-GNinja", "-S", source, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", ".")
    check_example("./draw", True, prefix, wanted)
    check_example("./draw_static", False, prefix, wanted)


def test_the_man_page_is_sound_and_has_every_command_and_flag(prefix):
    path = prefix / "share/man/man1/pumice.1.gz"
    page = succeed("mandoc", "-Wwarning,stop", "-Tascii", "-Owidth=1000", path)
    words = set(re.split(r"[\s,]+", re.sub(".\b", "", page)))
    commands = re.findall(r"^  (\w+)  ", pumice("--help").partition("Usage")[0], re.MULTILINE)
    assert {"image", "chat", "bench"} <= set(commands) <= words
    for command in commands:
        flags = re.findall(r"(?:^  |, )(--?[\w-]+)", pumice(command, "--help"), re.MULTILINE)
        assert {"--help"} <= set(flags) <= words


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("d", "devices doctor"),
        ("--neg", "--negative-prompt --negative-prompt-file"),
        ("image --precision ''", "exact fast auto"),
        ("image --sampling-method heu", "heun"),
        ("image --model sam", "sample <files>"),
        ("image --vae ''", "<files>"),
        ("image --photo-", ""),
        ("image -p --neg", ""),
        ("chat -m sam", "<files>"),
        ("serve -m sam", "sample <files>"),
        ("pull sam", "sample"),
        ("inspect ''", "<files>"),
        ("nothing --", ""),
    ],
)
def test_what_completion_offers(typed, offered):
    lines = pumice("--complete", *shlex.split(typed)).splitlines()
    assert [line.partition("\t")[0] for line in lines] == offered.split()


COMPLETED = {
    "pumice perp": "pumice perplexity",
    "pumice image --diffusion-m": "pumice image --diffusion-model",
    "pumice image -p 'a fox' --precision ex": "pumice image -p a fox --precision exact",
    "pumice image --vae two": "pumice image --vae two words.gguf",
}


@pytest.fixture
def shell_environment(prefix, tmp_path):
    (tmp_path / "two words.gguf").touch()
    return {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "xterm"}


@pytest.mark.parametrize(
    "shell, loading",
    [
        ("bash --norc", "source {}/bash-completion/completions/pumice"),
        (
            "zsh -f",
            "fpath+=({}/zsh/vendor-completions); autoload compinit; compinit -uD; bindkey -e",
        ),
    ],
)
def test_tab_completes_at_a_terminal(prefix, shell_environment, shell, loading):
    terminal, far_end = pty.openpty()
    # Ctrl-A goes back to make each completed line the arguments of echo.
    keys = [f"{typed}\t\x01echo >>lines " for typed in COMPLETED]
    os.write(terminal, "\n".join([loading.format(prefix / "share"), *keys, "exit\n"]).encode())
    ends = {"stdin": far_end, "stdout": far_end, "stderr": far_end}
    subprocess.run(
        ["setsid", "-wc", *shell.split(), "-i"], env=shell_environment, timeout=60, **ends
    )
    os.close(terminal)
    os.close(far_end)
    assert Path("lines").read_text().splitlines() == list(COMPLETED.values())


def test_fish_completes(prefix, shell_environment):
    script = f"source {prefix}/share/fish/vendor_completions.d/pumice.fish; complete -C $argv[1]"
    for typed, line in COMPLETED.items():
        (offer,) = succeed("fish", "-Nc", script, typed, env=shell_environment).splitlines()
        assert line.endswith(" " + offer.partition("\t")[0])


def test_the_names_of_the_peers_are_installed_only_when_asked_for(prefix, tmp_path):
    assert [path.name for path in (prefix / "bin").iterdir()] == ["pumice"]
    for component in ("program", "names"):
        succeed("cmake", "--install", BUILD, "--prefix", tmp_path, "--component", component)
    for name in ("sd-cli", "sd-server", "llama-bench", "llama-server"):
        assert succeed(tmp_path / "bin" / name, "--version") == pumice("--version")
