"""Messages acknowledged to Paho and the Mosquitto clients survive SIGKILL."""

from contextlib import closing

import pytest

from clients import Message, Mosquitto

parametrize_acknowledged_qos = pytest.mark.parametrize("qos", [1, 2])


@parametrize_acknowledged_qos
def test_paho_receives_messages_queued_before_and_after_a_crash(broker, connect_paho, qos):
    device = connect_paho("device", persistent=True)
    device.subscribe("numbers", qos)
    device.disconnect()
    queued_messages = [Message("numbers", b"%d" % number, qos) for number in range(400)]
    connect_paho().publish(*queued_messages[:200])

    broker.kill_and_restart()
    connect_paho(port=broker.port).publish(*queued_messages[200:])
    assert (
        connect_paho("device", persistent=True, port=broker.port).receive(len(queued_messages))
        == queued_messages
    )


@parametrize_acknowledged_qos
def test_a_retained_message_from_mosquitto_pub_survives_a_crash(broker, mosquitto, version, qos):
    mosquitto.publish("-t", "state", "-q", qos, "--retain", "-m", "on")
    broker.kill_and_restart()
    with closing(Mosquitto(broker.port, version)) as restarted:
        subscriber = restarted.subscribe("-t", "#", "-q", 2)
        assert subscriber.receive() == [Message("state", b"on", qos, retain=True)]
