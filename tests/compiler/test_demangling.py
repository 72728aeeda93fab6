"""Demangling, whose answer is in memory that the C++ library has allocated."""

import os
import shutil
import subprocess
import sys

import pytest

ALLOCATOR = """
#include <string.h>
void __libc_free(void *);
int freed_the_name;
void free(void *address) {
    freed_the_name |= address && !strcmp(address, "k(float*)");
    __libc_free(address);
}
"""
SCRIPT = """
import ctypes
from launchlib.compiler.demangling import demangle
print(demangle("_Z1kPf"), ctypes.c_int.in_dll(ctypes.pythonapi, "freed_the_name").value)
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs glibc and cc")
def test_a_preloaded_allocator_gets_its_memory_back(tmp_path):
    library = tmp_path / "allocator.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"]
    subprocess.run(build, input=ALLOCATOR, text=True, check=True)
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    said = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert said == "k(float*) 1\n"
