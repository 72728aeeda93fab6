"""Which cards a GPU can stand in for, and how it is then described."""

import itertools
from dataclasses import replace

import pytest

import launchlib as ll
from launchlib.capability.as_card import as_card, why_cannot_stand_in
from launchlib.capability.profiles import BUILT_IN_NAMES


def device(name):
    return ll.profile(name).devices[0]


@pytest.mark.parametrize(
    ("gpu", "card", "why"),
    [
        (
            "h100",
            "b200",
            "NVIDIA B200 is newer: its compute capability is 10.0, and this GPU's 9.0",
        ),
        ("l4", "a100", "NVIDIA A100 has 166,912 bytes of shared memory a block, and this GPU 101,"),
        ("b200", "h100", "is built for sm_90a, which runs on no other architecture"),
        ("h100", "v100", "NVIDIA V100 needs CUDA 12's compilers, and NVRTC is of CUDA 13.0"),
    ],
)
def test_a_refusal_says_why(gpu, card, why):
    assert why in why_cannot_stand_in(device(gpu), device(card))


def test_cuda_12_can_build_for_volta():
    gpu = replace(device("h100"), nvrtc_version=ll.CudaVersion(12, 9))
    assert why_cannot_stand_in(gpu, device("v100")) is None


def test_a_profile_with_no_shared_memory_limit_is_refused():
    card = replace(device("l4"), attributes={})
    assert "has no MAX_SHARED_MEMORY_PER_BLOCK_OPTIN" in why_cannot_stand_in(device("h100"), card)


def test_the_hardware_is_the_cards_and_the_software_the_gpus():
    gpu = replace(device("h100"), driver_version=ll.CudaVersion(12, 4), index=2, uuid="GPU-1")
    shown, card = as_card(gpu, device("l4")), device("l4")
    assert (shown.name, shown.total_memory) == (card.name, card.total_memory)
    assert shown.attributes.items() >= card.attributes.items()
    assert (shown.driver_version, shown.index, shown.uuid) == (gpu.driver_version, 2, "GPU-1")


def test_nothing_is_promised_that_the_gpu_lacks():
    pairs = itertools.product(map(device, BUILT_IN_NAMES), repeat=2)
    able = [pair for pair in pairs if why_cannot_stand_in(*pair) is None]
    assert len(able) > 100
    for gpu, card in able:
        shown = as_card(gpu, card)
        assert shown.total_memory <= gpu.total_memory
        assert shown.attributes["MULTIPROCESSOR_COUNT"] <= gpu.attributes["MULTIPROCESSOR_COUNT"]
        for feature in filter(shown.supports, ll.Feature):
            assert gpu.supports(feature) or "unknown" in gpu.why_not(feature)
