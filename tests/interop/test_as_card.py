"""The insides of torch and Triton that `--gpu-as` leans on. Only the GPU's answers are made up."""

import os
import subprocess
import sys

SCRIPT = """
import os, re
import launchlib as ll
from launchlib.backend import describe
from launchlib.compiler.cubin import read_cubin
from launchlib.harness.as_card import AsCard

describe.capability_of = lambda index: ll.ComputeCapability(9, 0)
loaded, as_card = [], AsCard()

def load_binary(name, cubin, *rest):
    loaded.append(str(read_cubin(cubin).target))
    return 1, 1, 32, 0, 1024

with as_card.installed(ll.profile("l4").devices[0]):
    import torch, torch._inductor.config, torch.utils.cpp_extension, triton, triton.language as tl
    from torch._inductor.runtime.cache_dir_utils import cache_dir
    from triton.backends.nvidia import driver

    assert as_card.misfit is None, as_card.misfit
    assert "nvidia-l4" in os.path.basename(cache_dir())
    assert "nvidia-l4" in torch.utils.cpp_extension._get_build_directory("name", False)
    assert torch._inductor.config.use_static_cuda_launcher is False
    if torch.version.cuda:
        kind = torch._C._CudaDeviceProperties
        assert (kind.name.fget(None), kind.minor.fget(None)) == ("NVIDIA L4", 9)

    class Utils:
        def __init__(self):
            self.load_binary = load_binary
            self.get_device_properties = lambda device: {"max_shared_mem": 232_448}

        def __getattr__(self, name):
            return lambda *args: 0

    driver.CudaUtils, driver.CudaLauncher = Utils, lambda *args: None
    active = driver.CudaDriver()
    active.get_current_device = active.get_current_stream = lambda *args: 0
    triton.runtime.driver.set_active(active)

    @triton.jit
    def fill(x):
        tl.store(x, 1.0)

    kernel = fill.warmup(torch.float32, grid=(1,))
    # As if one of inductor's processes had built it, with a later ptxas.
    kernel.asm["ptx"] = re.sub(r"[.]version .*", ".version 99.0", kernel.asm["ptx"])
    kernel._init_handles()
    assert active.utils.get_device_properties(0)["max_shared_mem"] == 101_376
    assert ".target sm_89" in kernel.asm["ptx"]
    assert loaded == ["sm_90a"]
"""


def test_triton_builds_for_the_card_and_loads_for_the_gpu(torch, triton, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    folders = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR"), str(tmp_path))
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
