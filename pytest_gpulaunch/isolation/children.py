"""What a child starts with: this run's arguments, less those that only one process may act on."""

import itertools
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import pytest

from pytest_gpulaunch import compat, options, roles
from pytest_gpulaunch.checks import sanitizer_log
from pytest_gpulaunch.devices import machine_of
from pytest_gpulaunch.isolation import coverage_data, messages, neighbours, parameters, postmortem
from pytest_gpulaunch.isolation.exit_status import ExitStatusReader
from pytest_gpulaunch.isolation.process import (
    ChildProcess,
    DiedError,
    Launcher,
    Snapshot,
    afresh,
    python_command,
    removed_afterwards,
)
from pytest_gpulaunch.isolation.session_end import ParentSessionEnd
from pytest_gpulaunch.settings import Settings

_CHILD_OPTIONS: dict[str, object] = {
    options.GPU.dest: True,
    options.REPORT.dest: None,
    options.REQUIRE.dest: None,
    options.STRICT.dest: None,
    "cacheclear": False,
    "debug": None,
    "log_file_mode": "a",
    "max_warnings": None,
    "pastebin": None,
    "stepwise": False,
    "stepwise_reset": False,
    "stepwise_skip": False,
    "xmlpath": None,
    **neighbours.CHILD_OPTIONS,
}
# Plugins replace these with a random value, on which the tests that are collected may depend.
_SEEDS = ("randomly_seed", "random_order_seed")
_LEAST_START_SECONDS = 120


class CannotStartError(Exception):
    pass


class Children:
    """Made before collection, so that a child starts from the state that this process did."""

    def __init__(self, config: pytest.Config, tool: str | None, settings: Settings) -> None:
        self._config = config
        self._tool, self._settings = tool, settings
        self._environment = dict(os.environ)
        self._import_path = [entry for entry in sys.path if isinstance(entry, str)]
        self._numbers = itertools.count(1)
        self._faulted_fixtures: dict[str, str] = {}
        self._exit_status = ExitStatusReader()
        config.pluginmanager.register(self._exit_status, "gpulaunch-exit-status")
        self._session_end = ParentSessionEnd(config)
        config.pluginmanager.register(self._session_end, "gpulaunch-session-end")
        self.collection_seconds = 0.0
        self.fingerprints: messages.PackedFingerprints = {}
        self._wants_snapshot = not tool  # The sanitizer's log is for one process.
        self._snapshot: Snapshot | None = None

    def start(self, environment: Mapping[str, str], after_trouble: bool) -> ChildProcess:
        """A child that has collected the tests and is ready to run them."""
        self._session_end.note_child()
        if self._snapshot and not environment:
            try:
                return self._fork(self._snapshot)
            except (CannotStartError, OSError):  # A fresh one may still do, or will say why not.
                self.drop_snapshot()
        config, folder = self._config, Path(tempfile.mkdtemp(prefix="gpulaunch-"))
        child_input = self._child_input(folder, bool(environment), after_trouble)
        named = [each for each in config.invocation_params.plugins or () if isinstance(each, str)]
        args = [*(f"-p{name}" for name in named), *config.invocation_params.args]
        command = python_command(self._import_path, args)
        if self._tool and child_input.sanitizer_log:
            from pytest_gpulaunch.checks import sanitizer

            command[:0] = sanitizer.command(self._tool, self._settings, child_input.sanitizer_log)
        variables = coverage_data.child_environment(config, folder)
        variables = {**self._environment, **variables, **environment}
        snapshot = None
        # A run with no trouble needs no second child, and does not pay for getting one quickly.
        if after_trouble and self._wants_snapshot and not environment:
            self._wants_snapshot, self._snapshot = False, (snapshot := Snapshot(folder))
        launch = afresh(command, config.invocation_params.dir, variables)
        child = self._launch(launch, child_input, snapshot)
        if snapshot:
            snapshot.tests = child.tests
        return child

    def drop_snapshot(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            snapshot.close()

    def _fork(self, snapshot: Snapshot) -> ChildProcess:
        snapshot.folder.mkdir(mode=0o700)
        child_input = self._child_input(snapshot.folder, own_devices=False, after_trouble=True)
        child = self._launch(snapshot.fork, child_input, None)
        if child.tests is not snapshot.tests and snapshot.tests.keys() - child.tests.keys():
            self.end(child, patience=0)
            raise CannotStartError("it did not collect the same tests.")
        return child

    def _launch(
        self, launch: Launcher, child_input: messages.ChildInput, leaves: Snapshot | None
    ) -> ChildProcess:
        try:
            child = ChildProcess(launch, child_input, leaves)
        except OSError as error:
            shutil.rmtree(child_input.folder, ignore_errors=True)  # Its warden may have.
            raise CannotStartError(f"{error}.") from None
        try:
            self._await_ready(child)
        except BaseException:
            self.end(child, patience=0)
            raise
        return child

    def end(self, child: ChildProcess, patience: float, whole: bool = False) -> str | None:
        """Returns what the sanitizer found that no test was failed for.

        `whole` says that no other process has run a test, or will.
        """
        folder = child.child_input.folder
        with removed_afterwards(folder):
            try:
                child.end(messages.Finish(whole), patience, self._say)
            finally:
                self._session_end.read(folder, child.ran)
            coverage_data.collect(self._config, folder)
            self._exit_status.read(folder)
            self._faulted_fixtures |= postmortem.read_note(folder, postmortem.FAULTED_FIXTURE) or {}
            log = child.child_input.sanitizer_log
            return sanitizer_log.summarise_file(log) if log else None

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"gpu: {text}", yellow=True)
            terminal.flush()

    def _await_ready(self, child: ChildProcess) -> None:
        limit = _LEAST_START_SECONDS + 10 * self.collection_seconds
        try:
            answer = child.receive(time.monotonic() + limit)
        except TimeoutError:
            raise CannotStartError(f"it was not ready after {limit:.0f} s.") from None
        except DiedError as death:
            log = child.child_input.sanitizer_log
            said = postmortem.read_diverted_output(child.child_input.folder)
            said += log.read_text(errors="replace") if log and log.exists() else ""
            raise CannotStartError(f"it {death} as it started.\n{said}".rstrip()) from None
        if isinstance(answer, messages.Unable):
            raise CannotStartError(answer.why)
        assert isinstance(answer, messages.Ready)
        child.pytest_id = answer.process_id
        if answer.tests is None:
            assert self._snapshot
            child.tests = self._snapshot.tests
            return
        ours, theirs = self.fingerprints, answer.fingerprints
        moved = parameters.moved(parameters.unpack(ours, theirs), parameters.unpack(theirs, ours))
        child.tests = {key: moved.get(key, key) for key in answer.tests}

    def _child_input(
        self, folder: Path, own_devices: bool, after_trouble: bool
    ) -> messages.ChildInput:
        config, system = self._config, machine_of(self._config).system
        assert system is not None
        workerinput = roles.worker_input(config)
        copied = {name: config.getoption(name, None) for name in _SEEDS}
        if config.pluginmanager.has_plugin("terminalreporter"):
            # The child colours diffs and logs, and starts with no terminal to ask.
            copied["color"] = "yes" if config.get_terminal_writer().hasmarkup else "no"
        return messages.ChildInput(
            folder=folder,
            system=None if own_devices else pickle.dumps(system),
            options={**_CHILD_OPTIONS, **copied, "basetemp": self._basetemp(bool(workerinput))},
            workerinput=messages.plain(workerinput),
            prove_device=after_trouble and system.origin == "probed",
            checks_leaks=self._settings.leaks,
            sanitizer_log=folder / "sanitizer.log" if self._tool else None,
            faulted_fixtures=self._faulted_fixtures,
        )

    def _basetemp(self, in_worker: bool) -> str | None:
        """pytest empties this folder. Workers share files through its parent, so that is kept."""
        ours = compat.base_temp(self._config)
        if ours is None:
            return None
        name = f"child{next(self._numbers)}"
        return f"{ours}-{name}" if in_worker else str(ours / name)
