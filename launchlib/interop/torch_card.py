"""torch describes a `Card` in place of the machine's."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from launchlib.capability.device import DeviceInfo
from launchlib.capability.feature import Feature
from launchlib.interop.card import Card, callers, known_attributes
from launchlib.interop.patching import wrap

PROPERTY_NAMES = {
    "multi_processor_count": "MULTIPROCESSOR_COUNT",
    "max_threads_per_multi_processor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "regs_per_multiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "shared_memory_per_block": "MAX_SHARED_MEMORY_PER_BLOCK",
    "shared_memory_per_block_optin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "shared_memory_per_multiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "warp_size": "WARP_SIZE",
    "L2_cache_size": "L2_CACHE_SIZE",
}


def show_card(torch: Any, card: Card) -> None:
    def answer_with(name: str, answer: Callable[..., object]) -> None:
        def call(own: Callable[..., object], /, *args: object, **kwargs: object) -> object:
            device = None if torch_is_asking() else card.ask()
            return answer(device, *args, **kwargs) if device else own(*args, **kwargs)

        wrap(torch.cuda, name, call)

    answer_with("get_device_properties", lambda shown, device=None: properties_of(shown))
    answer_with("get_device_name", lambda shown, device=None: shown.name)
    answer_with("get_device_capability", lambda shown, device=None: _capability(shown))
    answer_with(
        "is_bf16_supported",
        lambda shown, including_emulation=True: including_emulation or shown.supports(Feature.BF16),
    )


def torch_is_asking() -> bool:
    """torch is told the truth: it keeps what it learns, and passes it on to its own C++.

    Autocast is the exception, as it would turn itself off and leave tensors with other types.
    """
    module = str(next(callers()).f_globals.get("__name__"))
    return module.partition(".")[0] == "torch" and ".amp." not in module


def _capability(device: DeviceInfo) -> tuple[int, int]:
    return device.compute_capability.major, device.compute_capability.minor


def properties_of(device: DeviceInfo) -> SimpleNamespace:
    major, minor = _capability(device)
    return SimpleNamespace(
        name=device.name,
        major=major,
        minor=minor,
        total_memory=device.total_memory,
        **known_attributes(device, PROPERTY_NAMES),
    )
