"""From CUPTI's records, or else events, to a time for each call."""

import sys

import pytest

from launchlib.backend.measuring import FLUSH, HOLD
from launchlib.backend.stopwatch import Lap
from launchlib.harness.stopwatch import CannotTimeError, Laps
from launchlib.harness.trace import Activity, Trace

UNITS_PER_US = 2700  # As once torch's profiler has made CUPTI count the processor's cycles.


class Device:
    """A stopwatch, whose functions return their work as (symbol, start, end) and maybe a device."""

    def __init__(self):
        self.trace, self.now = Trace(), 0

    def note(self, symbol, start, end, device=0):
        times = (UNITS_PER_US * (self.now + each) for each in (start, end))
        self.trace.activities.append(Activity(0, *times, device, symbol, (), (), 0))

    def lap(self, function, patience):
        self.now += 1000
        work = function() or []
        for each in [(FLUSH, -90, -50), (HOLD, -50, 0), *work]:
            self.note(*each)
        return Lap(patience > 0, 1000 * self.now, 1.25 + max((each[2] for each in work), default=0))


@pytest.fixture
def device(monkeypatch):
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    return Device()


def test_a_time_runs_from_the_first_start_to_the_last_end(device):
    device.note("earlier", 1, 2)
    laps = Laps(device, device.trace)
    assert laps.run(lambda: [("long", 2, 32), ("", 4, 9)], 1)
    assert not laps.run(lambda: [("late", 2, 500)], 0)
    assert laps.run(lambda: [("here", 2, 7), ("on_another_gpu", 2, 90, 1)], 1)
    assert laps.run(lambda: None, 1)
    assert laps.readings() == (pytest.approx([30, 5, 0]), 0.032, None)


@pytest.mark.parametrize("damage", ["a lap", "a time", "all"])
def test_events_stand_in_for_missing_records(device, monkeypatch, damage):
    laps, records = Laps(device, device.trace), device.trace.activities
    laps.run(lambda: [("kernel", 2, 32)], 1)
    laps.run(lambda: None, 1)
    if damage == "a lap":
        records.pop()
    elif damage == "a time":
        records[-3] = records[-3]._replace(start=0, end=0)
    else:
        device.trace.problem = "CUPTI is not installed"
    times, error, caveat = laps.readings()
    assert (times, error) == ([32, 0], 2.5)
    assert "CUPTI" in caveat

    monkeypatch.setitem(sys.modules, "jax", object())
    with pytest.raises(CannotTimeError, match="only CUPTI can time JAX"):
        laps.readings()
