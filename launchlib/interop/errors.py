"""Reading other libraries' errors. They are plain ones, so only the words tell."""

import dis
import re
import traceback
from collections.abc import Iterator

from launchlib.interop.registry import LIBRARIES

# How torch, CuPy, JAX, Triton, Numba and NVIDIA's libraries word a failed CUDA call.
_CUDA_ERROR = re.compile(
    r"cuda[ _]?(api|runtime|driver)?error|\[CUDA\]|\bcu[a-z]+_status_|\bcufft_[a-z_]*(error|failed)"
    # The driver's own words, which is all that some bindings pass on.
    r"|an illegal (memory access|instruction) was|misaligned address|device-side assert"
    r"|unspecified launch failure",
    re.IGNORECASE,
)
_NO_GPU_PATTERNS = (
    "cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_(NO_DEVICE|NOT_INITIALIZED)",
    r"no CUDA-capable device|driver version is insufficient|libcuda\.so|nvcuda\.dll",
    # One library may pass on another's words.
    *(pattern for library in LIBRARIES for pattern in library.no_gpu_patterns),
)
_NO_GPU = re.compile("|".join(_NO_GPU_PATTERNS), re.IGNORECASE)
_NAMES = {package: library.name for library in LIBRARIES for package in library.packages}


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def is_cuda_error(error: BaseException) -> bool:
    return bool(_CUDA_ERROR.search(f"{type(error).__name__} {error}"))


def library_lacking_gpu(error: BaseException) -> str | None:
    """The name of the library that raised `error` for want of a GPU, if one did."""
    if not _NO_GPU.search(str(error)):
        return None
    frames = traceback.walk_tb(error.__traceback__)
    modules = [*(frame.f_globals.get("__name__") for frame, _ in frames), type(error).__module__]
    packages = (str(module).partition(".")[0] for module in modules)
    named = next((_NAMES[package] for package in packages if package in _NAMES), None)
    return named or _native_raiser(error)


def _native_raiser(error: BaseException) -> str | None:
    """Native code leaves no frame, so then its words must be one library's own."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS":
        return None
    for library in LIBRARIES:
        if any(re.search(each, str(error), re.IGNORECASE) for each in library.no_gpu_patterns):
            return library.name
    return None
