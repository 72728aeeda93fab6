"""Telling a test's own errors from those that come of having no GPU."""

import ast
import linecache
import traceback
from collections.abc import Iterator
from types import FrameType

from launchlib import DriverUnavailableError
from launchlib.harness.dry_runs import CANNOT_COMPILE_HERE
from launchlib.harness.fake_gpu import is_launch_error
from launchlib.harness.libraries import library_lacking_gpu

_WAYS_OUT = ("skip", "skipTest", "SkipTest", "xfail")


def origins(error: BaseException) -> list[BaseException]:
    """`error` and those that it passes on: as its cause, in a group, or by a handler giving up."""
    found = [error]
    for each in found:
        grouped = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        earlier = (each.__cause__ or _given_up_on(each), *grouped)
        found += [one for one in earlier if one and not any(one is old for old in found)]
    return found


def _given_up_on(error: BaseException) -> BaseException | None:
    """Any other error in a handler is that of a fallback."""
    handled = error.__context__
    for frame, line in traceback.walk_tb(error.__traceback__):
        if handled and handled.__traceback__ and frame is handled.__traceback__.tb_frame:
            return handled if any(map(_gives_up, _nodes_at(frame, line))) else None
    return None


def has_launch_error(error: BaseException) -> bool:
    return any(map(is_launch_error, origins(error)))


def why_uncheckable(error: BaseException) -> str | None:
    """The reason to skip a test that raised `error`, or `None` if the test is at fault."""
    for cause in origins(error):
        if isinstance(cause, CANNOT_COMPILE_HERE):
            return str(cause)
        if isinstance(cause, DriverUnavailableError):
            return "needs a real GPU: it opens a launchlib.Context of its own"
        if library := library_lacking_gpu(cause):
            return f"needs {library}'s GPU, which a dry run does not have"
    return None


def one_line(error: BaseException) -> str:
    words = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {words[:160]}".removesuffix(": ")


def is_escaping(error: BaseException) -> bool:
    """Whether `error`, now being handled, is only passing through a `finally` or an `__exit__`.

    A read there, as in a timer, would otherwise hide the error that came before it.
    """
    if error.__traceback__ is None or isinstance(error, GeneratorExit):
        return False
    frame = error.__traceback__.tb_frame
    return all(
        _gives_up(node.body[-1]) and not any(map(_is_way_out, ast.walk(node)))
        for node in _nodes_at(frame, frame.f_lineno)
        if isinstance(node, ast.ExceptHandler)
    )


def fails_with_no_gpu_too(error: BaseException) -> bool:
    """Whether this error of a module's came of imports that no branch or guard led to."""
    steps = [*traceback.walk_tb(error.__traceback__)]
    if not (isinstance(error, ImportError) and steps and steps[-1][0].f_code.co_name == "<module>"):
        return isinstance(error, SyntaxError)
    return all(
        _runs_straight_through(node)
        for frame, line in steps
        if frame.f_code.co_name == "<module>"
        for node in _source(frame).body
        if node.lineno <= line
    )


def _runs_straight_through(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(
        node,
        ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign | ast.FunctionDef | ast.ClassDef,
    )


def _gives_up(node: ast.AST) -> bool:
    match node:
        case ast.Raise() | ast.Assert(ast.Constant(False)):
            return True
    return isinstance(node, ast.Expr) and _called(node.value) == "fail"


def _is_way_out(node: ast.AST) -> bool:
    return isinstance(node, ast.Return | ast.Break | ast.Continue) or _called(node) in _WAYS_OUT


def _called(node: ast.AST) -> str | None:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None


def _nodes_at(frame: FrameType, line: int) -> Iterator[ast.AST]:
    for node in ast.walk(_source(frame)):
        if getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0):
            yield node


def _source(frame: FrameType) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return ast.Module([], [])
