"""The report that `pytest --gpu-report` writes: a system, and what became of each GPU test."""

import dataclasses
import errno
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, final, get_args

from launchlib.capability.device import System
from launchlib.capability.documents import MIB, DocumentFormat, Field
from launchlib.capability.profile_format import system_from_data, system_to_data

REPORT = DocumentFormat(
    "gpulaunch-report", version=1, size_limit=256 * MIB, written_by="pytest --gpu-report=FILE"
)

Mode = Literal["device", "dry-run"]
Outcome = Literal[
    "passed", "failed", "error", "skipped", "xfailed", "xpassed", "checked", "not run"
]
Verdict = Literal["timed", "within", "too slow", "undecided", "not judged"]


@final
@dataclass(frozen=True, slots=True)
class DeviceRef:
    """Which device ran a test. `index` counts among the visible devices of its own host."""

    name: str
    index: int
    uuid: str | None
    host: str | None = None
    """`None` for the machine on which pytest was started."""

    def in_full(self) -> str:
        return f"{self.name} (device {self.index}{f' on {self.host}' if self.host else ''})"


@final
@dataclass(frozen=True, slots=True)
class Timing:
    """One use of `gpu_timer`."""

    place: str
    """The file and line."""
    verdict: Verdict
    reason: str | None = None
    """Why it was not judged, and so has no figures, or why those are less exact than usual."""
    rounds: int = 0
    median_us: float | None = None
    baseline_us: float | None = None
    """This and the rest are a comparison's."""
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    at_most: float | None = None


_FIGURES = ("median_us", "baseline_us", "ratio", "ratio_low", "ratio_high", "at_most")


@final
@dataclass(frozen=True, slots=True)
class Result:
    nodeid: str
    requirements: tuple[str, ...]
    outcome: Outcome
    reason: str | None = None
    """Why the test was skipped, or expected to fail."""
    device: DeviceRef | None = None
    """`None` unless the test really ran."""
    profile: str | None = None
    """What a dry run held the test to, or what `--gpu-as` named."""
    run_as: str | None = None
    """The name of the card that `device` stood in for."""
    timings: tuple[Timing, ...] = ()

    @property
    def ran(self) -> bool:
        return self.device is not None


@final
@dataclass(frozen=True, slots=True)
class Report:
    mode: Mode
    system: System
    tests: tuple[Result, ...]
    finished: bool | None = True
    """Whether the run reached its end. `None` in a file that does not say."""
    stopped_because: str | None = None


def write_report(report: Report, path: str | os.PathLike[str]) -> None:
    """Replace the file in one step, making its folder. Raises `OSError`."""
    if Path(path).exists() and not Path(path).is_file():
        # Renaming onto /dev/null would destroy it.
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    document = {
        **REPORT.header(),
        "mode": report.mode,
        "finished": report.finished,
        "stopped_because": report.stopped_because,
        "system": system_to_data(report.system),
        "tests": [dataclasses.asdict(result) for result in report.tests],
    }
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not `tempfile`, whose files only their owner can read.
    draft = target.with_name(f".gpulaunch-{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_report(path: str | os.PathLike[str]) -> Report:
    """Raises `FormatError`, naming the file and the field."""
    root = REPORT.read(path)
    mode: Mode = root["mode"].choice(get_args(Mode))
    root.refuse_misspellings(("finished", "stopped_because"))
    finished, stopped_because = root.get("finished"), root.get("stopped_because")
    return Report(
        mode,
        system_from_data(root["system"]),
        tuple(_result(entry, mode) for entry in root["tests"].elements()),
        finished.boolean() if finished else None,
        stopped_because.text() if stopped_because else None,
    )


def _result(entry: Field, mode: Mode) -> Result:
    entry.refuse_misspellings(("reason", "device", "profile", "run_as", "timings"))
    outcome: Outcome = entry["outcome"].choice(get_args(Outcome))
    reason, device, profile = entry.get("reason"), entry.get("device"), entry.get("profile")
    if device and mode == "dry-run":
        device.fail("must be null, since nothing runs in a dry run.")
    if device and outcome in ("skipped", "checked", "not run"):
        device.fail(f'must be null, since the outcome is "{outcome}".')
    if not device and outcome in ("passed", "xpassed"):
        entry["outcome"].fail(f'is "{outcome}", but no device is named as having run the test.')
    timings = entry.get("timings")
    return Result(
        entry["nodeid"].text(),
        tuple(each.text() for each in entry["requirements"].elements()),
        outcome,
        reason.text() if reason else None,
        _device(device) if device else None,
        profile.text() if profile else None,
        run_as.text() if (run_as := entry.get("run_as")) else None,
        tuple(map(_timing, timings.elements())) if timings else (),
    )


def _timing(entry: Field) -> Timing:
    entry.refuse_misspellings(("reason", *_FIGURES))
    reason = entry.get("reason")
    return Timing(
        entry["place"].text(),
        entry["verdict"].choice(get_args(Verdict)),
        reason.text() if reason else None,
        entry["rounds"].integer(),
        **{name: figure.number() for name in _FIGURES if (figure := entry.get(name))},
    )


def _device(entry: Field) -> DeviceRef:
    unique_id, host = entry.get("uuid"), entry.get("host")
    return DeviceRef(
        entry["name"].text(),
        entry["index"].integer(),
        unique_id.text() if unique_id else None,
        host.text() if host else None,
    )
