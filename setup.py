"""The optional C extensions. Everything else is in pyproject.toml."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup


def extension(name: str) -> Extension:
    sources = Path(*name.split(".")[:-1], "native")
    return Extension(
        name,
        sources=sorted(path.as_posix() for path in sources.glob("*.c")),
        depends=[path.as_posix() for path in sources.glob("*.h")],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["-fexceptions", "-fvisibility=hidden", "-fno-plt"]
        if sys.platform == "linux"
        else [],
        py_limited_api=True,
        optional=True,
    )


extensions = [extension("launchlib.runtime._native")]
if sys.platform == "linux":
    extensions.append(extension("launchlib.backend._native"))

# A free-threaded Python has no stable ABI, and the extension relies on the GIL.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    setup()
else:
    setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}})
