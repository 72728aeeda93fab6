"""torch with no GPU: tensors on "cuda" are fake. Tried with torch 2.11, 2.13 and 2.14.

To Python a fake tensor is on "cuda", and to torch's C++ on "meta". With torch's own `FakeTensor`
the C++ sees "cuda" too, so a CPU build cannot index one and no build can run a backward pass.
"""

import collections
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, final

from launchlib.interop.dry_run import FakeGpu
from launchlib.interop.patching import when_imported, wrap
from launchlib.interop.torch_card import show_card, torch_is_asking
from launchlib.interop.torch_values import Values, are_known, forget

__tracebackhide__ = True  # pytest would show these frames under each of torch's errors.

_EXPORTS = ("numpy", "__array__", "__dlpack__", "__reduce_ex__")
_READS = (
    *(*_EXPORTS, "item", "tolist", "cpu"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__"),
)
_READING_OPERATORS = ("_local_scalar_dense", "equal", "allclose", "_to_copy", "copy_")
_NO_RESULT = (
    *("init", "synchronize", "set_device", "empty_cache", "ipc_collect"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated"),
    "set_per_process_memory_fraction",
)
_STATISTICS = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
# Where an operator's input and weight are among its arguments.
_CONVOLUTIONS = {"aten::convolution": slice(0, 2), "aten::convolution_backward": slice(1, 3)}
_ALLOCATION_ALIGNMENT = 512
_DLPACK_CUDA = 2


@final
class TorchDryRun:
    def __init__(self, torch: Any, gpu: FakeGpu) -> None:
        self._torch, self._gpu = torch, gpu
        self._tensor = _tensor_class(torch, self._dispatch, self._read)
        self._values = Values(torch, self._tensor)
        self._mode = _mode(torch, self._call)
        self._while_on = contextlib.ExitStack()
        self._is_on = False
        show_card(torch, gpu.card)
        self._answer_for_the_gpu()
        wrap(torch.autograd, "_engine_run_backward", self._backward)
        for module in (torch.multiprocessing, sys.modules.get("torch.multiprocessing.spawn")):
            wrap(module, "start_processes", self._spawn)

    def switch(self, on: bool) -> None:
        if not on:
            self._while_on.close()
        elif not self._is_on:
            self._while_on.enter_context(self._redirecting())
            self._while_on.enter_context(when_imported("torch._dynamo", self._stop_compiling))
        self._is_on = on

    def _stop_compiling(self, dynamo: Any) -> None:
        self._while_on.enter_context(dynamo.set_stance("force_eager"))

    @contextlib.contextmanager
    def _redirecting(self) -> Iterator[None]:
        core = self._torch._C
        core._push_on_torch_function_stack(self._mode)
        try:
            yield
        finally:
            # A fixture or a module may have left a mode of its own above ours.
            above = []
            while core._len_torch_function_stack():
                if (mode := core._pop_torch_function_stack()) is self._mode:
                    break
                above.append(mode)
            for mode in reversed(above):
                core._push_on_torch_function_stack(mode)

    def _answer_for_the_gpu(self) -> None:
        torch, gpu = self._torch, self._gpu

        def answer(owner: object, name: str, value: Callable[[], object]) -> None:
            def call(own: Callable[..., object], /, *args: object, **kwargs: object) -> object:
                # `with torch.cuda.device(...)` reaches the private ones.
                if (torch_is_asking() and name[0] != "_") or not gpu.card.ask(which=False):
                    return own(*args, **kwargs)
                gpu.use()
                return value()

            wrap(owner, name, call)

        def all_free() -> object:
            device = gpu.card.ask()
            return device and (device.total_memory, device.total_memory)

        for owner in (torch.cuda, torch.cuda.memory, torch.accelerator):
            answer(owner, "is_available", lambda: True)
            answer(owner, "device_count", lambda: 1)
            for name in _NO_RESULT:
                answer(owner, name, lambda: None)
            # Not reads, since hooks and autouse fixtures log these around every test.
            for name in _STATISTICS:
                answer(owner, name, lambda: 0)
            answer(owner, "memory_stats", lambda: collections.defaultdict(int))
            answer(owner, "memory_summary", lambda: "")
            for name in ("mem_get_info", "get_memory_info"):
                answer(owner, name, all_free)
        for name in ("current_device", "_exchange_device", "_maybe_exchange_device"):
            answer(torch.cuda, name, lambda: 0)
        answer(torch.cuda, "is_current_stream_capturing", lambda: False)
        answer(torch.accelerator, "current_device_index", lambda: 0)
        answer(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
        # CUDA may have started before the dry run did. Asking it would count as a test's use.
        wrap(torch.cuda, "is_initialized", self._has_started)

    def _has_started(self, own: Callable[[], bool]) -> bool:
        return own() and (not self._is_on or torch_is_asking())

    def _backward(self, own: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        # A mode is off inside the call that it handles, here `Tensor.backward`.
        with self._redirecting() if self._is_on else contextlib.nullcontext():
            return own(*args, **kwargs)

    def _spawn(self, own: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        if self._is_on:  # They would find no GPU, and might really run on the CPU.
            self._gpu.cannot_follow("the processes of torch.multiprocessing.spawn")
        return own(*args, **kwargs)

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Any of torch's functions, with "meta" in place of "cuda"."""
        torch, tensor = self._torch, self._tensor
        if function is torch.device or function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        device = kwargs.get("device")
        if function is torch.Tensor.cuda:
            function, args, device = torch.Tensor.to, args[:1], "cuda"
        elif function is torch.Tensor.to and len(args) > 1 and self._is_cuda(args[1]):
            fake = self._as_fake(function(args[0], "meta", *args[2:], **kwargs))
            self._values.note_made(fake, "to", lambda: self._values.call(lambda x: x, args[:1], {}))
            return fake
        elif device is None:
            device = _default_device(function)
        if self._is_cuda(device):
            kwargs = {**kwargs, "device": "meta"}
            fake, name = self._as_fake(function(*args, **kwargs)), function.__name__
            self._values.note_made(fake, name, lambda: self._values.call(function, args, kwargs))
            return fake
        if device is not None or not any(type(each) is tensor for each in args):
            return function(*args, **kwargs)
        if (
            function is torch.Tensor.__setitem__
            and type(args[0]) is tensor
            and self._values.assign(*args)
        ):
            return None
        if torch.is_autocast_enabled("cuda"):
            self._gpu.cannot_follow("torch.autocast")
        return self._as_fake(function(*args, **kwargs))

    def _read(self, name: str, fake: Any, /, *args: object, **kwargs: object) -> object:
        if name in _EXPORTS or not are_known(fake):
            self._gpu.read()
        self._gpu.use()
        return getattr(self._values.on_cpu(fake).clone(), name)(*args, **kwargs)

    def _is_cuda(self, device: object) -> bool:
        if isinstance(device, self._torch.device):
            return bool(device.type == "cuda")
        return type(device) is int or (isinstance(device, str) and device.startswith("cuda"))

    def _as_fake(self, value: Any) -> Any:
        if type(value) is not self._torch.Tensor or not value.is_meta:
            return value
        self._gpu.use()
        if value.grad_fn:
            return self._tensor.of(value.detach()).copy_(value)
        return self._tensor.of(value, value.requires_grad)

    def _dispatch(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One operator that has a fake tensor among its arguments, below autograd."""
        torch, tensor = self._torch, self._tensor
        self._gpu.use()
        if custom := torch._library.custom_ops.OPDEFS.get(operator.name()):
            # Its fake form would leave out the launches.
            with self._redirecting():
                body = custom._backend_fns.get("cuda") or custom._init_fn
                return body(*args, **kwargs)
        try:
            with (
                torch._C._DisableTorchDispatch(),
                torch._C.DisableTorchFunction(),
                tensor.as_meta(),
            ):
                return self._operate(operator, args, kwargs)
        except NotImplementedError:
            problem = "it has no fake form, or needs values"
        except Exception as error:
            problem = str(error).strip().partition("\n")[0][:120]
        if operator.overloadpacket.__name__ in _READING_OPERATORS:
            self._gpu.read()
        return self._gpu.cannot_follow(f"torch's {operator.name()} ({problem})")

    def _operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        torch, values = self._torch, self._values
        each_tensor = functools.partial(torch.utils._pytree.tree_map_only, torch.Tensor)
        is_torchs = operator.namespace in ("aten", "prims")
        try:
            result = operator(*args, **kwargs)
        except Exception:
            is_read = operator.overloadpacket.__name__ in _READING_OPERATORS
            is_pure = is_torchs and not operator._schema.is_mutable
            if not ((is_read or is_pure) and values.has_all((args, kwargs))):
                raise
            real = values.call(operator, args, kwargs)  # It may need values, as a mask does.
            if is_read:
                return real
            result = each_tensor(lambda each: torch.empty_like(each, device="meta"), real)
        if not is_torchs:
            self._gpu.listeners.on_gap(f"the launches inside {operator.name()}")
        if operands := _CONVOLUTIONS.get(operator.name()):
            result = each_tensor(
                functools.partial(_as_cudnn_lays_out, torch, args[operands]), result
            )
        result = each_tensor(self._tensor.adopt, result)
        values.note_call(operator, args, kwargs, result)
        return result


def _as_cudnn_lays_out(torch: Any, operands: tuple[Any, ...], result: Any) -> Any:
    """The fake form of a convolution does not know that cuDNN keeps to channels-last."""
    layouts = {torch._prims_common.suggest_memory_format(each) for each in operands}
    layouts -= {torch.contiguous_format}
    if layouts and result.ndim > 1 and result.dtype != torch.float64:
        return result.contiguous(memory_format=layouts.pop())
    return result


def _default_device(function: object) -> object:
    """What `torch.set_default_device` will give to `function`."""
    devices = sys.modules.get("torch.utils._device")
    if devices and devices.CURRENT_DEVICE and function in devices._device_constructors():
        return devices.CURRENT_DEVICE
    return None


def _mode(torch: Any, call: Callable[..., object]) -> object:
    class FakeCuda(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> object:
            return call(function, args, kwargs or {})

    return FakeCuda()


def _method(call: Callable[..., object], name: str) -> Callable[..., object]:
    return lambda *args, **kwargs: call(name, *args, **kwargs)


def _tensor_class(torch: Any, dispatch: Callable[..., object], read: Callable[..., object]) -> Any:
    cuda, meta, thread = torch.device("cuda", 0), torch.device("meta"), threading.local()

    class FakeCudaTensor(torch.Tensor):  # type: ignore[misc]
        is_dry_run_tensor = True
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(
            cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> object:
            return dispatch(operator, args, kwargs or {})

        @classmethod
        def of(cls, plain: Any, requires_grad: bool = False) -> Any:
            fake = torch.Tensor._make_subclass(cls, plain, requires_grad)
            # A native extension gets an error in place of a null pointer.
            torch._C._set_throw_on_mutable_data_ptr(fake)
            return fake

        @classmethod
        def adopt(cls, result: Any) -> Any:
            return cls.of(result) if type(result) is not cls and result.is_meta else result

        @staticmethod
        @contextlib.contextmanager
        def as_meta() -> Iterator[None]:
            """For the fake forms of operators that are written in Python."""
            thread.device = meta
            try:
                yield
            finally:
                thread.device = cuda

        @property
        def device(self) -> Any:
            return getattr(thread, "device", cuda)

        @property
        def is_cuda(self) -> bool:
            return self.device is cuda

        @property
        def is_meta(self) -> bool:
            return self.device is meta

        def get_device(self) -> int:
            return 0

        def data_ptr(self) -> int:
            """Aligned as a real one would be, since Triton compiles for that."""
            forget(self)  # A kernel may write there.
            start = self.untyped_storage()._cdata * _ALLOCATION_ALIGNMENT
            return int(start + self.storage_offset() * self.element_size())

        def __dlpack_device__(self) -> tuple[int, int]:
            return _DLPACK_CUDA, 0

        def __deepcopy__(self, memo: object) -> Any:
            copy = self.detach().clone().requires_grad_(self.requires_grad)
            vars(copy).update(vars(self))
            return copy

        def __repr__(self) -> str:
            return f"tensor(..., device='cuda:0', size={tuple(self.shape)}, dtype={self.dtype})"

    for name in _READS:
        setattr(FakeCudaTensor, name, _method(read, name))
    return FakeCudaTensor
