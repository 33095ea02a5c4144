"""A step of the wall clock, made with libfaketime, neither shortens nor extends an expiry."""

import time
from pathlib import Path

import pytest

from clients import HOST, V5, Message, Process
from conftest import BINARY, Weirmq

HOUR_SECONDS = 3600
# Seconds for which each test lets its messages age before the step.
MESSAGE_AGE_SECONDS = 1
CORRECT, SLOW, FAST, NEAR_1970 = "+0", "-2h", "+2h", f"-{int(time.time()) - 60}"

parametrize_clock_steps = pytest.mark.parametrize(
    ("offset_before", "offset_after"),
    [(SLOW, CORRECT), (NEAR_1970, CORRECT), (FAST, CORRECT), (CORRECT, NEAR_1970)],
    ids=["slow-to-correct", "1970-to-correct", "fast-to-correct", "correct-to-1970"],
)


class FakeClockWeirmq(Weirmq):
    """A broker process with a fake wall clock and the real monotonic clock."""

    def __init__(self, directory, offset):
        self._offset_file = directory / "clock-offset"
        self.set_clock_offset(offset)
        super().__init__(directory)

    def _start(self):
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        assert libraries, "libfaketime is missing: install the Debian package faketime"
        environment = {
            "WEIRMQ_LOG__FORMAT": "json",
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_TIMESTAMP_FILE": str(self._offset_file),
            "FAKETIME_NO_CACHE": "1",
        }
        Process.__init__(
            self, [BINARY, "--listen", f"{HOST}:0"], cwd=self._directory, env=environment
        )
        self.port = self.read_next_port()

    def set_clock_offset(self, offset):
        """Replaces the file atomically, because the broker may read it at any time."""
        temporary_file = self._offset_file.with_suffix(".new")
        temporary_file.write_text(f"{offset}\n")
        temporary_file.replace(self._offset_file)

    def step_while_running(self, offset):
        self.set_clock_offset(offset)

    def step_then_restart(self, offset):
        self.set_clock_offset(offset)
        assert self.stop() == 0
        self._start()

    def step_then_kill(self, offset):
        self.set_clock_offset(offset)
        self.kill_and_restart()

    def step_while_stopped(self, offset):
        assert self.stop() == 0
        self.set_clock_offset(offset)
        self._start()


@pytest.fixture
def version():
    return V5


@pytest.fixture
def broker(tmp_path, offset_before):
    process = FakeClockWeirmq(tmp_path, offset_before)
    yield process
    assert process.stop() == 0


def assert_expiry_reflects_age(client):
    remaining_seconds = client.receive_properties()["MessageExpiryInterval"]
    assert HOUR_SECONDS - 120 < remaining_seconds <= HOUR_SECONDS - MESSAGE_AGE_SECONDS


@parametrize_clock_steps
@pytest.mark.parametrize(
    "step_clock",
    [
        FakeClockWeirmq.step_while_running,
        FakeClockWeirmq.step_then_restart,
        FakeClockWeirmq.step_then_kill,
        FakeClockWeirmq.step_while_stopped,
    ],
)
def test_sessions_and_messages_keep_their_expiry(broker, connect_paho, offset_after, step_clock):
    device = connect_paho("device", persistent=True)
    device.subscribe("queued", 1)
    device.disconnect()
    queued = [Message("queued", b"%d" % number, 1) for number in range(100)]
    retained = Message("retained", b"on", 1, retain=True)
    connect_paho().publish(*queued, retained, MessageExpiryInterval=HOUR_SECONDS)
    time.sleep(MESSAGE_AGE_SECONDS)

    step_clock(broker, offset_after)

    device = connect_paho("device", persistent=True, port=broker.port)
    assert device.session_present
    assert_expiry_reflects_age(device)
    assert device.receive(99) == queued[1:]
    device.subscribe("retained", 1)
    assert_expiry_reflects_age(device)
