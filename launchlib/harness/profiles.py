"""Naming devices and their compile targets, and sending a `System` to another process."""

from launchlib.backend.started import started_devices
from launchlib.capability.architecture import Target
from launchlib.capability.as_card import as_card, run_as_words, why_cannot_stand_in
from launchlib.capability.documents import Field
from launchlib.capability.profile_format import system_from_data, system_to_data
from launchlib.capability.profiles import BUILT_IN_NAMES, built_in_name

__all__ = [
    "BUILT_IN_NAMES",
    "Field",
    "Target",
    "as_card",
    "built_in_name",
    "run_as_words",
    "started_devices",
    "system_from_data",
    "system_to_data",
    "why_cannot_stand_in",
]
