"""Whole pictures against those that stable-diffusion.cpp drew from the same files."""

import itertools

import pytest
import torch

from oracles import peer, reference
from programs import draw_batch, read_picture

FLOOR = 44  # dB
# What is left in f32: the peer's f16 convolutions, and for Klein its own latent statistics.
F32_FLOOR = {"z-image-turbo": 55, "klein-4b": 50}


@pytest.fixture(scope="module")
def peer_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    files = peer.write_files(folder)
    peer.RECORDING.check(folder, peer.cases_of(files))
    return files


def stored_pictures(model, case):
    return [read_picture(path) for path in peer.RECORDING.pictures(f"{model}.{case}")]


@pytest.mark.parametrize("case", peer.CASES)
@pytest.mark.slow("vulkan-plain")
def test_picture(device, peer_files, measured, model, case):
    if (device.is_slow or device.tier == "avx2") and case != "eta-sigmas":
        pytest.skip("samplers run on the host, so on a lower tier one case stands for all")
    is_in_sample = (model == "klein-4b") == (device.tier == "plain")
    device.skip_if_software_unless(is_in_sample, on_dot=is_in_sample)
    flags = peer.case_flags(model, case)
    pictures = draw_batch(*peer_files[model].flags(), *flags, device=device)
    for picture, wanted in zip(pictures, stored_pictures(model, case), strict=True):
        assert reference.is_well_exposed(wanted)
        score = reference.psnr(picture, wanted)
        measured(f"{score:.1f} dB")
        assert score >= (F32_FLOOR[model] if device.is_f32 else FLOOR)


def test_no_case_passes_for_another(model):
    pictures = {case: stored_pictures(model, case)[0] for case in peer.CASES}
    for (first, a), (second, b) in itertools.combinations(pictures.items(), 2):
        assert a.shape != b.shape or reference.psnr(a, b) < FLOOR - 5, (first, second)


@pytest.mark.slow("klein")
def test_the_peer_agrees_with_diffusers(peer_files, measured, model):
    """So the names that the oracles write are the published ones, and mean the same."""
    files = peer_files[model]
    ids = [151644, 872, 198, 64, 16690, 8251, 151645, 198, 151644, 77091, 198]  # "a lovely cat"
    if model == "klein-4b":
        ids += [151667, 271, 151668, 271]
        padded = ids + [151643] * (512 - len(ids))
        text = torch.tensor(reference.encode(files.encoder, padded, len(ids), [9, 18, 27]))[None]
    else:
        text = [torch.tensor(reference.encode(files.encoder, ids, len(ids), [35]))]
    with reference.pipeline(files) as built:
        wanted = reference.sample(built, reference.Request(steps=4), prompt_embeds=text)
    score = reference.psnr(stored_pictures(model, "authors")[0], wanted)
    measured(f"{score:.1f} dB")
    assert score >= F32_FLOOR[model]
