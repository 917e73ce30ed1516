"""A loopback server that behaves as slmPy's does, down to accepting only one client.

Its timer runs while it waits for a frame. Once that is up, it answers `err` to every further piece,
and then shows it and answers `done` all the same. It dies of a frame that it cannot show.
"""

import socket
import struct
import threading
import time
import zlib
from contextlib import suppress

import numpy as np


class SlmpyServer:
    def __init__(self, panel, decompress=zlib.decompress, port=0, timeout_s=10, drawing_s=0):
        self.frame, self.silent, self.complaints = None, False, 0
        self._timeout_s, self._drawing_s = timeout_s, drawing_s
        self._panel, self._decompress, self._client = panel, decompress, None
        self._listener = socket.create_server(("127.0.0.1", port))
        self._listener.settimeout(0.02)
        self.port = self._listener.getsockname()[1]
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="slmpy-server")
        self._thread.start()

    def close(self):
        self._closing.set()
        if self._client:
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve(self):
        while self._client is None and not self._closing.is_set():
            with suppress(TimeoutError):
                self._client = self._listener.accept()[0]
        if self._client is None:
            return
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._client as client, suppress(OSError, ValueError, zlib.error, struct.error):
            while not self._closing.is_set():
                data = self._decompress(self._receive(client))
                time.sleep(self._drawing_s)
                self.frame = np.frombuffer(data, np.uint8).reshape(self._panel)
                for part in () if self.silent else (b"do", b"ne"):  # TCP may split the answer
                    client.sendall(part)

    def _receive(self, client):
        began_s, data = time.monotonic(), client.recv(4096)
        (size,), data = struct.unpack("i", data[:4]), data[4:]
        while len(data) < size and (piece := client.recv(65536)):
            data += piece
            if time.monotonic() - began_s > self._timeout_s:
                self.complaints += 1
                client.sendall(b"err")
        return data
