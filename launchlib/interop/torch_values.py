"""The values of small fake tensors of integers, such as labels and lengths.

Host code often reads those to size a launch. They are worked out on the CPU, and forgotten once
something unknown may have been written to them.
"""

import contextlib
import functools
from collections.abc import Callable
from operator import setitem
from typing import Any, final

_MOST_BYTES = 1 << 20
_VALUES = "_launchlib_values"  # On the storage, so that views share them.


def forget(fake: Any) -> None:
    vars(fake.untyped_storage()).pop(_VALUES, None)


def are_known(fake: Any) -> bool:
    return hasattr(fake.untyped_storage(), _VALUES)


@final
class Values:
    def __init__(self, torch: Any, fake_class: Any) -> None:
        self._torch, self._fake_class = torch, fake_class

    def on_cpu(self, fake: Any) -> Any:
        plain = self._torch.empty(0, dtype=fake.dtype, device="cpu")
        values = getattr(fake.untyped_storage(), _VALUES)
        return plain.set_(values, fake.storage_offset(), fake.shape, fake.stride())

    def _real(self, tensor: Any) -> Any:
        # The CPU would pass over a plain meta tensor without an error.
        return tensor if tensor.is_cpu else self.on_cpu(tensor)

    def has_all(self, arguments: object) -> bool:
        leaves = self._torch.utils._pytree.tree_leaves(arguments)
        return all(are_known(each) for each in leaves if type(each) is self._fake_class)

    def assign(self, fake: Any, index: object, value: object) -> bool:
        """`fake[index] = value`, if all are known. An operator would not be told a number."""
        with contextlib.suppress(Exception):
            self.call(setitem, (fake, index, value), {})
            return True
        return False

    def note_made(self, fake: Any, name: str, on_cpu: Callable[[], Any]) -> None:
        """`fake` came from the function `name`, which `on_cpu` calls for real."""
        if isinstance(fake, tuple | list):
            once = functools.cache(on_cpu)
            for at, each in enumerate(fake):
                self.note_made(each, name, lambda: once()[at])  # noqa: B023 (called at once)
        if type(fake) is not self._fake_class or are_known(fake) or "empty" in name:
            return
        size = fake.untyped_storage().nbytes()
        if fake.is_floating_point() or fake.is_complex() or size > _MOST_BYTES:
            return
        with contextlib.suppress(Exception):  # The CPU lacks some operators.
            real = on_cpu()
            setattr(fake.untyped_storage(), _VALUES, self._torch.UntypedStorage(size, device="cpu"))
            try:
                self.on_cpu(fake).copy_(real)
            except Exception:
                forget(fake)

    def note_call(self, operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        schema = operator._schema
        if not schema.is_mutable:
            self.note_made(result, operator.name(), lambda: self.call(operator, args, kwargs))
            return
        with contextlib.suppress(Exception):
            if self._torch.Tag.inplace_view not in operator.tags and "out" not in kwargs:
                self.call(operator, args, kwargs)
                return
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in schema.arguments if each.is_write]
        self._torch.utils._pytree.tree_map_only(self._fake_class, forget, written)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Raises `AttributeError` if a tensor's values are not known."""
        convert = self._torch.utils._pytree.tree_map_only
        args, kwargs = convert(self._torch.Tensor, self._real, (args, kwargs))
        return function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
