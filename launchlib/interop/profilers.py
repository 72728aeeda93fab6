"""Sharing CUPTI, which takes one subscriber, with other libraries' profilers."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from launchlib.interop.patching import when_imported, wrap

BUILT_IN_KERNELS = ("_ZN2at", "_ZN14at_cuda_detail", "cupy_")
"""How the symbols of torch's and CuPy's own kernels begin."""
# These may subscribe at any time once they are imported.
_PROFILERS = ("triton.profiler", "jaxlib", "tensorflow", "cupti")


def running_profiler() -> str | None:
    """One that has CUPTI's activity records now, of those that tell."""
    torch_profiler = sys.modules.get("torch.autograd.profiler")
    if getattr(torch_profiler, "_is_profiler_enabled", False) is True:
        return "torch.profiler"
    jax_state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    return "jax.profiler" if getattr(jax_state, "profile_session", None) else None


def library_that_events_cannot_time() -> str | None:
    """JAX follows each computation with a call to the host, which an event would wait for."""
    return "JAX" if "jax" in sys.modules else None


@contextlib.contextmanager
def using_cupti(subscribe: Callable[[], None], unsubscribe: Callable[[], None]) -> Iterator[None]:
    """From when torch or CuPy is imported, until a profiler may want it."""
    is_ours = True

    def give_way(*_: object) -> None:
        nonlocal is_ours
        is_ours = False
        unsubscribe()

    def prepare_profiler(own: Callable[..., object], *args: object, **kwargs: object) -> object:
        give_way()
        return own(*args, **kwargs)

    def start(_: object) -> None:
        if is_ours:
            subscribe()

    def start_beside_torch(torch: Any) -> None:
        profiler = getattr(getattr(torch, "autograd", None), "profiler", None)
        if not hasattr(profiler, "_prepare_profiler"):
            give_way()
        wrap(profiler, "_prepare_profiler", prepare_profiler)
        start(torch)

    with contextlib.ExitStack() as stack:
        stack.callback(give_way)
        for name in _PROFILERS:
            stack.enter_context(when_imported(name, give_way))
        stack.enter_context(when_imported("torch", start_beside_torch))
        stack.enter_context(when_imported("cupy", start))
        yield
