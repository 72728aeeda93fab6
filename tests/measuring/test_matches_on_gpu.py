"""`assert_matches` reads each library's device arrays, once their writers have finished."""

import numpy as np
import pytest
from kernels import SLOW

import launchlib as ll
from pytest_gpulaunch import assert_matches, requires_gpu

pytestmark = requires_gpu

N, SLOW_MS = 256, 100
REFERENCE = np.random.default_rng(0).standard_normal((300, 400))


@pytest.mark.parametrize("library", ["launchlib", "torch", "cupy"])
def test_it_waits_for_a_kernel_on_another_stream(cuda_context, library):
    if library == "launchlib":
        x = cuda_context.zeros(N, "f4")
        address = x.ptr
    elif library == "torch":
        x = pytest.importorskip("torch").zeros(N, device="cuda")
        address = x.data_ptr()
    else:
        x = pytest.importorskip("cupy").zeros(N, "f4")
        address = x.data.ptr
    fill, stream = (
        cuda_context.compile(SLOW).kernel("slow_fill"),
        cuda_context.stream(non_blocking=True),
    )
    cuda_context.synchronize()
    # By its address, so that nothing else orders the read after the kernel.
    fill.launch(ll.LaunchParams(1, N), stream, ll.Pointer(address), 5.0, N, SLOW_MS)
    assert_matches(x, np.full(N, 5.0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_torchs_tensors(dtype):
    torch = pytest.importorskip("torch")
    reference = torch.tensor(REFERENCE, device="cuda")
    sound = reference.float().to(getattr(torch, dtype))
    assert_matches(sound.T[::2], reference.T[::2], baseline=sound.cpu().T[::2])
    sound[299].view(torch.uint8).fill_(0xFF)
    with pytest.raises(AssertionError, match=r"all in row 299 .*\n.*all are the guard's poison"):
        assert_matches(sound, reference)


def test_cupys_arrays(cuda_context):
    sound = pytest.importorskip("cupy").asarray(REFERENCE.astype("f2"))
    assert_matches(sound.T[::-2], REFERENCE.T[::-2])
    assert_matches(sound[3, 4], REFERENCE[3, 4])
    assert_matches(sound[:0], REFERENCE[:0])
    assert_matches(sound, cuda_context.to_device(REFERENCE), baseline=sound)
    with pytest.raises(AssertionError, match="elements are wrong"):
        assert_matches(sound[::-1], REFERENCE)


@pytest.mark.starts_jax
def test_jaxs_arrays():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    sound = jax.device_put(REFERENCE.astype(jax.numpy.bfloat16))
    assert_matches(sound, REFERENCE)
    with pytest.raises(AssertionError, match="-1 times the reference"):
        assert_matches(sound, -REFERENCE)
