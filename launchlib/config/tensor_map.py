"""What the tensor memory accelerator (TMA) asks of an array and of the box that it copies."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import SupportsIndex, final

from launchlib.capability.device import DeviceInfo
from launchlib.config.values import axes_of, is_single, whole_number
from launchlib.errors import LaunchConfigError

FLOATS = ("float16", "bfloat16", "float32", "float64")

_ALIGNMENT = 16
_MOST_AXES = 5
_LONGEST_AXIS = 2**31
_LONGEST_STRIDE = 2**40 - _ALIGNMENT
_LONGEST_BOX_AXIS = 256


@final
@dataclass(frozen=True, slots=True)
class Tiling:
    """An array, and how it is copied. Axes are in NumPy's order, and strides are in bytes."""

    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    l2_promotion: int
    nan_fill: bool

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.itemsize

    def validate(self, device: DeviceInfo) -> None:
        self._check_elements()
        self._check_shape()
        self._check_placement()
        self._check_box(device)

    def _check_elements(self) -> None:
        if self.itemsize not in (1, 2, 4, 8):
            raise LaunchConfigError(
                f"the array's elements are {self.itemsize:,} bytes; TMA copies those of 1, 2, 4 "
                "or 8. View the array as a narrower type."
            )
        if self.nan_fill and self.dtype not in FLOATS:
            raise LaunchConfigError(
                f"nan_fill is set for an array of {self.dtype}; TMA has a NaN for "
                f"{', '.join(FLOATS)}. Leave it out to fill with zeros."
            )

    def _check_shape(self) -> None:
        if not 1 <= len(self.shape) <= _MOST_AXES:
            raise LaunchConfigError(
                f"the array has {len(self.shape)} axes; TMA takes 1 to {_MOST_AXES}. Reshape it."
            )
        for axis, length in enumerate(self.shape):
            if not 1 <= length <= _LONGEST_AXIS:
                raise LaunchConfigError(
                    f"the array's axis {axis} has length {length:,}; TMA takes 1 to "
                    f"{_LONGEST_AXIS:,}. {'Split the axis' if length else 'Skip the launch'}."
                )

    def _check_placement(self) -> None:
        if self.shape[-1] > 1 and self.strides[-1] != self.itemsize:
            raise LaunchConfigError(
                f"the array's last axis has a stride of {self.strides[-1]:,} bytes; TMA needs its "
                f"elements adjacent, {self.itemsize} bytes apart. Put the contiguous axis last, "
                "or pass a contiguous copy."
            )
        for axis, stride in enumerate(self.strides[:-1]):
            if self.shape[axis] == 1:
                continue
            said = f"the array's axis {axis} has a stride of {stride:,} bytes; TMA needs"
            if not 0 <= stride <= _LONGEST_STRIDE:
                raise LaunchConfigError(f"{said} 0 to {_LONGEST_STRIDE:,}. Pass a contiguous copy.")
            if stride % _ALIGNMENT:
                raise LaunchConfigError(
                    f"{said} a multiple of {_ALIGNMENT}. Pad the last axis to a multiple of "
                    f"{_ALIGNMENT // self.itemsize} elements."
                )
        if offset := self.address % _ALIGNMENT:
            raise LaunchConfigError(
                f"the array starts {offset} bytes past a multiple of {_ALIGNMENT}; TMA needs it "
                "to start on one. Move the slice, or pass a copy."
            )

    def _check_box(self, device: DeviceInfo) -> None:
        if len(self.box) != len(self.shape):
            raise LaunchConfigError(
                f"box is {self.box}, but the array's shape is {self.shape}. "
                "Give one length for each axis, in the same order."
            )
        for axis, length in enumerate(self.box):
            if length > _LONGEST_BOX_AXIS:
                raise LaunchConfigError(
                    f"box[{axis}] is {length:,}; TMA allows {_LONGEST_BOX_AXIS}. "
                    "Copy several smaller boxes."
                )
        row = self.box[-1] * self.itemsize
        said = f"the box's last axis is {self.box[-1]} elements, or {row:,} bytes"
        if row % _ALIGNMENT:
            raise LaunchConfigError(
                f"{said}; TMA needs a multiple of {_ALIGNMENT} bytes. "
                f"Make it a multiple of {_ALIGNMENT // self.itemsize} elements."
            )
        if self.swizzle and row > self.swizzle:
            raise LaunchConfigError(
                f"{said}; swizzle={self.swizzle} allows {self.swizzle} bytes. "
                f"Make it at most {self.swizzle // self.itemsize} elements."
            )
        most = device.attributes.get("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", self.box_bytes)
        if self.box_bytes > most:
            raise LaunchConfigError(
                f"the box is {self.box_bytes:,} bytes; {device.name} gives a block {most:,} of "
                "shared memory. Use a smaller box."
            )


def box_of(box: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    name = "box" if is_single(box) else "box[{}]"
    return tuple(whole_number(each, name.format(axis), 1) for axis, each in enumerate(axes_of(box)))


def span_of(value: SupportsIndex, what: str, choices: tuple[int, ...]) -> int:
    span = whole_number(value, what)
    if span and span not in choices:
        raise LaunchConfigError(
            f"{what} is {span:,}; TMA takes {', '.join(map(str, choices))} bytes, or 0 for none."
        )
    return span
