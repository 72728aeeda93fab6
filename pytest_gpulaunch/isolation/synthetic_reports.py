"""Reports that the parent makes for a test that it has not run."""

import contextlib

import pytest

from pytest_gpulaunch import compat

IF_MISSING = pytest.StashKey[str]()


def report_of(item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
    plugins = item.config.pluginmanager
    # Other plugins may expect the test's fixtures, which were never set up in this process.
    others = [
        plugin
        for name, plugin in plugins.list_name_plugin()
        if plugin and name != "runner" and not name.startswith("gpulaunch")
    ]
    make = plugins.subset_hook_caller("pytest_runtest_makereport", others)
    report: pytest.TestReport = make(item=item, call=call)
    return report


def skip_if_marked(item: pytest.Item) -> bool:
    """Report `item` as skipped, if a gate or a mark says so. For a test that no child has."""
    reason = _reason_to_skip(item)
    if reason is not None:
        report_skipped(item, reason)
    return reason is not None


def report_skipped(item: pytest.Item, reason: str) -> None:
    def skip() -> None:
        raise compat.skip_at_test(reason)

    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    setup = pytest.CallInfo.from_call(skip, "setup")
    for call in (setup, pytest.CallInfo.from_call(lambda: None, "teardown")):
        item.ihook.pytest_runtest_logreport(report=report_of(item, call))
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _reason_to_skip(item: pytest.Item) -> str | None:
    for mark in item.iter_markers("skipif"):
        # Any other condition is code, which may ask about a GPU that is dead in this process.
        conditions = (*mark.args, mark.kwargs.get("condition"))
        if not all(isinstance(each, bool | None) for each in conditions):
            return None
    with contextlib.suppress(TypeError, pytest.fail.Exception):  # A malformed mark.
        return compat.skip_reason_from_marks(item)
    return None
