"""The one card that this process shows, from before the first conftest to the end."""

import contextlib
import os
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from launchlib.harness.as_card import AsCard, needs_the_real_card
from launchlib.harness.libraries import causes
from pytest_gpulaunch import compat, options
from pytest_gpulaunch.devices import Machine, profiles_before_conftests, tested_machine
from pytest_gpulaunch.gating.skipping import GATE, end_as_skipped

POSITION = "PYTEST_GPULAUNCH_CARD"
"""Tells a child process which of the run's cards is its own."""
_SHOWN = pytest.StashKey["ShownCard"]()


def show_before_conftests(config: pytest.Config, args: list[str]) -> None:
    if cards := profiles_before_conftests(config, options.AS, args):
        show_card(config, cards)


def show_card(config: pytest.Config, cards: Sequence[Machine]) -> "ShownCard":
    if _SHOWN not in config.stash:
        # Taken out, or a pytest that a test starts would read it.
        position = int(os.environ.pop(POSITION, 0))
        config.stash[_SHOWN] = shown = ShownCard(config, cards[position])
        config.pluginmanager.register(shown, "gpulaunch-shown-card")
    return config.stash[_SHOWN]


class ShownCard:
    """A plugin."""

    def __init__(self, config: pytest.Config, card: Machine) -> None:
        assert card.device
        self.profile = card.profile
        self.as_card = AsCard()
        self._installed = contextlib.ExitStack()
        config.add_cleanup(self._installed.close)
        self._installed.enter_context(self.as_card.installed(card.device))

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if not config.getoption(options.AS.dest):  # The flag was the project's own.
            self._installed.close()
            config.pluginmanager.unregister(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        self.as_card.show(tested_machine(session.config).device)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """The suite may have chosen another GPU as it was imported."""
        self.pytest_collection(session)

    # This runs after skip marks have acted, and before any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if GATE in item.stash:
            self.as_card.limit_memory()
            if reason := self._misfit():
                raise compat.skip_at_test(reason)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when != "teardown":
            errors = compat.unittest_errors(item)
            raised = errors[0] if errors else call.excinfo
            # The test may itself have imported the library.
            reason = self._misfit() if call.when == "call" and GATE in item.stash else None
            if reason := reason or (raised and _why_not_here(item.config, raised.value)):
                errors.clear()
                end_as_skipped(call, reason)
        return (yield)

    def _misfit(self) -> str | None:
        return self.as_card.misfit and f"cannot show another card to {self.as_card.misfit}"


def _why_not_here(config: pytest.Config, error: BaseException) -> str | None:
    machine = tested_machine(config)
    gpu, card = machine.real_gpu, machine.device
    if gpu and card and any(needs_the_real_card(each, gpu, card) for each in causes(error)):
        return f"needs a real {card.name}: it loads code that {gpu.name} cannot run"
    return None
