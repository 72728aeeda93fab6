"""Command-line flags and ini settings.

Each flag is always there as `--gpulaunch-...`. Its short spelling, `--gpu-...`, is added after the
project's conftests have added theirs, because two options with one name crash pytest.
"""

import itertools
import os
import re
import shlex
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_gpulaunch import compat


class Flag(NamedTuple):
    suffix: str
    help: str
    action: str = "store_true"
    metavar: str | None = None

    @property
    def short(self) -> str:
        return f"--gpu{self.suffix}"

    @property
    def long(self) -> str:
        return f"--gpulaunch{self.suffix}"

    @property
    def dest(self) -> str:
        return self.long.removeprefix("--").replace("-", "_")

    @property
    def ini(self) -> str:
        return self.short.removeprefix("--").replace("-", "_")


GPU = Flag("", "Run the GPU tests that this machine's GPU can, and skip the rest with the reason")
STRICT = Flag("-strict", "Run GPU tests, and fail if no GPU is usable or no GPU test ran")
REQUIRE = Flag(
    "-require",
    "Run GPU tests, but stop at the start if the GPU lacks FEATURE (may be repeated)",
    action="append",
    metavar="FEATURE",
)
REPORT = Flag(
    "-report",
    "Run GPU tests, and write the system and each test's requirements and outcome as JSON",
    action="store",
    metavar="FILE",
)
DRY_RUN = Flag(
    "-dry-run",
    "With no GPU: gate, compile and check every launch for these devices, such as t4,h100",
    action="append",
    metavar="PROFILE",
)
AS = Flag(
    "-as",
    "Run GPU tests on this GPU as each of these smaller devices, such as t4,a100,l4",
    action="append",
    metavar="PROFILE",
)
MATRIX = Flag(
    "-matrix",
    "Run nothing; show which GPU tests each of these devices would run (or: all)",
    action="append",
    metavar="PROFILES",
)
ISOLATE = Flag(
    "-isolate",
    "When tests move to a child process: on-fault (the default), always or off",
    action="store",
    metavar="MODE",
)
TIMEOUT = Flag(
    "-timeout",
    "Fail a GPU test that takes longer, even inside a kernel, and go on",
    action="store",
    metavar="SECONDS",
)
LEAKS = Flag("-leaks", "Fail a test that leaves GPU memory or handles alive")
GUARD = Flag("-guard", "Fail a test whose kernels reach outside a torch, CuPy or launchlib array")
SANITIZE = Flag(
    "-sanitize",
    "Run GPU tests under compute-sanitizer: memcheck, racecheck, initcheck or synccheck",
    action="store",
    metavar="TOOL",
)
SANITIZE_OPTION = Flag(
    "-sanitize-option",
    "One more argument for compute-sanitizer, such as --padding=64 (may be repeated)",
    action="append",
    metavar="ARG",
)
WORKERS = Flag(
    "-workers",
    "With `-n auto`, start this many pytest-xdist workers for each GPU (default: 1)",
    action="store",
    metavar="N",
)
EACH_KIND = Flag(
    "-each-kind", "With pytest-xdist, run each GPU test once on every distinct kind of device"
)
_WITH_INI_OPTION = (ISOLATE, TIMEOUT, LEAKS, GUARD, SANITIZE, WORKERS, EACH_KIND)
FLAGS = (GPU, STRICT, REQUIRE, REPORT, DRY_RUN, AS, MATRIX, *_WITH_INI_OPTION, SANITIZE_OPTION)

PATHS = "gpu_paths"
LEAKS_IGNORE = "gpu_leaks_ignore"
SANITIZE_OPTIONS = "gpu_sanitize_options"

# shlex's own comments also begin in the middle of a word, which a shell's do not.
_QUOTED_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?<!\S)#.*""")
_PARSER = pytest.StashKey[pytest.Parser]()


def add_long_spellings(parser: pytest.Parser) -> None:
    for flag in FLAGS:
        _add(parser, flag, flag.long, flag.help)
    for flag in _WITH_INI_OPTION:
        value = flag.metavar or "true or false"
        parser.addini(flag.ini, f"As {flag.long} ({value}), in runs that use the GPU")
    parser.addini(
        "gpu_markers", "The project's own markers that make a test a GPU test", type="linelist"
    )
    parser.addini(PATHS, "Every test under these paths is a GPU test (written as testpaths is)")
    parser.addini(LEAKS_IGNORE, "Patterns of holders, such as mylib.cache.*, that are no leak")
    parser.addini(SANITIZE_OPTIONS, "More arguments for compute-sanitizer, as typed in a shell")


def ini_text(config: pytest.Config, name: str) -> str:
    """A setting as text with no comments, whatever the file's format. A list has a line an item."""
    value = _ini_value(config, name)
    text = "\n".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"#.*", "", text).strip()


def ini_words(config: pytest.Config, name: str) -> list[str]:
    """A setting split as a shell would split it. Each item of a list is one word."""
    value = _ini_value(config, name)
    if isinstance(value, list):
        return list(map(str, value))
    try:
        return shlex.split(_QUOTED_OR_COMMENT.sub(r"\1", str(value)))
    except ValueError as error:
        raise pytest.UsageError(f"{name}: cannot split {value!r} into words: {error}.") from None


def _ini_value(config: pytest.Config, name: str) -> object:
    try:
        # pytest 9.1 warns of a list in place of text, and pytest 10 raises.
        with warnings.catch_warnings(action="ignore", category=pytest.PytestDeprecationWarning):
            return config.getini(name)
    except (TypeError, pytest.UsageError):
        # In pytest 9's own TOML table `getini` takes one type, so never both `300` and `"5 min"`.
        return compat.untyped_ini(config, name)


def attach_values_with_dashes(args: list[str]) -> None:
    """argparse would take the value in `--gpu-sanitize-option --padding=64` for another flag."""
    for at in reversed(range(len(args) - 1)):
        if args[at] == SANITIZE_OPTION.short and re.match(r"--(?!gpu)\w", str(args[at + 1])):
            args[at : at + 2] = [f"{args[at]}={args[at + 1]}"]


def add_short_spellings(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Add those that are free and were typed. A conftest found later may still want the rest."""
    config.stash[_PARSER] = parser
    wants_help = getattr(config.known_args_namespace, "help", False)
    if not (wants_help or any(str(arg).startswith(("--gpu", "@")) for arg in args)):
        return
    known, unknown = parser.parse_known_and_unknown_args(args)
    # argparse takes an unknown `--flag=two words` for a path.
    typed = {arg.partition("=")[0] for arg in (*unknown, *known.file_or_dir)}
    for flag in FLAGS:
        if (wants_help or flag.short in typed) and not _project_owns(parser, flag):
            _add(parser, flag, flag.short, f"Same as {flag.long}")


def drop_values_taken_for_paths(config: pytest.Config, args: list[str]) -> None:
    """Keep `--gpu-report out.json` from hiding `testpaths` and the conftests under them.

    The short spellings are still unknown, so pytest has taken their values for paths to tests.
    """
    paths = config.known_args_namespace.file_or_dir
    take_a_value = {flag.short for flag in FLAGS if flag.metavar}
    paths[:] = [path for path in paths if path.partition("=")[0] not in take_a_value]
    for arg, value in itertools.pairwise(args):
        # After a project's own flag of that name, it may really be a path to tests.
        if arg in take_a_value and value in paths and not could_hold_tests(config, value):
            paths.remove(value)


def expand_path(typed: str) -> str:
    """A shell expands `~` and `$NAME` neither after `=` nor in addopts."""
    return os.path.expanduser(os.path.expandvars(typed.strip()))  # noqa: PTH111


def could_hold_tests(config: pytest.Config, argument: str) -> bool:
    path = Path(argument.partition("::")[0])
    try:
        return path.suffix == ".py" or (config.invocation_params.dir / path).is_dir()
    except OSError:  # Too long to be a path, or not ours to look at.
        return False


def spelling(config: pytest.Config, flag: Flag) -> str:
    """The name by which `flag` reaches this plugin in this project."""
    # There is no parser if a conftest loaded the plugin, which is too late for short spellings.
    parser = config.stash.get(_PARSER, None)
    return flag.long if parser is None or _project_owns(parser, flag) else flag.short


def _add(parser: pytest.Parser, flag: Flag, name: str, help_text: str) -> None:
    value: dict[str, Any] = {"metavar": flag.metavar} if flag.metavar else {}
    group = parser.getgroup("gpulaunch", "GPU tests")
    group.addoption(name, dest=flag.dest, action=flag.action, help=help_text, **value)


def _project_owns(parser: pytest.Parser, flag: Flag) -> bool:
    return any(
        flag.short in names and dest != flag.dest for names, dest in compat.options_of(parser)
    )
