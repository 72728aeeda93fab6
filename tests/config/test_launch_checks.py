import dataclasses

import pytest
import recorded
from hypothesis import given
from hypothesis import strategies as st
from kernels import LOCAL_HEAVY

import launchlib as ll
from launchlib.config.checks import check_block, check_parameter_bytes
from launchlib.config.occupancy import Occupancy
from launchlib.config.resources import KernelResources


@pytest.fixture(scope="module")
def module(ctx):
    return ctx.compile(recorded.SOURCE)


@pytest.mark.parametrize("row", recorded.ROWS, ids=recorded.row_id)
def test_verdicts_agree_with_a_real_hopper(module, row):
    assert recorded.launches(module, row) == recorded.should_launch(row)


@pytest.mark.parametrize(
    ("kernel", "keywords", "message"),
    [
        ("plain", {"grid": (1, 65536)}, "grid.y is 65,536; NVIDIA H100.* allows 65,535. Put the"),
        ("plain", {"cluster": 16}, "16 blocks; the portable limit is 8. Pass non_portable_cluster"),
        ("plain", {"grid": 5000, "cooperative": True}, "5,000 blocks .* holds 4,224.*grid-stride"),
        ("launch_bounds_128", {"block": 129}, "129 threads; .*__launch_bounds__ allows 128. Use"),
        ("cluster_dims_2", {"cluster": 1}, "1x1x1; the kernel's __cluster_dims__ is 2x1x1. Pass"),
        ("cluster_dims_2", {"grid": 3}, "grid.x is 3, .*round it up to 4"),
        (
            "static_shared_16384",
            {"shared_mem_bytes": 227 * 1024},
            "232,448, beside the kernel's 16,384 static .*allows 232,448.*at most 216,064",
        ),
    ],
)
def test_an_error_gives_value_limit_owner_and_remedy(module, kernel, keywords, message):
    with pytest.raises(ll.LaunchConfigError, match=f"^{kernel}: .*{message}"):
        ll.launch(module.kernel(kernel), **{"grid": 16, "block": 32, **keywords})


def test_too_much_local_memory(ctx):
    module = ctx.compile(LOCAL_HEAVY, instantiate=["local<1000>", "local<200000>"])
    ll.launch(module.kernel("local<1000>"), None, grid=1, block=1)
    with pytest.raises(ll.LaunchConfigError, match=r"800,000 bytes of local.*allows 524,288"):
        ll.launch(module.kernel("local<200000>"), None, grid=1, block=1)


def test_a_real_cluster_never_becomes_a_plain_launch():
    ctx = ll.Context.dry_run("a100")
    kernel = ctx.compile("__global__ void k() {}").kernel("k")
    ll.launch(kernel, grid=2, block=1, cluster=1)
    with pytest.raises(ll.FeatureNotSupportedError, match="thread_block_clusters"):
        ll.launch(kernel, grid=2, block=1, cluster=2)
    assert len(ctx.launches) == 1


@pytest.mark.parametrize(("registers", "most"), [(65, 896), (72, 896), (128, 512), (255, 256)])
def test_registers_limit_the_block(registers, most):
    check_block(ll.Block(most), KernelResources(registers=registers))
    with pytest.raises(ll.LaunchConfigError, match=f"at {registers} registers.* allow {most}"):
        check_block(ll.Block(most + 1), KernelResources(registers=registers))


@pytest.mark.parametrize(("driver", "limit"), [((12, 0), 4096), ((12, 1), 32764)])
def test_the_size_of_the_parameters_depends_on_the_driver(ctx, driver, limit):
    device = dataclasses.replace(ctx.device, driver_version=ll.CudaVersion(*driver))
    check_parameter_bytes(limit, device)
    with pytest.raises(ll.LaunchConfigError, match=f"allows {limit:,}"):
        check_parameter_bytes(limit + 1, device)


@given(
    profile=st.sampled_from(["t4", "a100", "l4", "h100", "rtx5090"]),
    registers=st.integers(1, 255),
    threads=st.integers(1, 1024),
    shared=st.integers(0, 48 * 1024),
)
def test_resident_blocks_fit_the_multiprocessor(profile, registers, threads, shared):
    device = ll.profile(profile).devices[0]
    occupancy = Occupancy(device, KernelResources(registers=registers, static_shared_bytes=0))
    blocks = occupancy.active_blocks(threads, shared)
    for each, what in [
        (1, "BLOCKS"),
        (threads, "THREADS"),
        (threads * registers, "REGISTERS"),
        (shared, "SHARED_MEMORY"),
    ]:
        assert blocks * each <= device.attributes[f"MAX_{what}_PER_MULTIPROCESSOR"]
    best = occupancy.suggested_block_size(shared)
    assert best * occupancy.active_blocks(best, shared) >= max(threads * blocks, 1)


@pytest.mark.parametrize(
    ("directive", "fits", "does_not", "message"),
    [
        (".reqntid 32, 2", {"block": (32, 2)}, {"block": 64}, "compiled for exactly 32x2x1"),
        (".explicitcluster", {"cluster": 2}, {}, "needs a cluster. Pass cluster="),
        (".maxclusterrank 2", {"cluster": 2}, {"cluster": 4}, "__launch_bounds__ allows 2"),
    ],
)
def test_a_kernels_own_demands(ctx, directive, fits, does_not, message):
    kernel = ctx.load(f".version 7.8 .target sm_90 .entry k() {directive} {{ ret; }}").kernel("k")
    ll.launch(kernel, **{"grid": 4, "block": 32, **fits})
    assert ctx.launches[-1].unchecked == ("registers", "static shared memory")
    with pytest.raises(ll.LaunchConfigError, match=message):
        ll.launch(kernel, **{"grid": 4, "block": 32, **does_not})
