"""`python -m pumice.batch`: its tables, its seats, and runs on a local Ray."""

import codecs
import csv
import io
import ipaddress
import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import pumice
from programs import draw, run
from pumice.batch.cluster import backends_of
from pumice.batch.prompts import TableError, read_table

CLEAN = 'prompt,seed,cfg_scale\n"a föx, ""red""; 🦊",7,1.5\n"two\nlines",1024,\n'
WANTED = [
    ("00001.png", 'a föx, "red"; 🦊', {"seed": 7, "cfg_scale": 1.5}),
    ("00002.png", "two\nlines", {"seed": 1024}),
]
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2] / "python"), "RAY_ADDRESS": ""}
BATCH = [sys.executable, "-m", "pumice.batch", "prompts.csv", "-m", "sample", "-t", "1"]
BATCH += ["-W", "64", "-H", "64", "--steps", "2"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # where Ray keeps a token
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def read(data, encoding=None):
    Path("prompts.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    rows = read_table(Path("prompts.csv"), encoding).rows
    return [(row.file, row.prompt, row.settings) for row in rows]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        'sep=;\n Prompt ;SEED;CFG scale\n"a föx, ""red""; 🦊";7;1,5\n"two\nlines";1.024;\n',
        'Prompt\tSeed\tCFG\n"a föx, ""red""; 🦊"\t7.0\t1.50E+00\n"two\nlines"\t1,024\n'.encode(
            "utf-16"
        ),
        "Prompts,,\n,,\n" + CLEAN.replace("1.5\n", "1.5,,\n\n,,\n"),
        'Notes,cfg-scale,prompt,seed\nx, 1.5, "a föx, ""red""; 🦊", 7\n,,"two\nlines",1024\n',
    ],
    ids=range(10),
)
def test_tables_as_spreadsheets_save_them(data):
    assert read(data) == WANTED


def test_a_lone_column_has_no_delimiter():
    prompts = [prompt for _, prompt, _ in read('prompt\na, b\nc; d\n"e, ""f"""\n')]
    assert prompts == ["a, b", "c; d", 'e, "f"']


def test_a_named_encoding():
    assert read("prompt,file\nföx,föx\n".encode("cp1252"), "cp1252") == [("föx.png", "föx", {})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "no row of headings"),
        ("a fox\na cat\n", "no row of headings"),
        ("prompt\n\n", "no prompts"),
        (b"PK\3\4\0\0", "workbook"),
        ("prompt\r\nfox\r\nföx".encode("cp1252"), "line 3 is not utf-8.*--encoding"),
        ("prompt,Prompt\na,b", "row 1: two columns are named prompt"),
        ('prompt,seed\n"a\nb",1\n\nc,x\n', "^row 4: seed 'x' is not a whole number"),
        ("prompt,seed\na,1.23E+11\n", "row 2: .* lost digits"),
        ("prompt,seed\na,8.000\n", "row 2: .* two ways"),
        ("prompt,steps\na,0\nb,2.5", "row 2: steps '0' is out of range\nrow 3: steps '2.5'"),
        ("prompt,cfg\na,nan\n", "row 2: cfg 'nan' is not a plain"),
        ("seed,prompt\n1,a fox, red\n", "row 2: it has 3 cells under 2 headings"),
        ("prompt,\na fox, red\n", "row 2: 'red' has no heading"),
        ('prompt,seed\na,1\n"b,2\nc,3\n', "row 3: .* quotes do not pair up"),
        ("prompt,seed\n,1\n", "row 2: the prompt is empty"),
        ("prompt\na <LoRA:ink:1>\n", "row 2: .* --lora"),
        ("prompt,file\na,../up\n", "row 2: file '../up' is not a file's name"),
        ("prompt,file\na,Fox\nb,fox.PNG\n", "row 3: fox.PNG is the file of row 2 too"),
    ],
)
def test_a_bad_table_is_refused_by_row_and_cause(data, message):
    with pytest.raises(TableError, match=message):
        read(data)


def test_random_tables_read_back_and_damaged_ones_raise_nothing_else():
    dice = random.Random(1)
    for _ in range(300):
        prompts = ["a" + "".join(dice.choices(',;\t|"\n é', k=6)) + "z" for _ in range(3)]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=dice.choice(",;\t|"))
        writer.writerows([["seed", "prompt"], *enumerate(prompts)])
        data = bytearray(text.getvalue().encode(dice.choice(["utf-8", "utf-8-sig", "utf-16"])))
        assert [prompt for _, prompt, _ in read(bytes(data))] == prompts
        data[dice.randrange(len(data))] = dice.randrange(256)
        try:
            read(bytes(data))
        except TableError as problem:
            assert str(problem)


@pytest.mark.parametrize(
    ("names", "ray_gpus", "wanted"),
    [
        ("cpu:CPU vulkan0:software", 0, ["cpu"]),
        ("vulkan1:discrete vulkan0:integrated vulkan2:discrete cpu:CPU", 0, ["vulkan1", "vulkan2"]),
        ("cuda0:discrete vulkan0:discrete vulkan1:discrete", 2, ["cuda0", "cuda0"]),
        ("cuda0:discrete cuda1:discrete vulkan0:discrete", 0, ["cuda0", "cuda1"]),
    ],
)
def test_each_gpu_gets_one_engine(names, ray_gpus, wanted):
    pairs = [entry.split(":") for entry in names.split()]
    devices = [pumice.Device(name, "", kind, "", 0, i == 0) for i, (name, kind) in enumerate(pairs)]
    assert backends_of(devices, ray_gpus) == wanted


def write_prompts(seeds, last=""):
    rows = "".join(f"a fox,{seed},\n" for seed in seeds)
    Path("prompts.csv").write_text(f"prompt,seed,sampler\n{rows}{last}")


def saved(log):
    return sorted(re.findall(r"saved prompts/(\S+)", log))


def read_until(process, pattern, count, log=""):
    while len(re.findall(pattern, log)) < count:
        line = process.stderr.readline()
        assert line, log
        log += line
    return log


def assert_on_loopback(family):
    addresses = [
        ipaddress.ip_address(end.ip.removeprefix("::ffff:"))
        for process in family
        for connection in process.net_connections()
        for end in (connection.laddr, connection.raddr)
        if end
    ]
    assert addresses and all(address.is_loopback for address in addresses)
    # That is the process which asks for the clouds' metadata.
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)


def test_a_killed_worker_costs_no_picture_and_a_second_run_draws_only_what_is_new():
    names = [f"{number:05}.png" for number in range(1, 41)]
    write_prompts(range(40))
    command = [*BATCH, "--backend", "cpu", "--backend", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as batch:
        log = read_until(batch, "saved", 2)
        worker = int(re.search(r"ready, as process (\d+)", log)[1])
        batch.send_signal(signal.SIGSTOP)
        try:
            family = psutil.Process(batch.pid).children(recursive=True)
            assert_on_loopback(family)
            os.kill(worker, signal.SIGKILL)
        finally:
            batch.send_signal(signal.SIGCONT)
        log += batch.stderr.read()
    assert batch.returncode == 0 and "died on row" in log, log
    assert saved(log) == names == sorted(os.listdir("prompts"))
    with pumice.ImageModel.sample(backend="cpu", threads=1) as model:
        wanted = model.draw_batch("a fox", 40, seed=0, width=64, height=64, steps=2)
    assert np.array_equal([pumice.load(f"prompts/{name}") for name in names], wanted)
    assert np.array_equal(wanted[0], draw(*BATCH[4:], "-p", "a fox", "-s", 0))

    assert "0 of 40 pictures are to be drawn" in run(*BATCH).stderr
    os.remove("prompts/00003.png")
    os.truncate("prompts/00005.png", 1000)
    write_prompts([*range(39), 99], last="a fox,1,absent\n")
    again = run(*BATCH)
    assert saved(again.stderr) == ["00003.png", "00005.png", "00040.png"]
    assert again.returncode == 1 and re.search("row 42: .*absent", again.stderr)


def test_a_bad_table_stops_the_batch_before_it_starts():
    write_prompts([1, "x"])
    result = run(*BATCH)
    assert result.returncode == 1 and result.stderr.startswith("[ERROR] prompts.csv: row 3: seed")
    assert os.listdir() == ["prompts.csv"]


@pytest.mark.slow
def test_a_model_that_does_not_open_ends_the_batch():
    write_prompts([1])
    result = run(*BATCH, "-m", "absent.gguf")
    assert result.returncode == 1 and re.search("left out: .*absent.gguf", result.stderr)


@pytest.mark.slow
def test_ctrl_c_leaves_whole_pictures_and_no_process():
    write_prompts(range(5000))
    with subprocess.Popen(BATCH, stderr=subprocess.PIPE, text=True) as batch:
        log = read_until(batch, "saved", 2)
        family = psutil.Process(batch.pid).children(recursive=True)
        batch.send_signal(signal.SIGINT)
        log += batch.stderr.read()
    assert batch.returncode == 130 and "Traceback" not in log, log
    assert all(pumice.load(path).size == (64, 64) for path in Path("prompts").iterdir())
    _, alive = psutil.wait_procs(family, timeout=30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_it_joins_a_running_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps the batch on loopback too
    head = """if True:
        import sys
        from pumice.batch.cluster import connect
        connect(None)
        import ray
        print(ray.get_runtime_context().gcs_address, flush=True)
        sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    write_prompts([1, 2])
    with subprocess.Popen([sys.executable, "-c", head], **pipes) as cluster:
        result = run(*BATCH, "--address", cluster.stdout.readline().strip())
    assert (result.returncode, saved(result.stderr)) == (0, ["00001.png", "00002.png"]), result
