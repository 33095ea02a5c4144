"""MQTT 5 features, tested with Paho and the Mosquitto clients."""

import pytest

from clients import V3_1_1, V5, Message

PROPERTIES = {
    "PayloadFormatIndicator": 1,
    "ContentType": "text/plain",
    "ResponseTopic": "reply",
    "CorrelationData": b"\x00\xff",
    "UserProperty": [("z", "1"), ("a", "2"), ("z", "3")],
}


@pytest.fixture
def version():
    return V5


def test_properties_are_forwarded_to_v5_clients_and_omitted_for_v3_clients(connect_paho):
    v5_subscriber, v3_subscriber = connect_paho(), connect_paho(version=V3_1_1)
    for subscriber in [v5_subscriber, v3_subscriber]:
        subscriber.subscribe("request", 1)
    message = Message("request", b"ping", 1)
    connect_paho().publish(message, **PROPERTIES)
    assert v5_subscriber.receive_properties() == PROPERTIES
    assert v3_subscriber.receive() == [message]


def test_connack_contains_an_assigned_client_id_and_the_requested_strategy(connect_paho):
    requested_strategy = [("weirmq-backpressure", "latest")]
    connack_properties = connect_paho(UserProperty=requested_strategy).connack_properties
    assert connack_properties.AssignedClientIdentifier
    assert connack_properties.UserProperty == requested_strategy


def test_one_copy_carries_every_subscription_identifier(connect_paho):
    subscriber = connect_paho()
    subscriber.subscribe("a/+", SubscriptionIdentifier=1)
    subscriber.subscribe("a/b", SubscriptionIdentifier=300)
    connect_paho().publish(Message("a/b", b""))
    assert sorted(subscriber.receive_properties()["SubscriptionIdentifier"]) == [1, 300]


def test_a_takeover_sends_disconnect_with_session_taken_over(connect_paho):
    old_client = connect_paho("device")
    connect_paho("device")
    assert old_client.wait_until_closed() == "Session taken over"


def test_mosquitto_pub_sends_properties(mosquitto, connect_paho):
    subscriber = connect_paho()
    subscriber.subscribe("request")
    options = ["-D", "publish", "user-property", "k", "v", "-D", "publish", "response-topic", "r"]
    mosquitto.publish("-t", "request", "-m", "ping", *options)
    assert subscriber.receive_properties() == {"UserProperty": [("k", "v")], "ResponseTopic": "r"}


def test_mosquitto_pub_sends_lines_with_a_topic_alias(mosquitto):
    subscriber = mosquitto.subscribe("-t", "#", "-q", 1)
    alias = ["-D", "publish", "topic-alias", 1]
    mosquitto.publish("-t", "numbers", "-q", 1, *alias, "--stdin-line", stdin=b"1\n2\n3\n")
    assert subscriber.receive(3) == [Message("numbers", line, 1) for line in [b"1", b"2", b"3"]]


def test_retain_as_published_preserves_the_retain_flag_for_mosquitto_sub(mosquitto):
    subscriber = mosquitto.subscribe("-t", "state", "--retain-as-published")
    mosquitto.publish("-t", "state", "--retain", "-m", "on")
    assert subscriber.receive() == [Message("state", b"on", retain=True)]
