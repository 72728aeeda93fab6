"""One run, in a process of its own. It gets ready, and then times its rows when it is told to."""

import contextlib
import io
import os
import random
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pytest
from contenders import BATCH, SOURCE, Bench, N, Rows

import launchlib as ll


def check(bench: Bench, rows: Rows) -> None:
    x, y, usual_out = bench.arrays
    for name, row in rows.items():
        out = usual_out if row.out is None else row.out
        out.copy_from(np.full(N, np.nan, "f4"))
        row.batch()
        np.testing.assert_allclose(out.to_numpy(), 2 * x.to_numpy() + y.to_numpy(), err_msg=name)


def measure(bench: Bench, rows: Rows, rounds: int) -> dict[str, list[float]]:
    """Microseconds a launch, for each batch. Shuffling lets drift hit all alike."""
    times: dict[str, list[float]] = {name: [] for name in rows}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(rows), len(rows)):
            batch, start = rows[name].batch, time.perf_counter()
            batch()
            times[name].append((time.perf_counter() - start) / BATCH * 1e6)
            bench.ctx.synchronize()
    return times


def resident_kib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


def growth_kib(rows: Rows, launches: int) -> int:
    ours = [row.batch for name, row in rows.items() if name.startswith(("bound", "ll."))]
    before = resident_kib()
    for index in range(launches // BATCH):
        ours[index % len(ours)]()
    return resident_kib() - before


def serve(parent: Connection, make_rows) -> None:
    with ll.Context() as ctx:
        data = np.random.default_rng(0).random((3, N), "f4")
        bench = Bench(ctx, ctx.compile(SOURCE), ctx.stream(), tuple(map(ctx.to_device, data)))
        rows = make_rows(bench)
        check(bench, rows)
        parent.send(f"{ctx.device.name}, driver {ctx.device.driver_version}")
        rounds, launches = parent.recv()
        times = measure(bench, rows, rounds)
        growth = growth_kib(rows, launches)
        check(bench, rows)
        baselines = {name: row.baseline for name, row in rows.items()}
        parent.send({"times": times, "baselines": baselines, "growth": growth})
        parent.recv()  # Ending now would disturb the next run.


def serve_in_a_test(parent: Connection, make_rows) -> None:
    class Job:
        @pytest.fixture
        def job(self):
            return lambda: serve(parent, make_rows)

    test = Path(__file__).with_name("under_gpu_flag.py")
    with contextlib.redirect_stdout(io.StringIO()) as output:
        failed = pytest.main(
            ["--gpu", "-c", os.devnull, "-p", "no:cacheprovider", str(test)], [Job()]
        )
    if failed:
        sys.exit(output.getvalue())
