"""Whether one GPU can stand in for another card, and what it then looks like."""

from dataclasses import replace

from launchlib.capability.architecture import ComputeCapability, Target
from launchlib.capability.device import DeviceInfo

_SHARED = "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
_OLDEST_IN_CUDA_13 = ComputeCapability(7, 5)


def why_cannot_stand_in(gpu: DeviceInfo, card: DeviceInfo) -> str | None:
    ours, theirs = gpu.compute_capability, card.compute_capability
    if theirs > ours:
        return f"{card.name} is newer: its compute capability is {theirs}, and this GPU's {ours}"
    if theirs.major >= 9 and not ours.runs(target := Target(theirs, "a")):
        return f"code for {card.name} is built for {target}, which runs on no other architecture"
    if _SHARED not in card.attributes:
        return f"the profile of {card.name} has no {_SHARED}"
    needed, found = card.attributes[_SHARED], gpu.attributes.get(_SHARED, 0)
    if needed > found:
        return f"{card.name} has {needed:,} bytes of shared memory a block, and this GPU {found:,}"
    if theirs < _OLDEST_IN_CUDA_13 and gpu.nvrtc_version and gpu.nvrtc_version.major > 12:
        return f"{card.name} needs CUDA 12's compilers, and NVRTC is of {gpu.nvrtc_version}"
    return None


def as_card(gpu: DeviceInfo, card: DeviceInfo) -> DeviceInfo:
    """The card's hardware with the GPU's software. It has no more of anything than the GPU has."""
    capability = card.compute_capability
    attributes = {
        name: min(value, card.attributes.get(name, value))
        for name, value in {**card.attributes, **gpu.attributes}.items()
    }
    attributes["COMPUTE_CAPABILITY_MAJOR"] = capability.major
    attributes["COMPUTE_CAPABILITY_MINOR"] = capability.minor
    return replace(
        gpu,
        name=card.name,
        compute_capability=capability,
        total_memory=min(gpu.total_memory, card.total_memory),
        attributes=attributes,
    )


def assembler_option(gpu: ComputeCapability) -> str:
    """With this, NVRTC and nvcc hold code to their target as usual, and assemble it for `gpu`."""
    return f"--ptxas-options=--gpu-name={Target(gpu)}"


def run_as_words(gpu: str | None, card: str) -> str:
    """`on NVIDIA H100 as L4`, from the two names. With no `gpu`, nothing ran."""
    return f"{f'on {gpu} ' if gpu else ''}as {card.removeprefix('NVIDIA ')}"
