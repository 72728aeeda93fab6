"""The closing table: GPU tests that ran, and those that did not, by reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pytest

from launchlib.harness.profiles import run_as_words
from launchlib.harness.reports import DeviceRef, Result
from launchlib.harness.tables import table
from launchlib.harness.text import one_line
from pytest_gpulaunch import roles
from pytest_gpulaunch.devices import machines_of
from pytest_gpulaunch.reporting.plugin import FAILURES, REPORT_WRITTEN
from pytest_gpulaunch.reporting.results import RESULTS
from pytest_gpulaunch.reporting.timings import write_timings


def write_summary(config: pytest.Config, terminal: "pytest.TerminalReporter") -> None:
    if roles.is_worker(config) or roles.is_child(config):
        return
    results = list(config.stash[RESULTS].results())
    machines = machines_of(config)
    terminal.section("GPU tests")
    if results:
        terminal.line(_table(results, in_fleet=len(machines) > 1))
    else:
        terminal.line("no GPU test was selected")
    write_timings(results, terminal, in_full=config.get_verbosity() > 0)
    in_table = {result.reason for result in results}
    problems = (each.problem for each in machines if each.system and not each.device)
    for problem in dict.fromkeys(problems):
        if problem not in in_table:
            terminal.line(one_line(problem), yellow=True)
    if REPORT_WRITTEN in config.stash:
        terminal.line(one_line(f"report: {config.stash[REPORT_WRITTEN]}"))
    for failure in config.stash.get(FAILURES, []):
        terminal.line(one_line(f"FAILED {failure}"), red=True, bold=True)


def _table(results: list[Result], in_fleet: bool) -> str:
    rows = [*_rows_that_ran(results, in_fleet), *_rows_that_did_not(results)]
    return table(
        [(str(count), status, detail) for count, status, detail in rows],
        ("tests", "status", "detail"),
        style="plain",
        align=("right", "left", "left"),
    )


def _rows_that_ran(results: Iterable[Result], in_fleet: bool) -> Iterator[tuple[int, str, str]]:
    by_device: defaultdict[tuple[DeviceRef, str | None], Counter[str]] = defaultdict(Counter)
    for result in results:
        if result.device:
            by_device[result.device, result.run_as][result.outcome] += 1
    if not by_device:
        yield 0, "ran", ""
    for device, card in sorted(by_device, key=lambda each: (each[0].host or "", each[0].index)):
        outcomes = by_device[device, card]
        name = device.in_full() if in_fleet else device.name
        counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        where = run_as_words(name, card) if card else f"on {name}"
        yield outcomes.total(), "ran", f"{where}: {counts}"


def _rows_that_did_not(results: Iterable[Result]) -> Iterator[tuple[int, str, str]]:
    groups = Counter((result.outcome, _detail(result)) for result in results if not result.ran)
    checked_first = sorted(groups.most_common(), key=lambda group: group[0][0] != "checked")
    for (outcome, detail), count in checked_first:
        yield count, outcome, detail


def _detail(result: Result) -> str:
    if result.run_as:
        return ": ".join(filter(None, (run_as_words(None, result.run_as), result.reason)))
    return result.reason or (f"dry run for {result.profile}" if result.profile else "")
