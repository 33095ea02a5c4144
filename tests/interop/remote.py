"""A remote Mosquitto broker for bridge tests, and a TCP proxy for fault injection."""

import getpass
import socket
import threading
from contextlib import suppress

from clients import HOST, Process, find_daemon

CONFIG = """
user {user}
listener {port} {host}
allow_anonymous true
persistence true
log_type notice
log_type information
log_type subscribe
set_tcp_nodelay true
"""


def find_free_port():
    """Returns an unused TCP port, because Mosquitto interprets port 0 as a Unix socket."""
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class RemoteBroker(Process):
    """Mosquitto, with its database in `directory` and `extra_config` appended to its config."""

    def __init__(self, directory, extra_config=""):
        self.port, self._directory = find_free_port(), directory
        config = CONFIG.format(user=getpass.getuser(), port=self.port, host=HOST)
        (directory / "mosquitto.conf").write_text(config + extra_config)
        self.start()

    def start(self):
        super().__init__([find_daemon("mosquitto"), "-c", "mosquitto.conf"], cwd=self._directory)
        self.wait_for_line(" running")


class TcpProxy:
    """Forwards TCP connections to `target_port`."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._discarding_sockets = [], set()
        self._lock = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept_connections, daemon=True)
        self._acceptor.start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                try:
                    target_socket = socket.create_connection((HOST, self._target_port))
                except ConnectionError:
                    client_socket.close()
                    continue
                with self._lock:
                    self._sockets += [client_socket, target_socket]
                for socket_pair in [(client_socket, target_socket), (target_socket, client_socket)]:
                    threading.Thread(
                        target=self._forward_data, args=socket_pair, daemon=True
                    ).start()

    def _forward_data(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._discarding_sockets:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def discard_traffic(self):
        """Discards all further data on the open connections. New connections are unaffected."""
        with self._lock:
            self._discarding_sockets.update(self._sockets)

    def shut_down_connections(self):
        with self._lock:
            for sock in self._sockets:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self.shut_down_connections()
        for sock in [self._listener, *self._sockets]:
            sock.close()
