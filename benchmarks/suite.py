"""What a flag does to any suite's outcomes and wall time. Needs a GPU.

    cd their-project; python benchmarks/suite.py --flags=--gpu-guard -- test/test_softmax.py

Run the suite once beforehand, so that its compile caches are warm.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tabulate import tabulate


def run(arguments: list[str]) -> tuple[float, dict[str, str], str]:
    """The seconds, each test's outcome, and the output."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "junit.xml")
        command = [sys.executable, "-m", "pytest", "-q", f"--junit-xml={report}", *arguments]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if not report.exists():
            sys.exit(done.stdout + done.stderr)
        outcomes = {}
        for case in ElementTree.parse(report).iter("testcase"):
            tags = (part.tag for part in case if part.tag in ("failure", "error", "skipped"))
            outcomes[f"{case.get('classname')}::{case.get('name')}"] = next(tags, "passed")
    return seconds, outcomes, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flags", action="append", required=True, help="for one run each")
    parser.add_argument("arguments", nargs="*", help="pytest's, for every run")
    options = parser.parse_args()
    plain_seconds, plain, output = run(["-p", "no:gpulaunch", *options.arguments])
    if "passed" not in plain.values():
        sys.exit(f"{output}No test passes under plain pytest, so there is nothing to compare.")
    rows = [["plain pytest", plain_seconds, 1, dict(Counter(plain.values())), 0]]
    for flags in options.flags:
        seconds, outcomes, output = run([*shlex.split(flags), *options.arguments])
        changed = [test for test in {*plain, *outcomes} if plain.get(test) != outcomes.get(test)]
        counts = dict(Counter(outcomes.values()))
        rows.append([flags, seconds, seconds / plain_seconds, counts, len(changed)])
        print(*(line for line in output.splitlines() if line.startswith("--gpu")), sep="\n")
        for test in sorted(changed):
            print(f"{test}: {plain.get(test)} became {outcomes.get(test)}")
    print(tabulate(rows, ["", "Seconds", "Ratio", "Outcomes", "Changed"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
