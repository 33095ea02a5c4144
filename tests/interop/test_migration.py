"""The migration in docs/mosquitto.md, run with the commands and settings from that page."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from clients import HOST, TIMEOUT, V5, Message, Mosquitto, Paho, run_command
from conftest import BINARY, Weirmq
from remote import RemoteBroker, find_free_port

MIGRATION_GUIDE = (Path(__file__).parents[2] / "docs/mosquitto.md").read_text()

ACL = """
user ann
topic #
topic $aws/#
topic $lone
topic deny payroll/#
"""

LOGIN_OPTIONS = ["-u", "ann", "-P", "secret"]

PROPERTIES = {
    "ContentType": "text/plain",
    "CorrelationData": b"\0\xff",
    "PayloadFormatIndicator": 1,
    "ResponseTopic": "reply/here",
    "UserProperty": [("z", "1"), ("a", "2")],
}

# At each QoS, the message count exceeds the sum of Mosquitto's queue and in-flight limits.
PLAIN_MESSAGES = [Message(f"site/{n}/état", b"\0\xff\n%d" % n, n % 3, True) for n in range(4500)]
DOLLAR_MESSAGE = Message("$aws/things/a", b"shadow", 1, True)
PROPERTIES_MESSAGE = Message("described", b"text", 2, True)
DENIED_MESSAGE = Message("payroll/ann", b"42", 1, True)


@pytest.fixture
def old_broker(tmp_path):
    """The Mosquitto to migrate from, with `tmp_path` as its file system root."""
    for directory in ["etc/mosquitto", "var/lib/mosquitto"]:
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "etc/mosquitto/acl").write_text(ACL)
    run_command("mosquitto_passwd", "-b", "-c", tmp_path / "etc/mosquitto/passwd", "ann", "secret")
    remote = RemoteBroker(tmp_path / "var/lib/mosquitto")
    yield remote
    remote.kill()


def publish_retained(old_broker, *messages, **properties):
    client = Paho(old_broker.port, V5)
    client.publish(*messages, **properties)
    client.disconnect()


def run_migration(root, stop_condition):
    """Runs the guide's steps in `root`/new.

    Retries the check step until it passes or the shell command `stop_condition` succeeds.
    Returns that directory and the lines of stdout.
    """
    *setup_steps, check_step, final_step = re.findall(
        r"```sh\n(.*?)```", MIGRATION_GUIDE, re.DOTALL
    )
    script = "\n".join(
        [*setup_steps, f"until {{\n{check_step}}} || {stop_condition}; do :; done", final_step]
    )
    script = re.sub(r"/etc/|/var/", rf"{root}\g<0>", script)
    first_port, second_port = find_free_port(), find_free_port()
    script = script.replace("11883", str(first_port)).replace("11884", str(second_port))
    (directory := root / "new").mkdir()
    path = f"{BINARY.parent}:{os.environ['PATH']}:/usr/sbin"
    with subprocess.Popen(
        ["bash", "-c", script],
        cwd=directory,
        env={"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            return directory, shell.communicate(timeout=3 * TIMEOUT)[0].splitlines()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def test_the_migration_copies_the_users_the_acl_and_every_retained_message(old_broker, tmp_path):
    publish_retained(old_broker, *PLAIN_MESSAGES, DOLLAR_MESSAGE, DENIED_MESSAGE)
    publish_retained(old_broker, PROPERTIES_MESSAGE, MessageExpiryInterval=3600, **PROPERTIES)
    assert old_broker.stop() == 0

    directory, output = run_migration(tmp_path, stop_condition="false")
    assert output[-2:] == ["4503 of 4503", "whole"]

    (settings,) = re.findall(r"```toml\n(.*?)```", MIGRATION_GUIDE, re.DOTALL)
    settings = settings.replace("0.0.0.0:1883", f"{HOST}:0")
    settings = settings.replace("[auth]", "[auth]\nallow_anonymous = true")
    with (directory / "acl").open("r+") as acl:  # The Paho client subscribes anonymously.
        acl.write("topic read described\n" + ACL)
    new_broker = Weirmq(directory, settings)
    ann = Mosquitto(new_broker.port, V5, *LOGIN_OPTIONS)
    try:
        subscriber = ann.subscribe("-q", 2, "-t", "#", "-t", "$aws/#")
        expected = [*PLAIN_MESSAGES, DOLLAR_MESSAGE, PROPERTIES_MESSAGE]
        assert sorted(subscriber.receive(len(expected))) == sorted(expected)
        assert (
            "bad user name or password"
            in Mosquitto(new_broker.port, V5, *LOGIN_OPTIONS[:3], "x").expect_refusal().lower()
        )

        anonymous_client = Paho(new_broker.port, V5)
        anonymous_client.subscribe(PROPERTIES_MESSAGE.topic, 2)
        properties = anonymous_client.receive_properties()
        anonymous_client.disconnect()
        assert 3000 < properties.pop("MessageExpiryInterval") <= 3600
        assert properties == PROPERTIES
    finally:
        ann.close()
        assert new_broker.stop() == 0


def test_the_migration_check_reports_a_missing_topic(old_broker, tmp_path):
    publish_retained(
        old_broker, DOLLAR_MESSAGE, PROPERTIES_MESSAGE, Message("$lone", b"on", 1, True)
    )
    assert old_broker.stop() == 0
    _, output = run_migration(tmp_path, stop_condition='[ "$have of $want" = "2 of 3" ]')
    assert output[-1] == "2 of 3"
