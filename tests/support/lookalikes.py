"""Classes that look like torch's and CuPy's arrays to launchlib, over any address."""

import ctypes
import sys
import types

import numpy as np

from launchlib.arguments import dlpack

current = types.SimpleNamespace(ptr=0, capturing=False)
"""The stream that both libraries are working on."""
exports = []
"""The consumer stream of each export through Python."""


class _Array:
    def __init__(self, host, device=0):
        self.host, self.device = host, device
        self.shape, self.nbytes = host.shape, host.nbytes

    def __dlpack_device__(self):
        return dlpack.CUDA, self.device

    def _capsule(self):
        capsule = self.host.__dlpack__()
        tensor, _ = dlpack.open_capsule(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule, tensor

    def __dlpack__(self, stream, **options):
        exports.append(stream)
        return self._capsule()[0]


class CuPyArray(_Array):
    def __init__(self, host, device=0):
        super().__init__(host, device)
        self.dtype, self._c_contiguous = host.dtype, host.flags.c_contiguous
        self.data = types.SimpleNamespace(ptr=host.ctypes.data, device_id=device)


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(dlpack.Tensor))
def _describe(tensor, out):
    tensor.described, out[0] = tensor._capsule()
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
def _current_stream(device_type, device, out):
    out[0] = current.ptr
    return 0


_FUNCTIONS = [ctypes.cast(each, ctypes.c_void_p).value for each in (_describe, _current_stream)]
_EXCHANGE = np.array([1, 0, 0, 0, 0, *_FUNCTIONS], "u8")
_NAME = b"dlpack_exchange_api"
_new_capsule = dlpack._python_api("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)


class Tensor(_Array):
    __dlpack_c_exchange_api__ = _new_capsule(_EXCHANGE.ctypes.data, _NAME, None)
    negated = False
    inference = False
    version = 0
    dtype = "unread"

    def is_inference(self):
        return self.inference

    def is_neg(self):
        return self.negated


def _increment_version(tensors):
    for tensor in tensors:
        tensor.version += not tensor.inference


class _Stream:
    def __init__(self, device):
        self.cuda_stream, self.stream_id = current.ptr, -1


def install():
    """Only for a subprocess."""
    namespace = types.SimpleNamespace
    graph = namespace(increment_version=lambda tensor: _increment_version([tensor]))
    sys.modules["torch"] = namespace(
        Tensor=Tensor,
        nn=namespace(Parameter=Tensor),
        autograd=namespace(graph=graph),
        _C=namespace(
            _increment_version=_increment_version,
            _cuda_getCurrentRawStream=lambda device: current.ptr,
        ),
        cuda=namespace(
            current_device=lambda: 0,
            current_stream=_Stream,
            is_initialized=lambda: True,
            is_current_stream_capturing=lambda: current.capturing,
        ),
        uint4="torch.uint4",
    )
    cuda = namespace(get_current_stream=lambda device: current)
    sys.modules["cupy"] = namespace(ndarray=CuPyArray, cuda=cuda)
