"""A worker's part: using the device that it was given, and taking turns on it."""

import os
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import pytest

from pytest_gpulaunch import roles
from pytest_gpulaunch.devices import Machine, use_machines, use_this_machine
from pytest_gpulaunch.fleet.assignment import companions
from pytest_gpulaunch.fleet.messages import Collected, Gates, Handover, Request
from pytest_gpulaunch.fleet.visible_devices import VISIBLE, VisibleDevices
from pytest_gpulaunch.gating.directives import is_exclusive
from pytest_gpulaunch.gating.per_device import device_id_of, run_per_device
from pytest_gpulaunch.gating.requirements import DeviceCount, Memory
from pytest_gpulaunch.gating.skipping import GATE, Gate
from pytest_gpulaunch.isolation.relay import run_in_child
from pytest_gpulaunch.reporting.results import RESULTS


def start(config: pytest.Config, handover: Handover) -> None:
    if roles.is_child(config):
        use_this_machine(config)
    else:
        try:
            handover["kinds"], kind = handover["channel"].receive()
        except EOFError:
            pytest.exit("the controller did not start the run")
        config.pluginmanager.register(_Worker(config, handover, kind), "gpulaunch-worker")
    run_per_device(config, handover["kinds"])


class _Worker:
    def __init__(self, config: pytest.Config, handover: Handover, kind: str | None) -> None:
        self._channel: Any = handover["channel"]
        self._kind = kind
        self._visible = visible = VisibleDevices.from_json(handover["visible"])
        self._requests: dict[pytest.Item, Request] = {}
        self._positions: list[int] = []
        """This worker's device, then those that a test on several would also get."""
        system, position = visible.system, handover["position"]
        if position is not None:
            # Only a child process can see more devices, and Windows has none.
            others = companions(visible.devices, position) if os.name == "posix" else []
            self._positions = [position, *others]
            in_order = enumerate(visible.devices[each] for each in self._positions)
            system = replace(system, devices=tuple(replace(d, index=i) for i, d in in_order))
            # A conftest may have put the caller's whole list back.
            os.environ[VISIBLE] = visible.names[position]
        use_machines(config, [Machine.of(system)])

    # This comes after the tests are gated, and before xdist sends its list of them.
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        gates = Gates(skipped={}, for_other_kinds=[])
        for index, item in enumerate(session.items):
            gate = item.stash.get(GATE, None)
            if device_id_of(item) not in (None, self._kind):
                gates["for_other_kinds"].append(index)
            if gate and gate.skip_reason:
                gates["skipped"][index] = gate.skip_reason
            elif gate:
                self._requests[item] = self._prepare(item, gate)
        # Most suites claim nothing, and then no test has to ask.
        if not any(is_exclusive(item) for item in session.items if GATE in item.stash):
            self._requests = {item: each for item, each in self._requests.items() if each["memory"]}
        self._channel.send(Collected(gates=gates, labels=session.config.stash[RESULTS].expected))

    def _prepare(self, item: pytest.Item, gate: Gate) -> Request:
        counts = (each.count for each in gate.requirements if isinstance(each, DeviceCount))
        sizes = (each.size.bytes for each in gate.requirements if isinstance(each, Memory))
        positions = self._positions[: max(counts, default=1)]
        if len(positions) > 1:
            run_in_child(item, {VISIBLE: ",".join(self._visible.names[each] for each in positions)})
        return Request(
            positions=positions,
            memory=int(max(sizes, default=0)),
            exclusive=is_exclusive(item),
        )

    # Outermost, so that the wait does not count against any time limit.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if item not in self._requests:
            return (yield)
        self._channel.send(self._requests[item])
        try:
            self._channel.receive()
            return (yield)
        finally:
            self._channel.send(None)
