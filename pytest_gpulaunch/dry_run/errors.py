"""Telling a test's own errors from those that come of having no GPU."""

import ast
import linecache
import re
import traceback
from collections.abc import Iterator

from launchlib import DriverUnavailableError
from launchlib.harness.dry_runs import CANNOT_COMPILE_HERE

_LIBRARIES = {
    "torch": "torch",
    "cupy": "CuPy",
    "cupy_backends": "CuPy",
    "jax": "JAX",
    "triton": "Triton",
    "numba": "Numba",
    "numba_cuda": "Numba",
    "cuda": "cuda.bindings",
}
# They raise plain errors such as AssertionError, so only the words tell.
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|NVIDIA driver on your system is too old"
    r"|is_available\(\) is False|from the 'CUDA' backend|without ATen_cuda"
    r"|cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_(NO_DEVICE|NOT_INITIALIZED)"
    r"|no CUDA-capable device|driver version is insufficient|Error at driver init"
    r"|libcuda\.so|nvcuda\.dll|Unknown backend:? '?(gpu|cuda)|0 active drivers"
    r"|No visible GPU devices|not in the list of known backends",
    re.IGNORECASE,
)


def why_uncheckable(error: BaseException) -> str | None:
    """The reason to skip a test that raised `error`, or `None` if the test is at fault."""
    for cause in _causes(error):
        if isinstance(cause, CANNOT_COMPILE_HERE):
            return str(cause)
        if isinstance(cause, DriverUnavailableError):
            return "needs a real GPU: it opens a launchlib.Context of its own"
        if _NO_GPU.search(str(cause)) and (library := _library_behind(cause)):
            return f"needs {library}'s GPU, which a dry run does not have"
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _library_behind(error: BaseException) -> str | None:
    frames = traceback.walk_tb(error.__traceback__)
    modules = [*(frame.f_globals.get("__name__") for frame, _ in frames), type(error).__module__]
    packages = (str(module).partition(".")[0] for module in modules)
    return next((_LIBRARIES[package] for package in packages if package in _LIBRARIES), None)


def is_escaping(error: BaseException) -> bool:
    """Whether `error`, now being handled, is only passing through a `finally` or an `__exit__`.

    A read there, as in a timer, would otherwise hide the error that came before it.
    """
    if error.__traceback__ is None or isinstance(error, GeneratorExit):
        return False
    frame = error.__traceback__.tb_frame
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return True
    return not any(
        isinstance(node, ast.ExceptHandler)
        and node.lineno <= frame.f_lineno <= (node.end_lineno or node.lineno)
        and not isinstance(node.body[-1], ast.Raise)
        for node in ast.walk(tree)
    )
