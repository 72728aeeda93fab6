"""Other libraries' streams and captures, by what reaches the stand-in driver."""

import itertools
import types
import weakref

import lookalikes
import numpy as np
import pytest
from kernels import SAXPY

import launchlib as ll
from launchlib.backend.driver import call, load_driver
from launchlib.runtime.foreign_streams import is_lasting

PARAMS = ll.LaunchParams(1, 32)
BUSY = {"cuStreamQuery": 600, "cuEventQuery": 600}


class Theirs:
    """A stream that its library may destroy at any time."""

    def __init__(self, handle=None):
        self.handle = handle or int(call(load_driver().cuStreamCreate, 1))

    def __cuda_stream__(self):
        return 0, self.handle

    def close(self):
        call(load_driver().cuStreamDestroy, self.handle)
        self.handle = 0


def begin_capture(stream):
    cu = load_driver()
    call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)


def saxpy_and_array():
    ctx = ll.Context().__enter__()
    return ctx, ctx.compile(SAXPY).kernel("saxpy"), ctx.zeros(4, "f4")


def go_on_after_its_end():
    ctx, kernel, x = saxpy_and_array()
    theirs, temporary = Theirs(), lookalikes.CuPyArray(np.zeros(4, "f4"))
    handle, alive, run = theirs.handle, weakref.ref(temporary), kernel.bind(PARAMS, theirs)
    run(1.0, temporary, x, x, 4)
    run(1.0, x, x, x, 4)
    del temporary
    theirs.close()
    with pytest.raises(ll.ClosedError, match="Theirs has been closed"):
        run(1.0, x, x, x, 4)
    follower = x.__cuda_array_interface__["stream"]
    kernel.launch(PARAMS, None, 1.0, x, x, None, 4)
    ctx.zeros(4, "f4")
    assert alive()
    ctx.close()
    assert not alive()
    return handle, follower


def test_a_stream_that_its_owner_destroyed_is_never_touched_again(on_each_path):
    result = on_each_path(go_on_after_its_end, fail=BUSY)
    theirs, follower = result.value
    assert [each for each in result.calls if each.get("stream") == theirs][-1]["call"] == (
        "cuStreamDestroy"
    )
    calls = result.calls_to("cuLaunchKernelEx", "cuEventRecord", "cuStreamWaitEvent")
    followed = [("LaunchKernelEx", theirs), ("EventRecord", theirs)]
    assert [(each["call"][2:], each["stream"]) for each in calls[:9]] == [
        *followed * 2,
        *[("StreamWaitEvent", follower)] * 2,  # For the export, and for the launch.
        ("EventRecord", follower),
        ("StreamWaitEvent", 0),
        ("LaunchKernelEx", 0),
    ]
    assert calls[1]["event"] == calls[3]["event"] == calls[4]["event"]


def need_the_follower():
    lookalikes.install()
    ctx, kernel, x = saxpy_and_array()
    theirs, array = Theirs(), lookalikes.CuPyArray(np.zeros(1 << 16, "f4"))
    lookalikes.current.ptr, run = theirs.handle, kernel.bind(PARAMS, theirs)
    run(1.0, None, None, None, 4)
    needs = [ctx._state.release_finished, x.__dlpack__, run._stream.follower.close]
    for need in needs:
        for _ in range(2):
            run(1.0, array, x, x, 4)
        need()
    return theirs.handle


def test_the_follower_waits_for_the_last_launch_before_anything_relies_on_it(on_each_path):
    result = on_each_path(need_the_follower, fail=BUSY)
    names = ("LaunchKernelEx", "EventRecord", "StreamWaitEvent", "StreamQuery", "StreamSynchronize")
    calls = result.calls_to(*(f"cu{name}" for name in names))
    theirs = " ".join(each["call"][2:] for each in calls if each.get("stream") == result.value)
    assert theirs == "LaunchKernelEx" + " LaunchKernelEx EventRecord" * 6
    after_marks = [
        (after["call"], after["event"] == mark["event"])
        for mark, after in itertools.pairwise(calls)
        if mark.get("stream") == result.value != after.get("stream")
    ]
    assert after_marks == [("cuStreamWaitEvent", True)] * 3


def launch_where_no_mark_can_be_left():
    _ctx, kernel, x = saxpy_and_array()
    with pytest.raises(ll.DriverError, match="cuEventRecord failed"):
        kernel.launch(PARAMS, Theirs(), 1.0, x, x, x, 4)


def test_a_failure_to_follow_is_raised_and_the_launch_is_not_repeated(on_each_path):
    result = on_each_path(launch_where_no_mark_can_be_left, fail={"cuEventRecord": 1})
    assert len(result.launches) == 1


def hand_our_stream_back():
    ctx, kernel, x = saxpy_and_array()
    ours = ctx.stream()
    run = kernel.bind(PARAMS, Theirs(ours.handle))
    run(1.0, x, x, x, 4)
    ours.close()
    with pytest.raises(ll.ClosedError):
        run(1.0, x, x, x, 4)


def test_our_own_stream_is_known_in_another_librarys_wrapper(standin):
    assert standin.call(hand_our_stream_back, fail=BUSY).calls_to("cuStreamWaitEvent") == []


def launch_twice_on_a_threads_stream():
    _ctx, kernel, x = saxpy_and_array()
    run = kernel.bind(PARAMS, Theirs(2))
    run(1.0, x, x, x, 4)
    run(1.0, x, lookalikes.Tensor(np.zeros(4, "f4")), None, 4)
    return lookalikes.exports


def test_a_threads_default_stream_waits_even_for_itself_as_it_may_be_anothers(on_each_path):
    result = on_each_path(launch_twice_on_a_threads_stream, fail=BUSY)
    calls = result.calls_to("cuLaunchKernelEx", "cuStreamWaitEvent")
    on_it = [each["call"][2:] for each in calls if each["stream"] == 2]
    assert on_it == ["LaunchKernelEx", "StreamWaitEvent", "LaunchKernelEx"]
    assert result.value == [1]


def launch_into_their_capture():
    ctx, kernel, x = saxpy_and_array()
    writer, theirs = ctx.stream(), Theirs()
    kernel.launch(PARAMS, writer, 1.0, x, x, x, 4)
    begin_capture(theirs.handle)
    for _ in range(2):  # The second has nothing to wait for.
        kernel.launch(PARAMS, theirs, 1.0, x, x, x, 4)
    return writer.handle


def test_the_host_waits_for_a_writer_that_another_librarys_capture_cannot(standin):
    result = standin.call(launch_into_their_capture, fail=BUSY)
    assert result.calls_to("cuStreamWaitEvent", "cuEventRecord") == []
    *_, wait, launch, _ = result.calls_to("cuStreamSynchronize", "cuLaunchKernelEx")
    assert (wait["stream"], launch["call"]) == (result.value, "cuLaunchKernelEx")


def wait_for_a_fork_through_a_new_wrapper():
    ctx, kernel, x = saxpy_and_array()
    ours, fork = ctx.stream(), Theirs().handle
    with ours.capture():
        begin_capture(fork)  # The stand-in follows no forks.
        kernel.launch(PARAMS, Theirs(fork), 1.0, x, x, x, 4)
        ours.wait(Theirs(fork))
    return ours.handle


def test_a_stream_stays_in_a_capture_whichever_object_wraps_it(standin):
    result = standin.call(wait_for_a_fork_through_a_new_wrapper)
    assert {each["stream"] for each in result.calls_to("cuStreamWaitEvent")} == {result.value}


def exported_stream():
    ctx, kernel, x = saxpy_and_array()
    kernel.launch(PARAMS, ctx.stream(), 1.0, x, x, x, 4)
    return x.__cuda_array_interface__["stream"]


def test_the_array_interface_names_no_stream_once_the_writer_has_finished(standin):
    assert standin.call(exported_stream).value is None


def cupy_stream(name, **attributes):
    return type(name, (), {"__module__": "cupy.cuda.stream", **attributes})()


@pytest.mark.parametrize(
    ("stream", "handle", "lasts"),
    [
        (None, 0, True),
        (types.SimpleNamespace(stream_id=3), 0x7000, True),
        (types.SimpleNamespace(stream_id=0x7000), 0x7000, False),
        (cupy_stream("Stream"), 0x7000, True),
        (cupy_stream("Stream"), 2, False),
        (cupy_stream("Stream", _foreign_stream_ref=object()), 0x7000, False),
        (cupy_stream("ExternalStream"), 0x7000, False),
        (object(), 0x7000, False),
    ],
)
def test_only_a_stream_that_its_object_keeps_alive_is_trusted_to_last(stream, handle, lasts):
    assert is_lasting(stream, handle) is lasts
