"""Interoperability with mosquitto_pub and mosquitto_sub."""

import random

import pytest

from clients import Message

parametrize_all_qos = pytest.mark.parametrize("qos", [0, 1, 2])


@parametrize_all_qos
def test_lines_arrive_in_order(mosquitto, qos):
    subscriber = mosquitto.subscribe("-t", "numbers", "-q", qos)
    lines = [b"%d" % number for number in range(500)]
    mosquitto.publish("-t", "numbers", "-q", qos, "--stdin-line", stdin=b"\n".join(lines) + b"\n")
    assert subscriber.receive(len(lines)) == [Message("numbers", line, qos) for line in lines]


@parametrize_all_qos
def test_a_large_binary_payload_arrives_intact(mosquitto, qos):
    subscriber = mosquitto.subscribe("-t", "firmware", "-q", qos)
    payload = random.Random(0).randbytes(3 << 20)
    mosquitto.publish("-t", "firmware", "-q", qos, "--stdin-file", stdin=payload)
    assert subscriber.receive() == [Message("firmware", payload, qos)]


def test_wildcard_filters_receive_only_matching_topics(mosquitto):
    subscriber = mosquitto.subscribe("-t", "home/+/heat", "-t", "car/#", "-q", 1)
    for topic in ["home/hall/light", "home/hall/heat", "home/heat", "car", "cart", "car/a/b"]:
        mosquitto.publish("-t", topic, "-q", 1, "-m", "on")
    topics = [message.topic for message in subscriber.receive(3)]
    assert topics == ["home/hall/heat", "car", "car/a/b"]


def test_a_new_subscriber_receives_the_last_retained_message(mosquitto):
    for value in ["old", "new"]:
        mosquitto.publish("-t", "state", "-q", 1, "--retain", "-m", value)
    assert mosquitto.subscribe("-t", "#", "-q", 1).receive() == [
        Message("state", b"new", 1, retain=True)
    ]


@parametrize_all_qos
def test_the_will_of_a_killed_client_is_published(mosquitto, qos):
    observer = mosquitto.subscribe("-t", "status", "-q", 2)
    will = ["--will-topic", "status", "--will-payload", "gone", "--will-qos", qos, "--will-retain"]
    mosquitto.subscribe("-t", "commands", *will).kill()
    assert observer.receive() == [Message("status", b"gone", qos)]
    late_subscriber = mosquitto.subscribe("-t", "status", "-q", 2)
    assert late_subscriber.receive() == [Message("status", b"gone", qos, retain=True)]


@pytest.mark.parametrize("qos", [1, 2])
def test_a_persistent_session_receives_queued_messages(mosquitto, qos):
    session = ["--id", "device", "--disable-clean-session", "-t", "commands", "-q", qos]
    mosquitto.subscribe(*session).kill()
    for command in ["open", "close"]:
        mosquitto.publish("-t", "commands", "-q", qos, "-m", command)
    queued_messages = [Message("commands", b"open", qos), Message("commands", b"close", qos)]
    assert mosquitto.start_subscriber(*session).receive(2) == queued_messages


@parametrize_all_qos
def test_mosquitto_and_paho_exchange_messages(mosquitto, connect_paho, qos):
    subscriber, client = mosquitto.subscribe("-t", "reply", "-q", qos), connect_paho()
    client.subscribe("request", qos)
    mosquitto.publish("-t", "request", "-q", qos, "-m", "ping")
    assert client.receive() == [Message("request", b"ping", qos)]
    client.publish(Message("reply", b"pong", qos))
    assert subscriber.receive() == [Message("reply", b"pong", qos)]
