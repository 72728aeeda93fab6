"""The devices of this run, probed or from profiles, and the one that its tests use."""

import argparse
import contextlib
import functools
import importlib
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

import launchlib
from launchlib import ComputeCapability, CudaVersion, DeviceInfo, FormatError, System, profile
from launchlib.harness.profiles import (
    BUILT_IN_NAMES,
    Field,
    as_card,
    built_in_name,
    system_from_data,
    system_to_data,
    why_cannot_stand_in,
)
from pytest_gpulaunch import options


@dataclass(frozen=True, eq=False)
class Machine:
    system: System | None
    """`None` when GPU testing is off, so that nothing was probed."""
    device: DeviceInfo | None
    why_no_device: str = ""
    """The reason with which GPU tests skip when there is no `device`."""
    profile: str | None = None
    """Its name in a dry run, a matrix or a run as other cards."""
    host: str | None = None
    workers: tuple[str, ...] = ()
    """The xdist workers that have this device."""
    run_as: str | None = None
    """The name of the card that a real machine is shown as."""
    real_gpu: DeviceInfo | None = None
    """The real GPU behind `device`, in that case."""

    @property
    def is_dry(self) -> bool:
        return bool(self.profile and not self.run_as)

    @property
    def problem(self) -> str:
        return f"{self.host}: {self.why_no_device}" if self.host else self.why_no_device

    @classmethod
    def of(cls, system: System) -> "Machine":
        if system.problem is None:
            return cls(system, system.devices[0])
        return cls(system, None, f"no usable GPU: {system.problem}")


_ALL = pytest.StashKey[Sequence[Machine]]()
_CURRENT = pytest.StashKey[Machine]()
_CARDS = pytest.StashKey[Sequence[Machine]]()
_CURRENT_CARD = pytest.StashKey[Machine]()


_VERSIONS = ("driver_version", "runtime_version", "nvrtc_version", "nvjitlink_version")
# For these, a profile's text would pass for the value. Its reader checks the other fields.
_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    "compute_capability": (ComputeCapability, "a launchlib.ComputeCapability"),
    "total_memory": (int | float, "a number of bytes"),
    "index": (int, "an int"),
    **dict.fromkeys(_VERSIONS, (CudaVersion | None, "a launchlib.CudaVersion or None")),
}


def probe_system(config: pytest.Config) -> System:
    system = config.hook.pytest_gpulaunch_probe(config=config)
    if not isinstance(system, System):
        raise pytest.UsageError(
            f"pytest_gpulaunch_probe returned {system!r}. Return a launchlib.System, "
            'such as launchlib.profile("h100"), or None.'
        )
    for position, device in enumerate(system.devices):
        _check_types(device, f"pytest_gpulaunch_probe: devices[{position}]")
    # Gates can judge a driver that is too old for a profile.
    any_driver = [replace(device, driver_version=None) for device in system.devices]
    check_as_profile(replace(system, devices=tuple(any_driver)))
    return system


def _check_types(device: object, where: str) -> None:
    if not isinstance(device, DeviceInfo):
        raise pytest.UsageError(
            f"{where} is a {type(device).__name__}; it must be a launchlib.DeviceInfo, "
            'such as launchlib.profile("h100").devices[0].'
        )
    for name, (kind, words) in _FIELD_TYPES.items():
        if not isinstance(value := getattr(device, name), kind):
            raise pytest.UsageError(f"{where}.{name} is {value!r}; it must be {words}.")
    for key in device.attributes:
        if not isinstance(key, str):
            raise pytest.UsageError(
                f'{where}.attributes has the key {key!r}; it must be a name such as "WARP_SIZE".'
            )


def check_as_profile(system: System) -> None:
    """The probe hook's answer goes into reports and to workers in that format."""
    try:
        system_from_data(Field(system_to_data(system), "pytest_gpulaunch_probe"))
    except FormatError as error:
        raise pytest.UsageError(str(error)) from None


def use_machines(
    config: pytest.Config, machines: Sequence[Machine], current: Machine | None = None
) -> None:
    config.stash[_ALL] = machines
    config.stash[_CURRENT] = current or machines[0]


def use_this_machine(config: pytest.Config) -> None:
    use_machines(config, [Machine.of(probe_system(config))])


def machine_of(config: pytest.Config) -> Machine:
    """The one that this process uses."""
    if _CURRENT in config.stash:
        return config.stash[_CURRENT]
    return Machine(None, None, f"needs {options.spelling(config, options.GPU)}")


def machines_of(config: pytest.Config) -> Sequence[Machine]:
    """All that the run covers."""
    return config.stash.get(_ALL, None) or [machine_of(config)]


def use_cards(config: pytest.Config, cards: Sequence[Machine], current: Machine) -> None:
    """Have the real machines stand in for these profiled ones, and this process for `current`."""
    config.stash[_CARDS], config.stash[_CURRENT_CARD] = cards, current


def tested_machine(config: pytest.Config) -> Machine:
    """`machine_of`, as the gates and the fixtures see it."""
    card = config.stash.get(_CURRENT_CARD, None)
    return _standing_in(machine_of(config), card) if card else machine_of(config)


def tested_machines(config: pytest.Config) -> Sequence[Machine]:
    """`machines_of`, each as each card that it stands in for."""
    machines, cards = machines_of(config), config.stash.get(_CARDS, ())
    return [_standing_in(machine, card) for machine in machines for card in cards] or machines


@functools.cache
def _standing_in(machine: Machine, profiled: Machine) -> Machine:
    card, gpu = profiled.device, machine.device
    assert card
    named = replace(machine, profile=profiled.profile, run_as=card.name)
    if gpu is None or machine.system is None:
        return named
    if why := why_cannot_stand_in(gpu, card):
        return replace(named, device=None, why_no_device=f"{gpu.name} cannot stand in: {why}")
    system = replace(
        machine.system, devices=tuple(as_card(g, card) for g in machine.system.devices)
    )
    return replace(named, system=system, device=as_card(gpu, card), real_gpu=gpu)


def probe_while_importing(modules: Iterable[str]) -> System:
    """Put the wait for the probe's child process to use."""

    def import_ahead() -> None:
        for name in modules:
            # Whoever really needs the module will meet the error again, and explain it.
            with contextlib.suppress(Exception):
                importlib.import_module(name)

    probe, importer = launchlib.probe, threading.Thread(target=import_ahead)
    importer.start()
    try:
        return probe()
    finally:
        importer.join()


def profiled_machines(
    config: pytest.Config, flag: options.Flag, values: Iterable[str]
) -> list[Machine]:
    """One for each distinct profile in `values`, under a short name that no other has."""
    spelling = options.spelling(config, flag)
    systems: dict[str, System] = {}
    for value in values:
        names = list(_split(value))
        if not names:
            raise pytest.UsageError(
                f"{spelling}: no profile is named. Write, for example, {spelling}=t4,h100. "
                "`gpulaunch profiles` lists the built-in ones."
            )
        for name in names:
            try:
                systems[name] = system = profile(name)
            except FormatError as error:
                raise pytest.UsageError(f"{spelling}: {error}") from None
            if not system.devices:
                raise pytest.UsageError(
                    f"{spelling}: {name} has no device, as it was written where there was no "
                    f"usable GPU ({system.problem}). Write it on a machine that has one."
                )
    stems = Counter(Path(name).stem for name in systems)
    short = {name: Path(name).stem if stems[Path(name).stem] == 1 else name for name in systems}
    return [Machine(each, each.devices[0], profile=short[name]) for name, each in systems.items()]


def profiles_before_conftests(
    config: pytest.Config, flag: options.Flag, args: list[str]
) -> list[Machine]:
    """They too choose a device as they are imported. Our short flags are not yet parsed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument(flag.short, flag.long, dest="names", action="append", default=[])
    try:
        return profiled_machines(config, flag, parser.parse_known_args([*map(str, args)])[0].names)
    except (argparse.ArgumentError, pytest.UsageError):  # The session's start reports it.
        return []


def _split(value: str) -> Iterator[str]:
    value = options.expand_path(value)
    is_one_file = os.path.isfile(value)  # noqa: PTH113 (Path.is_file raises on a long name)
    for name in [value] if is_one_file else filter(None, map(str.strip, value.split(","))):
        if name.lower() == "all":
            yield from BUILT_IN_NAMES
        else:
            yield built_in_name(name) or name
