"""The report file, which the plugin writes and `gpulaunch coverage` reads."""

from launchlib.capability.report import (
    DeviceRef,
    Mode,
    Outcome,
    Report,
    Result,
    Timing,
    Verdict,
    write_report,
)

__all__ = ["DeviceRef", "Mode", "Outcome", "Report", "Result", "Timing", "Verdict", "write_report"]
