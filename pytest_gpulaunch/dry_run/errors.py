"""Telling a test's own errors from those that come of having no GPU."""

import ast
import linecache

from launchlib import DriverUnavailableError
from launchlib.harness.dry_runs import CANNOT_COMPILE_HERE
from launchlib.harness.libraries import causes, library_lacking_gpu


def why_uncheckable(error: BaseException) -> str | None:
    """The reason to skip a test that raised `error`, or `None` if the test is at fault."""
    for cause in causes(error):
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
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return True
    return not any(
        isinstance(node, ast.ExceptHandler)
        and node.lineno <= frame.f_lineno <= (node.end_lineno or node.lineno)
        and not isinstance(node.body[-1], ast.Raise)
        for node in ast.walk(tree)
    )
