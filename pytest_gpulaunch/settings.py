"""What a run asked for, from its flags and their ini options."""

import math
import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pytest

from pytest_gpulaunch import options
from pytest_gpulaunch.options import Flag

_Value = TypeVar("_Value")

ISOLATION_MODES = ("on-fault", "always", "off")
SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")

_NEED_A_DEVICE = (
    options.GPU,
    options.AS,
    options.ISOLATE,
    options.TIMEOUT,
    options.LEAKS,
    options.GUARD,
    options.SANITIZE,
    options.SANITIZE_OPTION,
    options.WORKERS,
    options.EACH_KIND,
)
_GUARD_BLINDS = "the guard's canaries and poison hide bad reads from the sanitizer"
_CANNOT_COMBINE = (
    (options.GUARD, (options.SANITIZE,), _GUARD_BLINDS),
    (options.AS, (options.EACH_KIND,), "one repeats tests for profiles, the other for real GPUs"),
    (options.DRY_RUN, _NEED_A_DEVICE, "a dry run uses no GPU"),
    (
        options.MATRIX,
        (*_NEED_A_DEVICE, options.DRY_RUN, options.REQUIRE, options.REPORT),
        "a matrix runs no test",
    ),
)
_YES = ("true", "yes", "on", "1", "t", "y")
_NO = ("false", "no", "off", "0", "f", "n")
_MOST_WORKERS_PER_GPU = 256
_SECONDS = re.compile(r"(\d*\.?\d+|\d+\.)\s*(ms|s|secs?|seconds?|m|mins?|minutes?)?")


@dataclass(frozen=True)
class Settings:
    use_gpu: bool = False
    """Whether tests run on a real device. Never so in a dry run or a matrix."""
    strict: bool = False
    required_features: tuple[str, ...] = ()
    report: str | None = None
    dry_run: tuple[str, ...] = ()
    """Each value as typed, which may list several profiles. So are `matrix` and `run_as`."""
    matrix: tuple[str, ...] = ()
    run_as: tuple[str, ...] = ()
    """The cards for which the real GPU stands in."""
    isolate: str = "on-fault"
    timeout: float | None = None
    leaks: bool = False
    leaks_ignore: tuple[str, ...] = ()
    """Patterns of holders whose memory is no leak."""
    guard: bool = False
    sanitize: str | None = None
    sanitize_options: tuple[str, ...] = ()
    """More arguments for compute-sanitizer, one an item. Empty when no sanitizer runs."""
    workers_per_gpu: int = 1
    each_kind: bool = False

    @classmethod
    def of(cls, config: pytest.Config) -> "Settings":
        values = {flag: config.getoption(flag.dest) for flag in options.FLAGS}
        given = {flag: value for flag, value in values.items() if value not in (None, False)}
        if not given:
            return cls()
        if _gpu_is_only_a_default(config):
            given.pop(options.GPU, None)
        _refuse_pairs(config, given)
        common: dict[str, Any] = {
            "strict": options.STRICT in given,
            "required_features": tuple(given.get(options.REQUIRE, ())),
            "report": given.get(options.REPORT),
            "dry_run": tuple(given.get(options.DRY_RUN, ())),
            "matrix": tuple(given.get(options.MATRIX, ())),
        }
        if options.DRY_RUN in given or options.MATRIX in given:
            return cls(**common)
        isolation = _isolation(config, given)
        guard = options.SANITIZE not in given and _is_on(config, given, options.GUARD)
        if guard and isolation["sanitize"]:
            raise pytest.UsageError(
                f"gpu_guard cannot combine with gpu_sanitize: {_GUARD_BLINDS}. Drop one."
            )
        return cls(
            use_gpu=True,
            run_as=tuple(given.get(options.AS, ())),
            leaks=_is_on(config, given, options.LEAKS),
            leaks_ignore=tuple(
                options.ini_text(config, options.LEAKS_IGNORE).replace(",", " ").split()
            ),
            guard=guard,
            sanitize_options=_sanitize_options(config, given, isolation["sanitize"]),
            workers_per_gpu=_read(config, given, options.WORKERS, _worker_count) or 1,
            each_kind=options.AS not in given and _is_on(config, given, options.EACH_KIND),
            **common,
            **isolation,
        )


def parse_seconds(value: object) -> float:
    """From a number, or text such as `"30"`, `"1.5 s"` or `"2min"`. Zero means no limit."""
    if isinstance(value, str) and (match := _SECONDS.fullmatch(value.strip().lower())):
        unit = match[2] or "s"
        return float(match[1]) * (0.001 if unit == "ms" else 60 if unit[0] == "m" else 1)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and 0 <= float(value) < math.inf:  # type: ignore[arg-type]
        return float(value)  # type: ignore[arg-type]
    raise ValueError(f"{value!r} is not a time limit. Give seconds, such as 30, or 0 for none.")


def _worker_count(typed: str) -> int:
    if not (re.fullmatch(r"\d{1,9}", typed.strip()) and 1 <= int(typed) <= _MOST_WORKERS_PER_GPU):
        raise ValueError(
            f"{typed!r} is not a number of workers for each GPU. Give 1 to {_MOST_WORKERS_PER_GPU}."
        )
    return int(typed)


def _one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(typed: str) -> str:
        folded = typed.strip().lower().replace("_", "-")
        if folded not in choices:
            raise ValueError(f"{typed!r} is not one of {', '.join(choices)}.")
        return folded

    return parse


def _read(
    config: pytest.Config, given: dict[Flag, Any], flag: Flag, parse: Callable[[str], _Value]
) -> _Value | None:
    """The flag's value, or else its ini option's."""
    try:
        if flag in given:
            return parse(given[flag])
        text = options.ini_text(config, flag.ini)
        return parse(text) if text else None
    except ValueError as error:
        source = options.spelling(config, flag) if flag in given else flag.ini
        raise pytest.UsageError(f"{source}: {error}") from None


def _is_on(config: pytest.Config, given: dict[Flag, Any], flag: Flag) -> bool:
    return flag in given or _read(config, given, flag, _one_of(_YES + _NO)) in _YES


def _gpu_is_only_a_default(config: pytest.Config) -> bool:
    """`--gpu` in addopts gives way to a dry run or a matrix on the command line."""
    words = {str(arg).partition("=")[0] for arg in config.invocation_params.args}

    def typed(flag: Flag) -> bool:
        return flag.long in words or options.spelling(config, flag) in words

    return (typed(options.DRY_RUN) or typed(options.MATRIX)) and not typed(options.GPU)


def _refuse_pairs(config: pytest.Config, given: dict[Flag, Any]) -> None:
    for flag, others, why in _CANNOT_COMBINE:
        for other in others:
            if flag in given and other in given:
                first, second = (options.spelling(config, each) for each in (flag, other))
                raise pytest.UsageError(f"{first} cannot combine with {second}: {why}. Drop one.")


def _sanitize_options(
    config: pytest.Config, given: dict[Flag, Any], tool: str | None
) -> tuple[str, ...]:
    typed = given.get(options.SANITIZE_OPTION)
    if tool:
        return tuple(typed or options.ini_words(config, options.SANITIZE_OPTIONS))
    if typed:
        raise pytest.UsageError(
            f"{options.spelling(config, options.SANITIZE_OPTION)}={typed[0]} is an argument for "
            f"compute-sanitizer, which this run does not use. "
            f"Add {options.spelling(config, options.SANITIZE)}=memcheck, or drop it."
        )
    return ()


def _isolation(config: pytest.Config, given: dict[Flag, Any]) -> dict[str, Any]:
    """A time limit and a sanitizer need the child process. A flag outranks an ini setting."""
    mode = _read(config, given, options.ISOLATE, _one_of(ISOLATION_MODES))
    need_child = {
        options.TIMEOUT: _read(config, given, options.TIMEOUT, parse_seconds) or None,
        options.SANITIZE: _read(config, given, options.SANITIZE, _one_of(SANITIZER_TOOLS)),
    }
    if options.GUARD in given:
        need_child[options.SANITIZE] = None
    for flag, value in need_child.items():
        if value is None:
            continue
        if options.ISOLATE not in given or mode == "always":
            mode = "always"
        elif flag in given:
            raise pytest.UsageError(
                f"{options.spelling(config, options.ISOLATE)}={mode} cannot combine with "
                f"{options.spelling(config, flag)}, which runs tests in a child process. Drop one."
            )
        else:
            need_child[flag] = None
    return {
        "isolate": mode or "on-fault",
        "timeout": need_child[options.TIMEOUT],
        "sanitize": need_child[options.SANITIZE],
    }
