"""The Mosquitto clients over TLS and a Unix socket, and Paho over WebSocket."""

import gc
import random
import re
import warnings
from contextlib import suppress

import pytest
from paho.mqtt.client import WebsocketConnectionError

from clients import HOST, Message

LISTENER = f"[[listener]]\nbind = '{HOST}:0'\n"
WEBSOCKET = f"{LISTENER}protocol = 'websocket'\n"

# Spans many TLS records, and requires the 64-bit payload length in a WebSocket frame.
LARGE_MESSAGE = Message("firmware", random.Random(0).randbytes(200_000), 1)


def round_trip_large_message(mosquitto):
    subscriber = mosquitto.subscribe("-t", LARGE_MESSAGE.topic, "-q", 1)
    mosquitto.publish(
        "-t", LARGE_MESSAGE.topic, "-q", 1, "--stdin-file", stdin=LARGE_MESSAGE.payload
    )
    return subscriber.receive()


def build_websocket_headers(scheme, host):
    """Returns the headers that Paho sends when it connects to `host`, which may include a port."""
    return {"Host": host, "Origin": f"{scheme}://{host}"}


def expect_forbidden(connect, **options):
    # Paho does not close the socket after a failed upgrade; the garbage collector does.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        with suppress(WebsocketConnectionError):
            connect(**options)
            pytest.fail("the WebSocket upgrade succeeded, but a refusal was expected")
        gc.collect()


class TestTls:
    @pytest.fixture
    def config(self, ca):
        return LISTENER + ca.format_listener_tls()

    def test_a_large_payload_arrives_intact(self, make_mosquitto, ca):
        assert round_trip_large_message(make_mosquitto(*ca.get_mosquitto_options())) == [
            LARGE_MESSAGE
        ]

    def test_a_client_without_tls_is_refused_with_a_logged_reason(self, broker, mosquitto):
        mosquitto.expect_refusal()
        assert "does not speak TLS" in broker.wait_for_event("connection refused")["reason"]


class TestClientCertificates:
    @pytest.fixture
    def config(self, ca, tmp_path):
        (tmp_path / "acl").write_text("pattern read #\npattern write devices/%u\n")
        client_auth_config = (
            f"client_ca = '{ca.cert}'\ncrl = '{ca.crl}'\ncertificate_as_username = true\n"
        )
        return f"auth.acl_file = 'acl'\n{LISTENER}{ca.format_listener_tls()}{client_auth_config}"

    def test_the_common_name_overrides_the_connect_user_name(self, make_mosquitto, ca):
        sensor = make_mosquitto(*ca.get_mosquitto_options("sensor"), "-u", "admin")
        subscriber = sensor.subscribe("-t", "#", "-q", 1)
        for topic in ["devices/admin", "devices/sensor"]:
            sensor.publish("-t", topic, "-q", 1, "-m", "on")
        assert subscriber.receive() == [Message("devices/sensor", b"on", 1)]

    @pytest.mark.parametrize(
        ("name", "expected_reason"),
        [("stolen", "is revoked"), ("stranger", "not signed by"), (None, "no certificate")],
    )
    def test_an_invalid_or_missing_certificate_is_logged_with_the_reason(
        self, broker, make_mosquitto, ca, name, expected_reason
    ):
        make_mosquitto(*ca.get_mosquitto_options(name)).expect_refusal()
        assert expected_reason in broker.wait_for_event("connection refused")["reason"]


@pytest.mark.parametrize("config", ["[[listener]]\nbind = 'unix:s'"], ids=["unix"])
def test_a_large_payload_arrives_intact_over_a_unix_socket(broker, make_mosquitto, tmp_path):
    assert round_trip_large_message(make_mosquitto(endpoint=tmp_path / "s")) == [LARGE_MESSAGE]
    assert broker.wait_for_event("client connected")["peer"] == "unix"


class TestWebSocket:
    @pytest.fixture
    def config(self, ca):
        return WEBSOCKET + WEBSOCKET + ca.format_listener_tls()

    @pytest.mark.parametrize("qos", [0, 1, 2])
    def test_plaintext_and_tls_clients_exchange_messages(self, broker, connect_paho, ca, qos):
        clients = [
            connect_paho(websocket={}),
            connect_paho(port=broker.read_next_port(), websocket={}, tls=ca.create_ssl_context()),
        ]
        messages = [Message("a", b"%d" % number, qos) for number in range(50)]
        messages.append(LARGE_MESSAGE._replace(qos=qos))
        for sender, receiver in [clients, reversed(clients)]:
            receiver.subscribe("#", qos)
            sender.publish(*messages)
            assert receiver.receive(len(messages)) == messages
            receiver.unsubscribe("#")

    @pytest.mark.parametrize("host", ["192.0.2.7:8080", "192.0.2.7", "2001:db8::7:8080"])
    def test_an_ip_address_in_host_and_origin_is_accepted(self, broker, connect_paho, host):
        connect_paho("device", websocket=build_websocket_headers("http", host))
        assert broker.wait_for_event("client connected")["client"] == "device"

    def test_a_host_name_in_host_and_origin_is_accepted_over_tls(self, broker, connect_paho, ca):
        headers = build_websocket_headers("https", "broker.example:8884")
        connect_paho(
            "device", port=broker.read_next_port(), websocket=headers, tls=ca.create_ssl_context()
        )
        assert broker.wait_for_event("client connected")["client"] == "device"

    @pytest.mark.parametrize("origin", ["https://192.0.2.8:8080", "https://page.example"])
    def test_a_cross_origin_upgrade_is_refused_on_both_listeners(
        self, broker, connect_paho, ca, origin
    ):
        headers = {"Host": "192.0.2.7:8080", "Origin": origin}
        for port, tls in [(broker.port, None), (broker.read_next_port(), ca.create_ssl_context())]:
            expect_forbidden(connect_paho, port=port, websocket=headers, tls=tls)
            assert origin in broker.wait_for_event("connection refused")["reason"]

    def test_a_host_name_without_tls_requires_the_logged_allowed_origins(
        self, broker, connect_paho, tmp_path
    ):
        headers = build_websocket_headers("http", "192.0.2.7.example:8080")
        expect_forbidden(connect_paho, websocket=headers)
        reason = broker.wait_for_event("connection refused")["reason"]
        suggested_setting = re.search(r"allowed_origins = \[.*?\]", reason)[0]
        (tmp_path / "weirmq.toml").write_text(WEBSOCKET + suggested_setting)
        broker.kill_and_restart()
        connect_paho("device", port=broker.port, websocket=headers)
        assert broker.wait_for_event("client connected")["client"] == "device"
