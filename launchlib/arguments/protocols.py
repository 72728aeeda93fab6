"""How users say that a value is to be passed."""

import operator
from typing import Protocol, final, runtime_checkable

from launchlib.arguments import dlpack
from launchlib.errors import KernelArgumentError


@runtime_checkable
class KernelArg(Protocol):
    """A class whose instances can be kernel arguments."""

    def __kernel_arg__(self) -> object:
        """What to pass in this object's place: a number, an array, a record, a `Pointer`...

        The result is checked like any argument. The object stays alive while the kernel runs.
        """


@final
class Pointer:
    """A pointer argument, passed on purpose without the checks on type and layout.

    `Pointer(array)` is the address of an array's first element, whatever its dtype, strides and
    alignment. Its device is still checked, its producer waited for and its memory kept alive.
    `Pointer(address)` is a raw address, about which nothing is checked.
    """

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        if type(target).__name__ == "CUdeviceptr":
            target = int(target)  # type: ignore[call-overload]
        if hasattr(type(target), "__index__") and not dlpack.is_array(target):
            address = operator.index(target)  # type: ignore[arg-type]
            if isinstance(target, bool) or not 0 <= address < 2**64:
                raise KernelArgumentError(
                    f"Pointer({target!r}): an address is an int from 0 to 2**64 - 1."
                )
            target = address
        self.target = target

    def __repr__(self) -> str:
        shown = f"{self.target:#x}" if isinstance(self.target, int) else type(self.target).__name__
        return f"Pointer({shown})"
