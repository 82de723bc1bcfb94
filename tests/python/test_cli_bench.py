"""`pumice bench -m`, held to llama-bench's lists, order, columns and fields."""

import csv
import json
import re
import statistics

import pytest

from programs import BUILD, run
from puppet import HYBRID, write_puppet

# Of llama-bench 1.0.0's CSV, in order.
PEER_FIELDS = """
build_commit build_number cpu_info gpu_info backends model_filename model_type model_size
model_n_params n_batch n_ubatch n_threads cpu_mask cpu_strict poll type_k type_v n_gpu_layers
n_cpu_moe split_mode main_gpu no_kv_offload flash_attn devices tensor_split tensor_buft_overrides
load_mode lazy_mode embeddings no_op_offload no_host repack fit_target fit_min_ctx n_prompt n_gen
n_depth test_time avg_ns stddev_ns avg_ts stddev_ts
""".split()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("bench") / 'a, "b".gguf', model=HYBRID)


def bench(model, flags):
    result = run(BUILD / "pumice", "bench", "-m", model, "-dev", "none", "-r", 2, *flags.split())
    assert result.returncode == 0, result.stderr
    return result


def records(model, flags):
    return json.loads(bench(model, f"{flags} -o json").stdout)


def columns(found, *fields):
    return [tuple(record[field] for field in fields) for record in found]


def table(text):
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:1] + lines[2:]]


def test_lists_and_ranges_run_in_the_peers_order(model):
    found = records(model, "-d 0,5 -n 1-3+2 -pg 2,1 -p 2-8*3 -p 0,7 -ub 4,8")
    tests = [(2, 0), (6, 0), (7, 0), (0, 1), (0, 3), (2, 1)]
    wanted = [(ub, depth, *test) for ub in (4, 8) for depth in (0, 5) for test in tests]
    assert columns(found, "n_ubatch", "n_depth", "n_prompt", "n_gen") == wanted


def test_the_statistics_follow_from_the_samples(model):
    (record,) = records(model, "-p 0 -n 0 -pg 6,2 -r 4")
    speeds = [8e9 / sample for sample in record["samples_ns"]]
    assert len(speeds) == 4 and record["samples_ts"] == pytest.approx(speeds, rel=1e-4)
    assert record["avg_ts"] == pytest.approx(statistics.mean(record["samples_ts"]))
    assert record["stddev_ts"] == pytest.approx(statistics.stdev(record["samples_ts"]), rel=1e-3)
    assert record["avg_ns"] == pytest.approx(statistics.mean(record["samples_ns"]), abs=1)


def test_every_format_has_the_peers_fields(model):
    rows = list(csv.DictReader(bench(model, "-p 2 -n 1 -o csv").stdout.splitlines()))
    assert list(rows[0])[: len(PEER_FIELDS)] == PEER_FIELDS
    assert columns(rows, "model_filename", "n_gen") == [(str(model), "0"), (str(model), "1")]
    lines = bench(model, "-p 2 -n 1 -o jsonl").stdout.splitlines()
    assert [list(json.loads(line))[: len(PEER_FIELDS)] for line in lines] == [PEER_FIELDS] * 2


def test_a_table_shows_the_settings_that_are_not_the_usual(model):
    heading, *rows = table(bench(model, "-p 2 -n 0 -pg 1,1 -d 3 -fa 1 -b 2048 -c 8,16").stdout)
    assert heading == "model size params backend threads n_ctx fa dev test t/s".split()
    assert [(row[5], row[8]) for row in rows] == [
        (context, test) for context in ("8", "16") for test in ("pp2 @ d3", "pp1+tg1 @ d3")
    ]
    assert all(re.fullmatch(r"\d+\.\d\d ± \d+\.\d\d", row[-1]) for row in rows)


def test_a_model_is_loaded_once_for_the_tests_that_share_its_settings(model):
    assert bench(model, "-p 2,4 -n 1 -d 0,3 -fa 0,1 -ub 2,4").stderr.count("language model:") == 2


def test_what_is_used_in_place_of_what_is_asked_is_said(model):
    result = bench(model, "-p 8 -n 0 -ctk q8_0 -ctv f16,q8_0 -b 4 -ub 8 --poll 0 -o json")
    types = columns(json.loads(result.stdout), "type_k", "type_v")
    assert types == [("f16", "f16"), ("q8_0", "q8_0")]
    for words in ("both kept as f16", "-ub 8 is not reached", "without effect: --poll"):
        assert words in result.stderr


def test_all_timed_tokens_are_evaluated_and_none_of_the_depth(model):
    """The profile is one more repeat, and its calls count the micro-batches."""
    output = bench(model, "-p 4,12 -n 2 -d 0,9,3 -ub 4 --profile").stdout
    profiles = re.findall(r"^(prompt|token) .*\n((?:  .*\n)+)", output, re.MULTILINE)
    calls = [
        (stage, sum(int(line.split()[1]) for line in lines.splitlines() if "delta" in line))
        for stage, lines in profiles
    ]
    one = calls[0][1]
    assert one > 0 and calls == [("prompt", one), ("prompt", 3 * one), ("token", calls[2][1])] * 3


def test_two_files_are_compared_test_by_test(model, tmp_path):
    ours = records(model, "-p 2 -n 1 -ub 1,2")
    # The peer has no n_ctx, and here other threads, which are then no key.
    peers = [{field: record[field] for field in PEER_FIELDS} for record in ours]
    peers = [p | {"avg_ts": p["avg_ts"] / (i + 2), "n_threads": 99} for i, p in enumerate(peers)]
    (tmp_path / "a").write_text("".join(json.dumps(peer) + "\r\n" for peer in peers[::-1][1:]))
    (tmp_path / "b").write_text(json.dumps(ours))
    result = run(BUILD / "pumice", "bench", "--compare", tmp_path / "a", tmp_path / "b")
    assert [(row[0], row[1], row[-1]) for row in table(result.stdout)] == [
        ("n_ubatch", "test", "speedup"),
        ("2", "pp2", "4.00"),
        ("1", "tg1", "3.00"),
        ("1", "pp2", "2.00"),
        ("2", "tg1", ""),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-m M -p 8-4", "ranges that rise"),
        ("-m M -p 0-8*2", "ranges that rise"),
        ("-m M -p 1-8+0", "ranges that rise"),
        ("-m M -p 1-1000", "at most 256"),
        ("-m M -p 4,", "whole number"),
        ("-m M -p 2*4", "whole number"),
        ("-m M -pg 4", "two numbers"),
        ("-m M -p 0 -n 0", "nothing to time"),
        ("-m M -c 64", "512 tokens, which are more than -c 64"),
        ("-m M -ctk f16,q4_0", "not 'q4_0'"),
        ("-m M -o sql", "md json jsonl csv"),
        ("-m M -sm row", "not built yet"),
        ("-m M -dev none --backend cpu", "give one"),
        ("-m M --type q8_0", "unknown flag --type"),
        ("-m qwen3-4b", "pumice pull qwen3-4b"),
        ("-m z-image", "picture model"),
        ("-p 512", "give its file with -m"),
        ("--compare M", "two files"),
        ("--compare M M", "is not JSON"),
        ("--compare absent M", "cannot read absent"),
    ],
)
def test_bad_usage_gets_one_message(model, tmp_path, monkeypatch, flags, cause):
    monkeypatch.setenv("PUMICE_MODELS", str(tmp_path))
    words = [model if word == "M" else word for word in flags.split()]
    result = run(BUILD / "pumice", "bench", *words)
    assert (result.returncode, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert cause in message
