"""The source of a Triton matmul whose shared memory grows with its tile."""

MATMUL = """
import torch, triton, triton.language as tl

@triton.jit
def matmul_kernel(a, b, c, N, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    k, total = tl.arange(0, BK), tl.zeros((BM, BN), tl.float32)
    for at in range(0, N, BK):
        rows = tl.load(a + m * N + at + k[None, :])
        total += tl.dot(rows, tl.load(b + (at + k[:, None]) * N + n))
    tl.store(c + m * N + n, total.to(tl.float16))
"""
