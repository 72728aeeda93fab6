"""Every use of pytest's private API, so that a new release of pytest can break only this file."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy as shallow_copy
from pathlib import Path
from typing import Any, TextIO, cast

import pytest
from _pytest.fixtures import getfixturemarker
from _pytest.skipping import evaluate_skip_marks

LAST_FAILED_FILTER = "lfplugin-collwrapper"
STEPWISE = "stepwiseplugin"
CACHE_WRITERS = ("lfplugin", "nfplugin")
_OWN_TO_AN_ITEM = ("_request", "_store", "funcargs", "keywords", "stash")


def options_of(parser: pytest.Parser) -> Iterator[tuple[Sequence[str], str]]:
    """The names and the `dest` of each option that has been added."""
    for group in (parser._anonymous, *parser._groups):
        yield from ((option.names(), option.dest) for option in group.options)


def untyped_ini(config: pytest.Config, name: str) -> object:
    """As the file has it, for a value that `getini` refuses for its type."""
    stored = (vars(config).get("_inicfg") or vars(config).get("inicfg") or {})[name]
    return getattr(stored, "value", stored)


def base_temp(config: pytest.Config) -> Path | None:
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def move_base_temp(config: pytest.Config, folder: str) -> None:
    """Before its first use."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp = Path(folder)


def redirect_terminal(config: pytest.Config, file: TextIO) -> TextIO:
    """Returns where it wrote until now."""
    writer = config.get_terminal_writer()
    before, writer._file = writer._file, file
    return before


def replace_hook(implementation: Any, function: Callable[..., object]) -> None:
    """`function` gets the arguments of the one that it replaces, by position."""
    implementation.function = functools.wraps(implementation.function)(function)


def descriptor_captures(config: pytest.Config) -> dict[str, Any]:
    """By stream. Each has `tmpfile`, `targetfd` and `targetfd_save`."""
    if config.getoption("capture", None) != "fd":
        return {}
    manager: Any = config.pluginmanager.get_plugin("capturemanager")
    return {"stdout": manager._global_capturing.out, "stderr": manager._global_capturing.err}


def fixture_name(attribute: str, value: object) -> str | None:
    """`None` if `value` is not a fixture."""
    marker = getfixturemarker(value)
    if marker is None:
        return None
    return marker.name if isinstance(marker.name, str) else attribute


def fixture_definitions(item: Any) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]]:
    return item._fixtureinfo.name2fixturedefs if hasattr(item, "_fixtureinfo") else {}


def fixture_finalizers(fixture: pytest.FixtureDef[Any]) -> object:
    return getattr(fixture, "_finalizers", None)


def tear_down_fixture(fixture: pytest.FixtureDef[Any], request: Any) -> None:
    fixture.finish(request)


def hidden_fixture_names(item: pytest.Item) -> set[str]:
    """Before pytest 9, a test's fixture names lack those that an overridden fixture asks for."""
    if pytest.version_tuple >= (9,) or not isinstance(item, pytest.Function):
        return set()
    known = fixture_definitions(item)
    waiting = [name for name, definitions in known.items() if name in definitions[-1].argnames]
    needed: set[str] = set()
    while waiting:
        if (name := waiting.pop()) in needed:
            continue
        needed.add(name)
        for definition in reversed(item.session._fixturemanager.getfixturedefs(name, item) or ()):
            waiting += definition.argnames
            if name not in definition.argnames:
                break
    return needed.difference(item.fixturenames)


def tear_down_fixtures(session: pytest.Session, nextitem: pytest.Item | None = None) -> None:
    """Those that `nextitem` does not share."""
    session._setupstate.teardown_exact(nextitem)


def drop_instance(item: pytest.Item) -> None:
    """pytest keeps a method's `self` for the whole run, unless it is a unittest case."""
    if isinstance(item, pytest.Function) and vars(item).get("_instance") is not None:
        vars(item).pop("_instance")
        vars(item)["_obj"] = None


def copy_item(item: pytest.Function) -> pytest.Function:
    """With all that plugins have hung on it: marks, keywords, its stash and attributes."""
    assert item.parent
    # A method is looked up again, so that the copy has an instance of its own. One that a plugin
    # has wrapped is tied to the original's.
    afresh = item.cls and item.obj == getattr(item.instance, item.originalname, None)
    copy = type(item).from_parent(
        item.parent,
        name=item.name,
        originalname=item.originalname,
        callspec=getattr(item, "callspec", None),
        fixtureinfo=item._fixtureinfo,
        **({} if item.cls else {"callobj": item.obj}),
    )
    own = {*_OWN_TO_AN_ITEM, *(("_obj", "_instance", "_testcase") if afresh else ())}
    vars(copy).update(_unshared({it: value for it, value in vars(item).items() if it not in own}))
    copy.stash._storage.update(_unshared(item.stash._storage))
    cast(Any, copy.keywords)._markers.update(cast(Any, item.keywords)._markers)
    return copy


def _unshared(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """So that what one test adds to a list, say, does not show in the other's."""
    containers = (list, dict, set)
    return {
        key: shallow_copy(it) if isinstance(it, containers) else it for key, it in values.items()
    }


def rename_item(item: pytest.Item, nodeid: str) -> None:
    # From pytest 9.2 an id is structured.
    if structured := getattr(item, "id", None):
        item._id = structured.parse(nodeid)
    else:
        item._nodeid = nodeid  # type: ignore[attr-defined,unused-ignore]


def remember_location(item: pytest.Item, location: tuple[str, int | None, str]) -> None:
    vars(item).setdefault("location", location)


def skip_at_test(reason: str) -> BaseException:
    """A skip that is reported at the test's line, and not where it is raised."""
    return pytest.skip.Exception(reason, _use_item_location=True)


def skip_reason_from_marks(item: pytest.Item) -> str | None:
    skip = evaluate_skip_marks(item)
    return skip.reason if skip else None


def unittest_errors(item: pytest.Item | None) -> list[pytest.ExceptionInfo[BaseException]]:
    """A unittest case raises nothing. pytest keeps its outcomes in this list until it reports."""
    return getattr(item, "_excinfo", None) or []


def is_subtest(report: pytest.TestReport) -> bool:
    return hasattr(report, "context")


def report_from_data(config: pytest.Config, data: dict[str, Any]) -> pytest.TestReport:
    subtest = data.get("_subtest.context")
    report: pytest.TestReport = config.hook.pytest_report_from_serializable(
        config=config, data=data
    )
    if subtest:  # Its values are text already, which pytest has just quoted again.
        vars(report)["context"].kwargs.update(subtest["kwargs"])
    return report
