"""`assert_matches` on launchlib's arrays. tests/interop has torch's and JAX's."""

import numpy as np
import pytest

import launchlib as ll
from pytest_gpulaunch import assert_matches


def compare_device_arrays():
    ctx, reference = ll.Context(), np.linspace(1, 2, 12).reshape(3, 4)
    sound = ctx.to_device(reference.astype("f2"))
    assert_matches(sound, ctx.to_device(reference), baseline=sound)
    assert_matches(ctx.empty((0, 3), "f4"), np.empty((0, 3)))
    with pytest.raises(AssertionError) as caught:
        assert_matches(ctx.zeros((3, 4), "f4"), reference)
    return str(caught.value)


def test_launchlibs_arrays(standin):
    assert "all are zeros" in standin.call(compare_device_arrays).value


def test_it_is_a_read_in_a_dry_run_where_shapes_are_still_checked(project, compiler_loaded):
    project.tests("""
        import numpy as np, pytest
        from pytest_gpulaunch import assert_matches

        @pytest.mark.parametrize("length, expected", [(4, 4), (0, 0), (4, 5)])
        def test_it(cuda_context, length, expected):
            cuda_context.compile("__global__ void k() {}")
            assert_matches(cuda_context.empty(length, "f4"), np.ones(expected))
            assert False
    """)
    results = project.results("--gpu-dry-run=h100")
    assert [each.outcome for each in results.values()] == ["checked", "checked", "failed"]
