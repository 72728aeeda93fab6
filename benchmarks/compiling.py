"""What building real .cu files costs, and what the cache saves. It needs nvcc, but no GPU.

    python benchmarks/compiling.py [FOLDER_OR_FILE ...] [--options="-I... -D..."]

Times are CPU seconds, the compilers' own included. Each file is built in a new process with an
empty cache, and all its kernels are asked for by name. With no files, the examples are dry-run.
"""

import argparse
import multiprocessing
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import launchlib as ll
from launchlib.arguments.types import Kind
from launchlib.compiler import nvcc
from launchlib.compiler.symbols import prototype

EXAMPLES = Path(__file__).parents[1] / "examples"


class Build(NamedTuple):
    seconds: float
    compiler: str
    kernels: int
    typed: int


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(*command: str) -> float | None:
    start = cpu_seconds()
    failed = subprocess.run(command, capture_output=True).returncode
    return None if failed else cpu_seconds() - start


def build(path: Path, options: list[str]) -> Build:
    with ll.Context.dry_run("h100") as context:
        start = cpu_seconds()
        module = context.compile(path, options=options)
        names = [str(prototype(symbol)) for symbol in module._image.entries]
        signatures = [module.kernel(name).signature for name in names]
        seconds = cpu_seconds() - start
        typed = sum(all(each.type.kind is not Kind.UNKNOWN for each in s) for s in signatures)
        return Build(seconds, module.compiler, len(names), typed)


def build_in_new_process(path: Path, options: list[str]) -> Build:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(build, (path, options))


def twice(measure: Callable[..., object], *arguments: object) -> tuple:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LAUNCHLIB_CACHE_DIR"] = cache
        return measure(*arguments), measure(*arguments)


def time_examples() -> None:
    pytest = (sys.executable, "-m", "pytest", "--gpu-strict", str(EXAMPLES))
    for cards in ("h100", "t4,a100,h100,b200"):
        pairs = [twice(timed, *pytest, f"--gpu-dry-run={cards}") for _ in range(3)]
        first, second = map(statistics.median, zip(*pairs, strict=True))
        print(f"Examples, {cards}: {first:.1f} s, then {second:.2f} s ({second / first:.1%})")


def time_files(files: list[Path], options: list[str]) -> None:
    rows, tried = [], 0
    command = (nvcc.executable(), "-cubin", "-arch=sm_90a", "-o", os.devnull, *options)
    for path in files:
        if (alone := timed(*command, f"-I{path.parent}", str(path))) is None:
            print(f"{path}: nvcc -cubin does not build it", flush=True)
            continue
        tried += 1
        try:
            first, second = twice(build_in_new_process, path, options)
        except ll.LaunchlibError as error:
            print(f"{path}: FAILED: {error}", flush=True)
            continue
        rows.append((first, second, first.seconds / alone))
        print(
            f"{path.name:40} {first.compiler:6} {first.typed:3} of {first.kernels:3} typed  "
            f"nvcc {alone:5.2f} s  first {first.seconds:5.2f} s ({rows[-1][2]:.2f} times)  "
            f"second {second.seconds:.2f} s",
            flush=True,
        )
    typed, kernels = (sum(getattr(row[0], each) for row in rows) for each in ("typed", "kernels"))
    print(f"Built {len(rows)} of {tried} files; {typed} of {kernels} kernels typed and named")
    if ratios := [ratio for first, _, ratio in rows if first.compiler == "nvcc"]:
        print(
            f"First build through nvcc, against nvcc alone: median {statistics.median(ratios):.2f} "
            f"times, most {max(ratios):.2f}, over {len(ratios)} files"
        )
        print(f"Second build: median {statistics.median(row[1].seconds for row in rows):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--options", default="", type=shlex.split)
    arguments = parser.parse_args()
    if not arguments.paths:
        return time_examples()
    listed = (sorted(each.rglob("*.cu")) if each.is_dir() else [each] for each in arguments.paths)
    return time_files([path for paths in listed for path in paths], arguments.options)


if __name__ == "__main__":
    main()
