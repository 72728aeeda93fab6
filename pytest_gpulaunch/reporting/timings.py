"""`gpu_timer`'s times, in words and in the closing summary."""

from collections import Counter
from collections.abc import Iterable

import pytest

from launchlib.harness.reports import Result, Timing
from launchlib.harness.tables import table
from launchlib.harness.text import one_line, plural

_MOST_ROWS = 20


def describe(timing: Timing) -> str:
    """One that has figures."""
    time = f"{timing.median_us:,.2f} us"
    if timing.ratio is None:
        return time
    return (
        f"{time}, {timing.ratio:.3f} x the baseline's {timing.baseline_us:,.2f} us "
        f"(surely {timing.ratio_low:.3f} to {timing.ratio_high:.3f}); at_most is {timing.at_most:g}"
    )


def write_timings(
    results: Iterable[Result], terminal: "pytest.TerminalReporter", in_full: bool
) -> None:
    timings = [(result, timing) for result in results for timing in result.timings]
    if measured := [each for each in timings if each[1].median_us is not None]:
        measured.sort(key=lambda each: each[1].verdict not in ("too slow", "undecided"))
        shown = measured if in_full else measured[:_MOST_ROWS]
        several_cards = len({result.device.name for result, _ in shown if result.device}) > 1
        rows = [
            (_where(result, timing, several_cards), timing.verdict, describe(timing))
            for result, timing in shown
        ]
        terminal.line("")
        terminal.line(table(rows, ("gpu_timer", "verdict", "device time"), style="plain"))
        if hidden := len(measured) - len(shown):
            terminal.line(f"and {hidden:,} more, which -v shows")
    if undecided := sum(timing.verdict == "undecided" for _, timing in timings):
        terminal.line(
            f"gpu_timer left {plural(undecided, 'comparison')} undecided, which is no failure: "
            "the ratio is nearer to at_most than the noise allows it to tell",
            yellow=True,
        )
    reasons = Counter((each.median_us is None, each.reason) for _, each in timings if each.reason)
    for (is_unjudged, reason), count in reasons.items():
        did = "did not judge" if is_unjudged else "used events for"
        terminal.line(one_line(f"gpu_timer {did} {plural(count, 'call')}: {reason}"), yellow=True)


def _where(result: Result, timing: Timing, with_card: bool) -> str:
    card = f" on {result.device.name}" if with_card and result.device else ""
    return f"{timing.place} {result.nodeid.partition('::')[2]}{card}"
