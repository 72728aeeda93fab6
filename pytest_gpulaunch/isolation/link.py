"""One end of a socket between two of a run's processes. Both are ours, so messages are pickled."""

import contextlib
import functools
import os
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from os import read, write  # A test may mock those of `os`.
from pickle import dumps, loads
from typing import Any

_LENGTH = struct.Struct("Q")
_MOST_DESCRIPTORS = 2
_CHUNK_BYTES = 2**16
# Every test sends the same few short messages, and nobody changes one.
_LONGEST_USUAL = 140
_loads_usual = functools.lru_cache(16)(loads)


class Link:
    """`multiprocessing`'s connection takes several times as long to import, poll and send."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, True)  # A project may have set a timeout for new sockets.
        self.descriptor = descriptor
        self._unread = bytearray()
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    @classmethod
    def pair(cls) -> tuple["Link", "Link"]:
        one, other = socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def send(self, message: object) -> None:
        self.send_pickled(dumps(message))

    def send_pickled(self, data: bytes) -> None:
        rest = memoryview(_LENGTH.pack(len(data)) + data)
        while rest:
            rest = rest[write(self.descriptor, rest) :]

    def receive(self) -> Any:
        """Raises `EOFError` or `ConnectionError` if the other end is closed."""
        (length,) = _LENGTH.unpack(self._take(_LENGTH.size))
        return (_loads_usual if length <= _LONGEST_USUAL else loads)(self._take(length))

    def has_data(self, within: float) -> bool:
        """Its end counts too."""
        return bool(self._unread or self._poll.poll(1000 * within))

    def discard(self) -> bool:
        """Wait for some bytes, whole messages or not. Returns false at the end."""
        had, self._unread = self._unread, bytearray()
        return bool(had or read(self.descriptor, _CHUNK_BYTES))

    def send_descriptors(self, links: Sequence["Link"]) -> None:
        """Before any message, since reading that would pass over them."""
        with self._socket() as ours:
            socket.send_fds(ours, [b"."], [link.descriptor for link in links])

    def receive_descriptors(self) -> list[int]:
        with self._socket() as ours:
            return socket.recv_fds(ours, 1, _MOST_DESCRIPTORS)[1]

    def stop_sending(self) -> None:
        with self._socket() as ours:
            ours.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _take(self, length: int) -> bytes:
        unread = self._unread
        while len(unread) < length:
            if not (more := read(self.descriptor, _CHUNK_BYTES)):
                raise EOFError
            unread += more
        taken = bytes(unread[:length])
        del unread[:length]
        return taken

    @contextlib.contextmanager
    def _socket(self) -> Iterator[Any]:
        ours = socket.SocketType(fileno=self.descriptor)
        try:
            ours.setblocking(True)
            yield ours
        finally:
            ours.detach()
