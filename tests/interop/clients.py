"""Wrappers for Paho and the Mosquitto clients. Each call blocks until the broker responds."""

import os
import queue
import secrets
import shutil
import subprocess
import threading
from typing import NamedTuple

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

HOST = "127.0.0.1"
# Seconds. Only a failing test waits this long.
TIMEOUT = 20


class Version(NamedTuple):
    """An MQTT protocol version, with its identifier in each program."""

    paho: int
    mosquitto: str
    bridge: str
    weirmq: str


V3_1 = Version(mqtt.MQTTv31, "31", bridge="mqttv31", weirmq="3.1")
V3_1_1 = Version(mqtt.MQTTv311, "311", bridge="mqttv311", weirmq="3.1.1")
V5 = Version(mqtt.MQTTv5, "5", bridge="mqttv50", weirmq="5")
VERSIONS = [V3_1, V3_1_1, V5]


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


def build_paho_properties(packet_type, values):
    """Builds MQTT 5 properties from `values`, a dictionary keyed by Paho's property names."""
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


def find_daemon(name):
    """Searches PATH for `name`, then /usr/sbin, where Debian installs daemons."""
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or name


def run_command(*command, **options):
    """Runs `command`. Raises if it exits with a nonzero status or exceeds TIMEOUT."""
    subprocess.run([*map(str, command)], check=True, timeout=TIMEOUT, **options)


def wait_for_item(source_queue, description):
    try:
        return source_queue.get(timeout=TIMEOUT)
    except queue.Empty:
        raise TimeoutError(f"no {description} in {TIMEOUT} s") from None


class Process:
    """A child process whose stdout and stderr are read line by line."""

    def __init__(self, command, **options):
        self._child = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )
        self._lines = queue.SimpleQueue()
        self._output_log = []
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        with self._child.stdout as output:
            for line in output:
                self._output_log.append(line[:300].rstrip())
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

    def wait_for_line(self, text):
        """Consumes the output up to the next line that contains `text`, and returns that line."""
        while (line := wait_for_item(self._lines, repr(text))) is not None:
            if text in line:
                return line
        self.kill()
        raise EOFError(f"{self._child.args} ended without printing {text!r}")

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self._child.terminate()
        try:
            return self._child.wait(TIMEOUT)
        finally:
            self.kill()

    def kill(self):
        self._child.kill()
        self._child.wait()
        self._reader.join()
        print(*self._output_log, sep="\n")  # pytest shows this if the test fails.
        self._output_log.clear()


class Paho:
    """A connected Paho client. It never reconnects, so it can't hide a dropped connection."""

    def __init__(
        self,
        port,
        version,
        client_id=None,
        *,
        persistent=False,
        will=None,
        ack=True,
        websocket=None,
        tls=None,
        **properties,
    ):
        """`websocket` is a dictionary of headers that override Paho's; `tls` is an SSLContext."""
        if client_id is None:
            # MQTT 3.1 has no server-assigned client ids.
            client_id = secrets.token_hex(8) if version == V3_1 else ""
        self._replies = queue.SimpleQueue()
        self._messages = queue.SimpleQueue()
        self._disconnect_reasons = queue.SimpleQueue()
        self._client = client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if version == V5 else not persistent,
            protocol=version.paho,
            reconnect_on_failure=False,
            manual_ack=not ack,
            transport="tcp" if websocket is None else "websockets",
        )
        client.ws_set_options(headers=websocket)
        if tls:
            client.tls_set_context(tls)
        client.on_connect = lambda _c, _u, *connack: self._replies.put(connack)
        client.on_subscribe = lambda _c, _u, _id, codes, _p: self._replies.put(codes)
        client.on_unsubscribe = client.on_subscribe
        client.on_message = lambda _c, _u, message: self._messages.put(message)
        client.on_disconnect = lambda _c, _u, _f, code, _p: self._disconnect_reasons.put(code)
        if will:
            client.will_set(*will)
        if version == V5:
            properties["SessionExpiryInterval"] = 3600 if persistent else 0
            connect_properties = build_paho_properties(PacketTypes.CONNECT, properties)
            client.connect(HOST, port, clean_start=not persistent, properties=connect_properties)
        else:
            client.connect(HOST, port)
        client.loop_start()
        flags, code, self.connack_properties = wait_for_item(self._replies, "CONNACK")
        assert not code.is_failure, code
        self.session_present = flags.session_present

    def subscribe(self, topic_filter, qos=0, **properties):
        properties = (
            build_paho_properties(PacketTypes.SUBSCRIBE, properties) if properties else None
        )
        self._client.subscribe(topic_filter, qos, properties=properties)
        assert [code.value for code in wait_for_item(self._replies, "SUBACK")] == [qos]

    def unsubscribe(self, topic_filter):
        self._client.unsubscribe(topic_filter)
        wait_for_item(self._replies, "UNSUBACK")

    def publish(self, *messages, **properties):
        """Sends all `messages` before waiting for their acknowledgements."""
        properties = build_paho_properties(PacketTypes.PUBLISH, properties) if properties else None
        for message_info in [self._client.publish(*message, properties) for message in messages]:
            message_info.wait_for_publish(TIMEOUT)
            assert message_info.is_published()

    def receive(self, count=1):
        received = (wait_for_item(self._messages, "PUBLISH") for _ in range(count))
        return [
            Message(message.topic, message.payload, message.qos, message.retain)
            for message in received
        ]

    def receive_properties(self):
        """Returns the properties of the next message, keyed by Paho's property names."""
        properties = wait_for_item(self._messages, "PUBLISH").properties
        return {name: getattr(properties, name) for name in properties.json()}

    def wait_until_closed(self):
        """Waits for the connection to close, and returns the disconnect reason code."""
        return wait_for_item(self._disconnect_reasons, "close")

    def disconnect(self):
        self._client.disconnect()
        self._client.loop_stop()


class Mosquitto:
    """Runs mosquitto_pub and mosquitto_sub against `endpoint`: a port or a Unix socket path."""

    def __init__(self, endpoint, version, *options):
        address = (
            ["-h", HOST, "-p", endpoint] if isinstance(endpoint, int) else ["--unix", endpoint]
        )
        self._common_arguments = [*map(str, [*address, "-V", version.mosquitto, *options])]
        self._subscribers = []

    def publish(self, *arguments, stdin=b""):
        run_command("mosquitto_pub", *self._common_arguments, *arguments, input=stdin)

    def expect_refusal(self):
        """Asserts that mosquitto_pub fails, and returns its stderr."""
        command = ["mosquitto_pub", *self._common_arguments, "-t", "refused", "-q", "1", "-n"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        assert result.returncode != 0
        return result.stderr

    def subscribe(self, *arguments):
        """Starts a subscriber and waits for its SUBACK, skipping any message before that."""
        subscriber = self.start_subscriber(*arguments)
        subscriber.wait_for_line("received SUBACK")
        return subscriber

    def start_subscriber(self, *arguments):
        """Starts a subscriber without waiting, since a session's backlog may precede SUBACK."""
        self._subscribers.append(MosquittoSub([*self._common_arguments, *map(str, arguments)]))
        return self._subscribers[-1]

    def close(self):
        for subscriber in self._subscribers:
            subscriber.kill()


class MosquittoSub(Process):
    """A running mosquitto_sub."""

    def __init__(self, arguments):
        # Without stdbuf, the --debug output is block-buffered when stdout is a pipe.
        command = ["stdbuf", "-oL", "mosquitto_sub", "--debug", "-F", "MESSAGE %q %r %x %t"]
        super().__init__([*command, *arguments])

    def receive(self, count=1):
        lines = (self.wait_for_line("MESSAGE ").split(" ", 4) for _ in range(count))
        return [
            Message(topic, bytes.fromhex(payload), int(qos), retain == "1")
            for _, qos, retain, payload, topic in lines
        ]


def assert_delivered_once(clients, qos):
    """Checks that two clients of bridged brokers each receive every message exactly once."""
    for client in clients:
        client.subscribe("t/#", 2)
    # A looped-back duplicate would arrive before the message of a later round.
    for round_index in range(6):
        message = Message("t/a", b"%d" % round_index, qos)
        clients[round_index % 2].publish(message)
        for client in clients:
            assert client.receive() == [message]
