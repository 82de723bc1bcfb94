"""Adapters and conversions against what stable-diffusion.cpp makes of them."""

import json

import pytest

from oracles import peer, peer_files, reference
from programs import BUILD, CPU, draw, read_picture

CONVERT = [str(BUILD / "pumice"), "convert"]
CONVERTER = json.loads(peer_files.CONVERTER.read_text(encoding="utf-8"))
CASES = [
    name
    for model in peer.DIFFUSION
    for case in [*peer_files.ADAPTED, *peer_files.CONVERTED]
    if (name := f"{model}.{case}") not in peer_files.UNREAD
]


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return peer.write_files(tmp_path_factory.mktemp("peer"))


@pytest.fixture(scope="module")
def cases(families):
    folder = families["klein-4b"].vae.path.parent
    return peer_files.RECORDING.check(folder, peer_files.cases_of(families, folder))


def recorded(case):
    return read_picture(*peer_files.RECORDING.pictures(case))


@pytest.mark.parametrize("case", CASES)
def test_picture(cases, check, case):
    """With adapters, and from files that pumice has converted."""
    check(draw(*cases[case], device=CPU.at("exact")), recorded(case))
    model, kind = case.split(".")
    if kind in peer_files.ADAPTED:
        assert reference.psnr(recorded(case), recorded(f"{model}.together")) < 32


def test_errors_are_no_larger(tmp_path, measured):
    errors, theirs = peer_files.converter_errors(CONVERT, tmp_path), CONVERTER["errors"]
    ratios = [e / theirs[kind][name] for kind in errors for name, e in errors[kind].items()]
    measured(f"{min(ratios):.3f} to {max(ratios):.3f}")
    assert max(ratios) < 1.04


def test_types_and_rules_reach_the_same_tensors(families, tmp_path, model):
    found = peer_files.converted_types(CONVERT, families[model], tmp_path)
    assert found == CONVERTER["types"][model]
