from pytest_gpulaunch import requires_gpu


@requires_gpu
def test_launches(job):
    job()
