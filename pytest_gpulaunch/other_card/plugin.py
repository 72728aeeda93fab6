"""Starting a run as other cards, or refusing one that this GPU cannot give."""

from collections.abc import Sequence

import pytest

from launchlib import DeviceInfo, profile
from launchlib.harness.profiles import BUILT_IN_NAMES, why_cannot_stand_in
from pytest_gpulaunch import options, roles
from pytest_gpulaunch.devices import Machine, machines_of, profiled_machines, use_cards
from pytest_gpulaunch.gating.per_device import run_per_device
from pytest_gpulaunch.other_card.several import InTurn, LeftOut, RunInChild
from pytest_gpulaunch.other_card.this_process import show_card
from pytest_gpulaunch.settings import Settings


def start(
    config: pytest.Config,
    settings: Settings,
    run_in_child: RunInChild,
    one_process_flag: str | None,
) -> None:
    """Call it after the probe, in every process."""
    cards = profiled_machines(config, options.AS, settings.run_as)
    names, plugins = [str(card.profile) for card in cards], config.pluginmanager
    why_no_child = roles.why_no_child(config, settings.isolate) or (
        one_process_flag and f"{one_process_flag} keeps tests in this process"
    )
    if len(cards) > 1 and why_no_child:
        raise pytest.UsageError(
            f"{options.spelling(config, options.AS)} runs each card after the first in a child "
            f"process, but {why_no_child}. Name one card."
        )
    shown = show_card(config, cards)
    use_cards(config, cards, current=cards[names.index(str(shown.profile))])
    if not (roles.is_worker(config) or roles.is_child(config)):
        plugins.register(refusal := _Refusal(config, cards), "gpulaunch-card-check")
        refusal.check()
    if len(cards) > 1:
        run_per_device(config, names)
        plugins.register(InTurn(names, shown, run_in_child), "gpulaunch-cards-in-turn")
        plugins.register(LeftOut(config, shown.profile), "gpulaunch-left-out")


class _Refusal:
    """A plugin."""

    def __init__(self, config: pytest.Config, cards: Sequence[Machine]) -> None:
        self._config, self._cards = config, cards

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Other machines of a fleet are known only now."""
        self.check()

    def pytest_collection_finish(self) -> None:
        """The suite may have chosen another GPU as it was imported."""
        self.check()

    def check(self) -> None:
        flag = options.spelling(self._config, options.AS)
        systems = (machine.system for machine in machines_of(self._config) if machine.system)
        gpus = list(dict.fromkeys(gpu for system in systems for gpu in system.devices))
        for card in self._cards:
            assert card.device
            reasons = {gpu: why_cannot_stand_in(gpu, card.device) for gpu in gpus}
            for gpu, why in reasons.items():
                if why:
                    remedy = _remedy(self._config, gpu, others_can=not all(reasons.values()))
                    raise pytest.UsageError(
                        f"{flag}: {gpu.name} cannot stand in for {card.profile}: {why}. {remedy}"
                    )


def _remedy(config: pytest.Config, gpu: DeviceInfo, others_can: bool) -> str:
    if others_can:
        return "Another GPU here can: hide this one with CUDA_VISIBLE_DEVICES."
    able = [n for n in BUILT_IN_NAMES if not why_cannot_stand_in(gpu, profile(n).devices[0])]
    dry_run = f"{options.spelling(config, options.DRY_RUN)} checks launches for any card."
    return f"It can for {', '.join(able)}. {dry_run}" if able else dry_run
