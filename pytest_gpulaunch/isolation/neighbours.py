"""Other plugins and conftests: finding their hooks, and all that we know of some by name."""

import contextlib
import inspect
from collections.abc import Callable, Generator
from typing import Any

import pytest
from pluggy import HookImpl

from pytest_gpulaunch import compat, options

_FED_BY_REPORTS: dict[str, dict[str, object]] = {
    "_hypothesis_pytestplugin": {},
    "pytest_cov": {"cov_report": {"": None}, "cov_fail_under": 0},
    "pytest_html": {"htmlpath": None},
    "pytest_jsonreport": {"json_report_file": "none"},
    "pytest_reportlog": {"report_log": None},
    "pytest_rerunfailures": {"fail_on_flaky": False},
    "pytest_split": {"store_durations": False},
    "xdist": {"dist": "no", "distload": False, "looponfail": False, "numprocesses": None, "tx": []},
}
"""The packages whose work the parent does for all processes, and how a child is kept from it."""

CHILD_OPTIONS: dict[str, object] = {
    **{name: value for options in _FED_BY_REPORTS.values() for name, value in options.items()},
    "clean_alluredir": False,
}
PARTIAL_RUN_OPTIONS: dict[str, object] = {
    # syrupy still writes what its tests changed, and takes no snapshot for unused.
    "disable_unused_snapshots": True,
    "update_snapshots": False,
    "warn_unused_snapshots": True,
}
"""Set as a session ends in a process that ran only some of the tests."""

_NOT_NEIGHBOURS = {"_pytest", "pytest_gpulaunch", *_FED_BY_REPORTS}


def flag_needing_one_process(config: pytest.Config) -> str | None:
    """One that would destroy data, or could not work, with the tests in several."""
    actions = str(config.getoption("inline_snapshot", None)).split(",")
    return next((f"--inline-snapshot={it}" for it in ("trim", "review") if it in actions), None)


def writes_reports(config: pytest.Config) -> bool:
    """Whether the run writes any that a child is kept from writing."""
    names = ("xmlpath", options.REPORT.dest, "cov_source", "htmlpath", "json_report", "report_log")
    return any(config.getoption(name, None) for name in names)


def package_of(function: object) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]


def implementations(config: pytest.Config, hook: str) -> list[HookImpl]:
    """Those of plugins that may know more of a test than its reports tell."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    return [
        each
        for each in getattr(config.hook, hook).get_hookimpls()
        if package_of(each.function) not in _NOT_NEIGHBOURS and each.plugin is not terminal
    ]


def name_of(implementation: HookImpl) -> str:
    """The same in every process, as a plugin's name need not be."""
    function = inspect.unwrap(implementation.function)
    where = function.__code__.co_filename if hasattr(function, "__code__") else package_of(function)
    return f"{where}:{getattr(function, '__qualname__', '')}"


def surround(
    implementation: HookImpl, context: Callable[[], contextlib.AbstractContextManager[object]]
) -> None:
    """Run its code in `context`. For a wrapper, that leaves out the hooks that it wraps."""
    function: Any = implementation.function

    def plain(*args: object) -> object:
        with context():
            return function(*args)

    def wrapper(*args: object) -> Generator[None, object, object]:
        steps = function(*args)
        with context():
            next(steps)
        try:
            resume, given = steps.send, (yield)
        except BaseException as error:
            resume, given = steps.throw, error
        with context():
            try:
                resume(given)
            except StopIteration as end:
                return end.value
        if isinstance(given, BaseException):  # `context` has swallowed it, and it is not theirs.
            raise given
        return given

    compat.replace_hook(implementation, wrapper if _wraps(implementation) else plain)


def skip_protocol_wrappers(
    config: pytest.Config, skipping: Callable[[pytest.Item | None], bool]
) -> None:
    """For tests that run in a child, which they would time, trace or record a second time."""

    def nothing() -> Generator[None, object, object]:
        return (yield)

    def unless_skipping(hook: HookImpl) -> Callable[..., object]:
        function, at = hook.function, {name: n for n, name in enumerate(hook.argnames)}.get("item")
        return lambda *args: (
            nothing() if skipping(None if at is None else args[at]) else function(*args)
        )

    for each in filter(_wraps, implementations(config, "pytest_runtest_protocol")):
        compat.replace_hook(each, unless_skipping(each))


def _wraps(implementation: HookImpl) -> bool:
    return bool(implementation.wrapper or implementation.hookwrapper)
