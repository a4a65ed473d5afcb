"""Messages between the worker, a keeper and a forker, which trust each other."""

import pickle
import socket
import struct
from typing import Any

HEADER = struct.Struct("Q")


def framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def send(peer: socket.socket, message: object, *descriptors: int) -> None:
    data = framed(message)
    if rest := data[socket.send_fds(peer, [data], descriptors) :]:
        peer.sendall(rest)


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """Returns a message and the descriptor that came with it, if any."""
    data, descriptors, _, _ = socket.recv_fds(peer, HEADER.size, 1)
    (size,) = HEADER.unpack(_completed(peer, data, HEADER.size))
    return pickle.loads(_completed(peer, b"", size)), descriptors


def _completed(peer: socket.socket, data: bytes, size: int) -> bytes:
    while len(data) < size:
        if not (chunk := peer.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += chunk
    return data
