"""Waits for the device that give way to Ctrl-C.

Python runs no signal handler while its main thread is in a driver call. So that thread polls,
which costs a short wait little, and makes the call once it has nothing left to wait for. After a
while, or where nothing can be polled, it has another thread make the call.
These functions return the driver's status, and never initialise CUDA.
"""

import _thread
import functools
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from launchlib.backend.driver import import_bindings

DriverFunction = Callable[..., tuple[Any, ...]]

_NOT_READY = 600
_EVENT_WITHOUT_TIMING = 2
_PER_THREAD_STREAM = 2
_POLLING_SECONDS = 0.01

_interrupted = False
_abandoned: list[_thread.LockType] = []


def was_interrupted() -> bool:
    """Whether the program is on its way out after Ctrl-C, so that cleaning up must not wait.

    That lasts until it has seen a wait through, or allocates again.
    """
    if isinstance(sys.exception(), KeyboardInterrupt):
        note_interrupt()
    return _interrupted


def has_abandoned_calls() -> bool:
    """Whether an interrupted call goes on in its thread, and so may still be using any handle."""
    if _abandoned:
        _abandoned[:] = [each for each in _abandoned if each.locked()]
    return bool(_abandoned)


def note_interrupt(interrupted: bool = True) -> None:
    global _interrupted
    _interrupted = interrupted


def wait_for_context(spare_events: list[Any] | None = None) -> int:
    """`cuCtxSynchronize`, for the current context.

    An event is left in `spare_events` for the next such wait. The caller destroys it in the end.
    """
    cu = import_bindings()
    if _can_record_contexts() and _hears_signals():
        failed, event = (
            (0, spare_events.pop()) if spare_events else cu.cuEventCreate(_EVENT_WITHOUT_TIMING)
        )
        if not failed:
            try:
                if not cu.cuCtxRecordEvent(cu.cuCtxGetCurrent()[1], event)[0]:
                    status = _poll(cu.cuEventQuery, event, _POLLING_SECONDS)
                    if status != _NOT_READY:
                        return status or int(cu.cuCtxSynchronize()[0])
            finally:
                (cu.cuEventDestroy if spare_events is None else spare_events.append)(event)
    return wait_in_thread(cu.cuCtxSynchronize)


def wait_by_polling(synchronize: DriverFunction, query: DriverFunction, handle: object) -> int:
    """`synchronize(handle)`, for a stream or an event. It is still called, to flush `printf`."""
    # To another thread, that handle would mean its own stream.
    seconds = math.inf if handle == _PER_THREAD_STREAM else _POLLING_SECONDS
    status = _poll(query, handle, seconds) if _hears_signals() else 0
    if status == _NOT_READY:
        return wait_in_thread(synchronize, handle)
    return status or int(synchronize(handle)[0])


def wait_in_thread(function: DriverFunction, *args: object) -> int:
    """Any blocking call, in the current context. After an interrupt it goes on unwatched."""
    if not _hears_signals():
        return int(function(*args)[0])
    cu, finished = import_bindings(), threading.Lock()
    context = cu.cuCtxGetCurrent()[1]
    outcome: list[int | Exception] = []

    def work() -> None:
        try:
            # In any other mode, the call would spoil a strict capture on another thread.
            relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            cu.cuThreadExchangeStreamCaptureMode(relaxed)
            outcome.append(int(cu.cuCtxSetCurrent(context)[0] or function(*args)[0]))
        except Exception as error:
            outcome.append(error)
        finally:
            finished.release()

    finished.acquire()
    try:
        # Unlike a `threading.Thread`, it is never joined, nor counted as one of the user's.
        _thread.start_new_thread(work, ())
    except RuntimeError:  # Python is exiting, or the process may have no more threads.
        return int(function(*args)[0])
    try:
        # A signal that lands on another thread does not end an untimed wait.
        while not finished.acquire(timeout=0.05):
            pass
    except BaseException:
        if not outcome:
            _abandoned.append(finished)
        note_interrupt()
        raise
    note_interrupt(False)
    if isinstance(status := outcome.pop(), Exception):
        raise status
    return status


def _poll(query: DriverFunction, handle: object, seconds: float) -> int:
    """The last answer, which is `_NOT_READY` if time ran out."""
    deadline = time.perf_counter() + seconds
    try:
        while (status := query(handle)[0]) == _NOT_READY and time.perf_counter() < deadline:
            pass
    except BaseException:
        note_interrupt()
        raise
    note_interrupt(False)
    return int(status)


def _hears_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing()


@functools.cache
def _can_record_contexts() -> bool:
    failed, address, *_ = import_bindings().cuGetProcAddress(b"cuCtxRecordEvent", 12050, 0)
    return not failed and bool(address)
