"""Whether a fork of this process could still use CUDA."""

from launchlib.backend.started import cuda_has_started

__all__ = ["cuda_has_started"]
