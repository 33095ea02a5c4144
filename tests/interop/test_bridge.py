"""A real Mosquitto that bridges `t/#` to the broker in both directions, per protocol version."""

import json
import socket

import pytest

from clients import HOST, Message, Process, assert_delivered_once, find_daemon

CONFIG = """
listener {edge_port} {host}
allow_anonymous true
log_dest stderr
log_type all

connection edge
address {host}:{port}
bridge_protocol_version {version}
remote_clientid edge
notifications false
topic t/# both 2
"""


def find_free_port():
    """Returns an unused TCP port, because Mosquitto interprets port 0 as a Unix socket."""
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def start_edge(broker, port, version, tmp_path):
    """Starts Mosquitto, waits until its bridge has subscribed, and returns its port."""
    processes = []

    def start():
        edge_port, config = find_free_port(), tmp_path / "mosquitto.conf"
        config.write_text(
            CONFIG.format(host=HOST, port=port, edge_port=edge_port, version=version.bridge)
        )
        processes.append(Process([find_daemon("mosquitto"), "-c", config], cwd=tmp_path))
        processes[-1].wait_for_line("Received SUBACK")
        connected_event = json.loads(broker.wait_for_line('"client":"edge"'))
        assert connected_event["message"] == "client connected"
        assert connected_event["mqtt"] == version.weirmq
        return edge_port

    yield start
    for process in processes:
        process.kill()


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_each_message_is_delivered_once_on_both_brokers(start_edge, connect_paho, qos):
    assert_delivered_once([connect_paho(port=start_edge()), connect_paho()], qos)


def test_forwarded_messages_are_retained_on_the_target_broker(start_edge, connect_paho, port):
    ports = [start_edge(), port]
    for source, target in [ports, reversed(ports)]:
        message = Message(f"t/{source}", b"on", 1, retain=True)
        observer = connect_paho(port=target)
        observer.subscribe(message.topic, 1)
        connect_paho(port=source).publish(message)
        assert observer.receive() == [message._replace(retain=False)]

        late_subscriber = connect_paho(port=target)
        late_subscriber.subscribe(message.topic, 1)
        assert late_subscriber.receive() == [message]


def test_a_new_bridge_receives_existing_retained_messages(start_edge, connect_paho):
    message, marker = Message("t/a", b"on", 1, retain=True), Message("t/marker", b"", 1)
    publisher = connect_paho()
    publisher.publish(message)
    subscriber = connect_paho(port=start_edge())
    subscriber.subscribe(marker.topic, 1)
    publisher.publish(marker)
    assert subscriber.receive() == [marker]
    subscriber.subscribe(message.topic, 1)
    assert subscriber.receive() == [message]
