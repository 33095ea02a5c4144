"""Interoperability with Eclipse Paho's Python client.

To show that a message does not arrive, a test sends a marker after it and expects the marker.
"""

import random

import pytest

from clients import V3_1, VERSIONS, Message

parametrize_all_qos = pytest.mark.parametrize("qos", [0, 1, 2])
parametrize_acknowledged_qos = pytest.mark.parametrize("qos", [1, 2])


def make_numbered_messages(count, qos):
    return [Message("numbers", b"%d" % number, qos) for number in range(count)]


@pytest.mark.parametrize("subscriber_version", VERSIONS, ids=lambda version: version.weirmq)
@pytest.mark.parametrize("granted_qos", [0, 1, 2])
@parametrize_all_qos
def test_a_message_arrives_at_the_lower_qos(connect_paho, qos, granted_qos, subscriber_version):
    subscriber = connect_paho(version=subscriber_version)
    subscriber.subscribe("a/b", granted_qos)
    connect_paho().publish(Message("a/b", b"hello", qos))
    assert subscriber.receive() == [Message("a/b", b"hello", min(qos, granted_qos))]


@parametrize_all_qos
def test_every_subscriber_receives_every_message_in_order(connect_paho, qos):
    subscribers = [connect_paho(), connect_paho()]
    for subscriber in subscribers:
        subscriber.subscribe("numbers", qos)
    messages = make_numbered_messages(2000, qos)
    connect_paho().publish(*messages)
    for subscriber in subscribers:
        assert subscriber.receive(len(messages)) == messages


@parametrize_all_qos
def test_a_large_binary_payload_arrives_intact(connect_paho, qos):
    subscriber = connect_paho()
    subscriber.subscribe("firmware", qos)
    message = Message("firmware", random.Random(0).randbytes(8 << 20), qos)
    connect_paho().publish(message)
    assert subscriber.receive() == [message]


TOPICS = ["a", "a/", "/a", "a/b", "a/b/c", "a//c", "é/b", "$app/b"]


@pytest.mark.parametrize(
    ("topic_filter", "expected_topics"),
    [
        ("#", ["a", "a/", "/a", "a/b", "a/b/c", "a//c", "é/b"]),
        ("a/#", ["a", "a/", "a/b", "a/b/c", "a//c"]),
        ("+", ["a"]),
        ("+/+", ["a/", "/a", "a/b", "é/b"]),
        ("a/+/c", ["a/b/c", "a//c"]),
        ("$app/#", ["$app/b"]),
    ],
)
def test_a_wildcard_filter_receives_only_matching_topics(
    connect_paho, topic_filter, expected_topics
):
    subscriber = connect_paho()
    subscriber.subscribe(topic_filter)
    subscriber.subscribe("marker")
    connect_paho().publish(*(Message(topic, b"") for topic in [*TOPICS, "marker"]))
    received = subscriber.receive(len(expected_topics) + 1)
    assert [message.topic for message in received] == [*expected_topics, "marker"]


def test_a_shared_subscription_delivers_round_robin(connect_paho):
    publisher, members = connect_paho(), [connect_paho(), connect_paho()]
    for member in members:
        member.subscribe("$share/workers/numbers", 1)
    for round_index, message in enumerate(make_numbered_messages(10, 1)):
        publisher.publish(message)
        assert members[round_index % 2].receive() == [message]


def test_unsubscribing_stops_delivery(connect_paho):
    subscriber = connect_paho()
    subscriber.subscribe("a/+")
    subscriber.subscribe("marker")
    subscriber.unsubscribe("a/+")
    connect_paho().publish(Message("a/b", b"unwanted"), Message("marker", b""))
    assert subscriber.receive() == [Message("marker", b"")]


@parametrize_all_qos
def test_a_new_subscriber_receives_the_last_retained_message(connect_paho, qos):
    early_subscriber, late_subscriber = connect_paho(), connect_paho()
    early_subscriber.subscribe("state", qos)
    old, new = Message("state", b"old", qos), Message("state", b"new", qos)
    connect_paho().publish(old._replace(retain=True), new._replace(retain=True))
    assert early_subscriber.receive(2) == [old, new]
    late_subscriber.subscribe("#", qos)
    assert late_subscriber.receive() == [new._replace(retain=True)]


def test_an_empty_payload_deletes_the_retained_message(connect_paho):
    publisher, subscriber = connect_paho(), connect_paho()
    marker = Message("marker", b"kept", 1, retain=True)
    publisher.publish(Message("state", b"on", 1, retain=True), marker)
    publisher.publish(Message("state", b"", 1, retain=True))
    subscriber.subscribe("state", 1)
    subscriber.subscribe("marker", 1)
    assert subscriber.receive() == [marker]


@parametrize_all_qos
def test_a_takeover_closes_the_old_connection_and_publishes_its_will(connect_paho, qos):
    observer = connect_paho()
    observer.subscribe("status", qos)
    will = Message("status", b"gone\x00\xff", qos)
    old_client = connect_paho("device", will=will)
    connect_paho("device")
    old_client.wait_until_closed()
    assert observer.receive() == [will]


def test_disconnect_discards_the_will(broker, connect_paho):
    observer = connect_paho()
    observer.subscribe("status")
    connect_paho("device", will=Message("status", b"gone")).disconnect()
    broker.wait_for_line("client disconnected")
    observer.publish(Message("status", b"marker"))
    assert observer.receive() == [Message("status", b"marker")]


@parametrize_acknowledged_qos
def test_a_persistent_session_receives_queued_messages_in_order(broker, connect_paho, version, qos):
    first = connect_paho("device", persistent=True)
    assert not first.session_present
    first.subscribe("numbers", qos)
    first.disconnect()
    broker.wait_for_line("client disconnected")

    queued_messages = make_numbered_messages(2000, qos)
    connect_paho().publish(Message("numbers", b"QoS 0 is not queued"), *queued_messages)
    second = connect_paho("device", persistent=True)
    assert second.session_present == (version != V3_1)  # 3.1 has no Session Present flag.
    assert second.receive(len(queued_messages)) == queued_messages


def test_unacknowledged_messages_are_redelivered(connect_paho):
    first = connect_paho("device", persistent=True, ack=False)
    first.subscribe("numbers", 1)
    messages = make_numbered_messages(10, 1)
    connect_paho().publish(*messages)
    assert first.receive(10) == messages
    first.disconnect()
    assert connect_paho("device", persistent=True).receive(10) == messages


def test_a_clean_session_discards_the_persistent_session(connect_paho):
    first = connect_paho("device", persistent=True)
    first.subscribe("numbers", 1)
    first.disconnect()
    publisher = connect_paho()
    publisher.publish(*make_numbered_messages(1, 1))

    clean = connect_paho("device")
    assert not clean.session_present
    clean.subscribe("marker", 1)
    publisher.publish(*make_numbered_messages(1, 1), Message("marker", b"", 1))
    assert clean.receive() == [Message("marker", b"", 1)]
