"""One end of a socket between two of a run's processes. Both are ours, so messages are pickled."""

import contextlib
import os
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from os import read, write  # A test may mock those of `os`.
from pickle import HIGHEST_PROTOCOL, dumps, loads
from typing import Any

_LENGTH = struct.Struct("Q")
_MOST_DESCRIPTORS = 2


class Link:
    """`multiprocessing`'s connection takes several times as long to import, poll and send."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, True)  # A project may have set a timeout for new sockets.
        self.descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    @classmethod
    def pair(cls) -> tuple["Link", "Link"]:
        one, other = socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def send(self, message: object) -> None:
        data = dumps(message, HIGHEST_PROTOCOL)
        rest = memoryview(_LENGTH.pack(len(data)) + data)
        while rest:
            rest = rest[write(self.descriptor, rest) :]

    def receive(self) -> Any:
        """Raises `EOFError` or `ConnectionError` if the other end is closed."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return loads(self._read(length))

    def has_data(self, within: float) -> bool:
        """Its end counts too."""
        return bool(self._poll.poll(1000 * within))

    def discard(self) -> bool:
        """Wait for some bytes, whole messages or not. Returns false at the end."""
        return bool(read(self.descriptor, 2**16))

    def send_descriptors(self, links: Sequence["Link"]) -> None:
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

    def _read(self, length: int) -> bytes:
        parts = []
        while length:
            parts.append(part := read(self.descriptor, min(length, 2**20)))
            if not part:
                raise EOFError
            length -= len(part)
        return b"".join(parts)

    @contextlib.contextmanager
    def _socket(self) -> Iterator[Any]:
        ours = socket.SocketType(fileno=self.descriptor)
        try:
            ours.setblocking(True)
            yield ours
        finally:
            ours.detach()
