"""Fixtures that start a broker for each test and parametrize the test by protocol version.

WEIRMQ_BINARY is the path of the binary to test. The default is the output of `cargo build`.
"""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from clients import HOST, VERSIONS, Mosquitto, Paho, Process
from pki import CertificateAuthority

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("WEIRMQ_BINARY", ROOT / "target/debug/weirmq")).resolve()


class Weirmq(Process):
    """A broker process with its store in `directory`. Without `config`, it has one listener."""

    def __init__(self, directory, config=None):
        self._directory = directory
        self._arguments = ["--listen", f"{HOST}:0"]
        if config is not None:
            (directory / "weirmq.toml").write_text(config)
            self._arguments = ["--config", "weirmq.toml"]
        self._start()

    def _start(self):
        command = [BINARY, *self._arguments]
        super().__init__(command, cwd=self._directory, env={"WEIRMQ_LOG__FORMAT": "json"})
        self.port = self.read_next_port()

    def read_next_port(self):
        """Returns the port of the next listener in the log, or None for a Unix socket."""
        port = self.wait_for_event("listening")["address"].rpartition(":")[2]
        return int(port) if port.isdigit() else None

    def wait_for_event(self, message):
        """Consumes the log up to the next event with `message`, and returns that event."""
        return json.loads(self.wait_for_line(f'"message":"{message}"'))

    def kill_and_restart(self):
        """Sends SIGKILL, and restarts the broker on a new ephemeral port."""
        self.kill()
        self._start()


@pytest.fixture(params=VERSIONS, ids=lambda version: version.weirmq)
def version(request):
    return request.param


@pytest.fixture
def config():
    """The text of the broker's config file. None unless a module or a test overrides it."""


@pytest.fixture
def broker(tmp_path, config):
    """A running broker, which must exit with status 0 at teardown."""
    process = Weirmq(tmp_path, config)
    yield process
    assert process.stop() == 0


@pytest.fixture(scope="session")
def ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture
def port(broker):
    return broker.port


@pytest.fixture
def connect_paho(port, version):
    """A factory for connected Paho clients. `port` and `version` default to the fixtures."""
    with ExitStack() as cleanup:

        def connect(*arguments, port=port, version=version, **options):
            client = Paho(port, version, *arguments, **options)
            cleanup.callback(client.disconnect)
            return client

        yield connect


@pytest.fixture
def make_mosquitto(port, version):
    """A factory for `Mosquitto` wrappers. `endpoint` defaults to the broker's first listener."""
    with ExitStack() as cleanup:

        def create_mosquitto(*options, endpoint=port):
            return cleanup.enter_context(closing(Mosquitto(endpoint, version, *options)))

        yield create_mosquitto


@pytest.fixture
def mosquitto(make_mosquitto):
    return make_mosquitto()
