"""`gpulaunch coverage`: which GPU tests ran in none of a set of reports."""

import argparse
import glob
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from launchlib.capability.as_card import run_as_words
from launchlib.capability.report import Report, Result, read_report
from launchlib.capability.table import table
from launchlib.capability.text import one_line, plural

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#@!]")

_Row = tuple[str, ...]


def add_parser(add: Callable[..., argparse.ArgumentParser]) -> argparse.ArgumentParser:
    parser = add(
        "coverage",
        help="list the GPU tests that ran in no CI job",
        description="Merge reports from `pytest --gpu-report=FILE`, and list the tests that "
        "really ran in none. Exits with 1 if there are any, if a run did not finish, "
        "or if the reports hold no test.",
    )
    parser.add_argument("reports", nargs="+", metavar="REPORT", help="a file, or a glob pattern")
    parser.add_argument("--markdown", action="store_true", help="print for a CI job's summary")
    return parser


def run(arguments: argparse.Namespace) -> int:
    reports = {path: read_report(path) for path in _paths(arguments.reports)}
    results: defaultdict[str, list[Result]] = defaultdict(list)
    for report in reports.values():
        for result in report.tests:
            results[result.nodeid].append(result)
    nowhere = {test: each for test, each in results.items() if not any(r.ran for r in each)}

    show = _markdown_table if arguments.markdown else table
    print(show(_report_rows(reports), ("Report", "Devices", "Tests", "Ran")), end="\n\n")
    unfinished = [
        (path, report.stopped_because or "unknown")
        for path, report in reports.items()
        if report.finished is False
    ]
    if unfinished:
        print(f"{len(unfinished):,} of {plural(len(reports), 'run')} did not finish:", end="\n\n")
        print(show(unfinished, ("Report", "Why")), end="\n\n")
    if stood_in := _only_as_other_cards(results.values()):
        share = f"{stood_in.total():,} of {plural(len(results), 'GPU test')}"
        print(f"{share} ran only on a GPU that stood in for a card:", end="\n\n")
        print(show([(f"{n:,}", on) for on, n in stood_in.items()], ("Tests", "Ran")), end="\n\n")
    if nowhere:
        print(f"{len(nowhere):,} of {plural(len(results), 'GPU test')} ran nowhere:", end="\n\n")
        print(show(_test_rows(nowhere), ("Test", "Needs", "Why not")))
    elif unfinished:
        print("Tests that no finished run collected may have run nowhere.")
    elif results:
        print(f"Every GPU test ran somewhere ({len(results):,} in all).")
    else:
        print("The reports hold no GPU test. Did the jobs finish?")
    return 1 if nowhere or unfinished or not results else 0


def _paths(typed: Iterable[str]) -> Iterator[str]:
    for each in typed:
        # Windows shells pass patterns on. A name that matches nothing is left for the reader.
        literal = glob.glob(glob.escape(each))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        yield from literal or sorted(glob.glob(each, recursive=True)) or [each]  # noqa: PTH207


def _report_rows(reports: Mapping[str, Report]) -> Iterator[_Row]:
    for path, report in reports.items():
        devices = [_where(result) for result in report.tests if result.ran]
        if not any(result.run_as for result in report.tests):
            devices[:0] = (device.name for device in report.system.devices)
        names = ", ".join(dict.fromkeys(devices)) or "none"
        yield (
            path,
            f"dry run for {names}" if report.mode == "dry-run" else names,
            f"{len({result.nodeid for result in report.tests}):,}",
            f"{len({result.nodeid for result in report.tests if result.ran}):,}",
        )


def _where(result: Result) -> str:
    name = result.device.name if result.device else ""
    return run_as_words(name, result.run_as) if result.run_as else name


def _only_as_other_cards(tests: Iterable[list[Result]]) -> Counter[str]:
    """How many tests ran on no GPU as itself, by the places where they did run."""
    runs = ([result for result in results if result.ran] for results in tests)
    return Counter(
        ", ".join(dict.fromkeys(map(_where, each)))
        for each in runs
        if each and all(result.run_as for result in each)
    )


def _test_rows(tests: Mapping[str, list[Result]]) -> Iterator[_Row]:
    for test, results in tests.items():
        needs = dict.fromkeys(each for result in results for each in result.requirements)
        reasons = dict.fromkeys(map(_why_not, results))
        yield test, ", ".join(needs) or "any GPU", " / ".join(reasons)


def _why_not(result: Result) -> str:
    if result.outcome == "checked":
        return "only checked in a dry run"
    if result.run_as:
        return f"{run_as_words(None, result.run_as)}: {result.reason or result.outcome}"
    if result.profile and result.outcome != "skipped":
        return f"{result.outcome} in a dry run"
    return result.reason or result.outcome


def _markdown_table(rows: Iterable[_Row], headers: Sequence[str]) -> str:
    """With no padding, which is never shown and counts against the size of a job's summary."""

    def line(row: Sequence[str]) -> str:
        cells = (_MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(cell)) for cell in row)
        return f"| {' | '.join(cells)} |"

    return "\n".join([line(headers), "|---" * len(headers) + "|", *map(line, rows)])
