"""A loopback server that behaves as slmPy's does, down to accepting only one client."""

import socket
import struct
import threading
import zlib
from contextlib import suppress

import numpy as np


class SlmpyServer:
    def __init__(self, panel, decompress=zlib.decompress, port=0):
        self.frame, self.silent = None, False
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
        with self._client as client, client.makefile("rb") as stream, suppress(OSError):
            while not self._closing.is_set() and (header := stream.read(4)):
                data = stream.read(*struct.unpack("i", header))
                try:
                    self.frame = np.frombuffer(self._decompress(data), np.uint8).reshape(self._panel)
                except (ValueError, zlib.error):
                    client.sendall(b"err")
                    continue
                for part in () if self.silent else (b"do", b"ne"):  # TCP may split the answer
                    client.sendall(part)
