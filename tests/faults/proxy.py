"""A TCP proxy on loopback that can stop forwarding without closing anything."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self._target, self._listener = ("127.0.0.1", target_port), socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._silence = [self._listener], threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def fall_silent(self):
        self._silence.set()

    def take_new_connections(self):
        """Those that were open stay silent for ever, as after a failover."""
        self._silence = threading.Event()

    def point_at(self, port):
        """New connections go to another server, as when a name's address changes."""
        self._target = ("127.0.0.1", port)

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_forward, args=(source, sink, self._silence), daemon=True).start()


def _forward(source, sink, silence):
    with suppress(OSError):
        while data := source.recv(65536):
            if not silence.is_set():
                sink.sendall(data)
        if not silence.is_set():
            sink.shutdown(socket.SHUT_WR)
