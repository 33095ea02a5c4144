"""Access control with a password file from mosquitto_passwd and a Mosquitto-format ACL file."""

import re
import subprocess

import pytest

from clients import HOST, Message, run_command

PASSWORDS = {"ann": "correct horse", "sensor": "gr\u00fcn $7$"}

ACL = """
user ann
topic read devices/#
topic deny devices/+/secret
topic readwrite notes for ann/#

pattern write devices/%u/#
"""


def list_hash_algorithms():
    usage = subprocess.run(["mosquitto_passwd"], capture_output=True, text=True).stdout
    algorithms = sorted(set(re.findall(r"-H (\w[\w-]*)", usage)))
    assert "sha512-pbkdf2" in algorithms
    return algorithms


@pytest.fixture
def hash_algorithm():
    return "sha512-pbkdf2"


@pytest.fixture
def password_file(tmp_path, hash_algorithm):
    file = tmp_path / "passwords"
    file.touch(mode=0o600)
    if hash_algorithm == "converted":
        file.write_text("".join(f"{user}:{password}\n" for user, password in PASSWORDS.items()))
        run_command("mosquitto_passwd", "-U", file)
    else:
        for user, password in PASSWORDS.items():
            run_command("mosquitto_passwd", "-H", hash_algorithm, "-b", file, user, password)
    return file


@pytest.fixture
def config(tmp_path, password_file):
    (tmp_path / "acl").write_text(ACL)
    return f"""
        auth = {{ password_file = '{password_file}', acl_file = 'acl' }}
        listener = [{{ bind = '{HOST}:0' }}]
    """


@pytest.fixture
def make_user_client(make_mosquitto):
    return lambda name: make_mosquitto("-u", name, "-P", PASSWORDS[name])


@pytest.mark.parametrize("hash_algorithm", [*list_hash_algorithms(), "converted"])
def test_each_hash_algorithm_accepts_only_the_correct_password(make_user_client, make_mosquitto):
    subscriber = make_user_client("ann").subscribe("-t", "devices/#", "-q", 1)
    make_user_client("sensor").publish("-t", "devices/sensor/heat", "-q", 1, "-m", "21")
    assert subscriber.receive() == [Message("devices/sensor/heat", b"21", 1)]
    error_output = make_mosquitto("-u", "sensor", "-P", PASSWORDS["ann"]).expect_refusal()
    assert "bad user name or password" in error_output.lower()


def test_an_anonymous_client_is_refused(mosquitto):
    assert "not authori" in mosquitto.expect_refusal().lower()


def test_delivery_requires_write_and_read_permission(broker, make_user_client):
    subscriber = make_user_client("ann").subscribe("-t", "#", "-q", 1)
    for topic in ["devices/other/heat", "devices/sensor/secret", "devices/sensor/heat"]:
        make_user_client("sensor").publish("-t", topic, "-q", 1, "-m", "21")
    make_user_client("ann").publish("-t", "notes for ann/1", "-q", 1, "-m", "hi")
    topics = [message.topic for message in subscriber.receive(2)]
    assert topics == ["devices/sensor/heat", "notes for ann/1"]
    denied_event = broker.wait_for_event("publish denied")
    assert (denied_event["user"], denied_event["topic"]) == ("sensor", "devices/other/heat")


def test_a_subscription_without_read_permission_is_refused(make_user_client):
    make_user_client("sensor").start_subscriber("-t", "devices/#").wait_for_line(
        "All subscription requests were denied"
    )


def test_an_edit_by_mosquitto_passwd_applies_without_a_signal(
    broker, make_user_client, password_file
):
    run_command("mosquitto_passwd", "-D", password_file, "ann")
    assert broker.wait_for_event("reloaded")["what"] == "passwords"
    assert "bad user name or password" in make_user_client("ann").expect_refusal().lower()
    make_user_client("sensor").publish("-t", "devices/sensor/heat", "-q", 1, "-m", "21")
