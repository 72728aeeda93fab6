"""Host time for one saxpy launch, beside whichever peers are installed: python benchmarks/launch"""

import argparse
import json
import multiprocessing
import os
from pathlib import Path
from unittest import mock

import contenders
import run
from figures import figures
from tabulate import tabulate

from launchlib.runtime import extension

IN_C, IN_A_TEST, IN_PYTHON = (
    "With the C extension",
    "In a test under --gpu",
    "Without the extension",
)
SETTINGS = {
    IN_C: (run.serve, contenders.every_way),
    IN_A_TEST: (run.serve_in_a_test, contenders.plain),
    IN_PYTHON: (run.serve, contenders.without_the_extension),
}
MANY_LAUNCHES = 1_000_000


def start(setting: str):
    spawn, (serve, make_rows) = multiprocessing.get_context("spawn"), SETTINGS[setting]
    ours, theirs = spawn.Pipe()
    with theirs, mock.patch.dict(os.environ, {extension.SWITCH: str(int(setting == IN_PYTHON))}):
        spawn.Process(target=serve, args=(theirs, make_rows), daemon=True).start()
    return ours


def report(runs: list[dict]) -> None:
    rows = [
        (name, row.median, f"{row.low:.2f} to {row.high:.2f}", row.ratio)
        for name, row in figures(runs).items()
    ]
    print(tabulate(rows, ("", "Median µs", "Quartiles", "Ratio"), "github", ".2f"), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=30, help="in each run")
    parser.add_argument("--json", type=Path, help="save every batch's time, for chart.py")
    arguments = parser.parse_args()
    if why_python := extension.why_not_in_use():
        parser.error(why_python)
    # All get ready at once. Then they take turns, while the others are idle.
    children = [(setting, start(setting)) for _ in range(arguments.runs) for setting in SETTINGS]
    (device,) = {child.recv() for _, child in children}
    runs: dict[str, list[dict]] = {setting: [] for setting in SETTINGS}
    for index, (setting, child) in enumerate(children):
        child.send((arguments.rounds, 0 if index else MANY_LAUNCHES))
        runs[setting].append(child.recv())
    for _, child in children:
        child.send(None)
    for process in multiprocessing.active_children():
        process.join()
    print(f"{device}, the median of {arguments.runs} runs\n")
    for setting, each in runs.items():
        print(f"{setting}:\n")
        report(each)
    growth = runs[IN_C][0]["growth"]
    print(f"Resident memory over {MANY_LAUNCHES:,} launches, never waiting: {growth:+} KiB")
    if arguments.json:
        saved = {"device": device, "runs": runs[IN_C], "in_a_test": runs[IN_A_TEST]}
        arguments.json.write_text(json.dumps(saved))


if __name__ == "__main__":
    main()
