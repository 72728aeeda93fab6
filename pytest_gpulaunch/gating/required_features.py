"""`--gpu-require`: features without which the run does not start."""

import pytest

from pytest_gpulaunch import options
from pytest_gpulaunch.devices import tested_machines
from pytest_gpulaunch.gating.features import KnownFeatures
from pytest_gpulaunch.gating.requirements import Requirement, RequirementError, flatten
from pytest_gpulaunch.gating.skipping import why_not_on
from pytest_gpulaunch.settings import Settings


def required_features(config: pytest.Config, settings: Settings) -> list[Requirement]:
    flag = options.spelling(config, options.REQUIRE)
    features = KnownFeatures(config)
    # An empty value, as from an unset variable in CI, must not pass as "nothing is required".
    names = [name for value in settings.required_features for name in [*flatten([value])] or [""]]
    try:
        return [features.look_up(name, flag) for name in names]
    except RequirementError as error:
        raise pytest.UsageError(str(error)) from None


def check_required_features(config: pytest.Config, required: list[Requirement]) -> None:
    """Each of a run's profiles must have them. In a fleet, one device is enough for each."""
    machines = tested_machines(config)
    problems: list[str] = []
    for each in required:
        try:
            reasons = [
                why_not_on(machine, (each,))
                if machine.device
                else f"needs {each}; {machine.problem}"
                for machine in machines
            ]
        except RequirementError as error:
            raise pytest.UsageError(str(error)) from None
        if all(reasons) or machines[0].profile:
            problems += filter(None, dict.fromkeys(reasons))
    if problems:
        flag = options.spelling(config, options.REQUIRE)
        raise pytest.UsageError(*(f"{flag}: {problem}" for problem in problems))
