"""The broker's outbound bridge to a real Mosquitto, in each protocol version that it supports."""

import subprocess
from contextlib import closing

import pytest

from clients import HOST, V3_1_1, V5, Message, assert_delivered_once, run_command
from remote import RemoteBroker, TcpProxy

CONFIG = """
listener = [{{ bind = "{host}:0" }}]

[[bridge]]
name = "up"
address = "{host}:{port}"
mqtt = "{mqtt}"
max_backoff = "50ms"
topics = [{{ filter = "t/#", direction = "both", qos = 2 }}]
"""


@pytest.fixture(params=[V3_1_1, V5], ids=lambda version: version.weirmq)
def version(request):
    return request.param


@pytest.fixture
def remote_config():
    """Extra lines for Mosquitto's config file."""
    return "max_queued_messages 10000"


@pytest.fixture
def bridge_config():
    """Extra lines for the [[bridge]] table."""
    return ""


@pytest.fixture
def remote(tmp_path, remote_config):
    process = RemoteBroker(tmp_path, remote_config)
    yield process
    process.kill()


@pytest.fixture
def proxy(remote):
    with closing(TcpProxy(remote.port)) as proxy:
        yield proxy


@pytest.fixture
def config(proxy, version, bridge_config):
    return CONFIG.format(host=HOST, port=proxy.port, mqtt=version.weirmq) + bridge_config


@pytest.fixture
def ports(broker, remote):
    """The ports of the local and the remote broker, once the bridge has subscribed."""
    remote.wait_for_line(" 2 t/#")
    return [broker.port, remote.port]


def wait_for_connect_error(broker):
    return broker.wait_for_event("bridge cannot connect")["reason"]


@pytest.mark.usefixtures("ports")
def test_qos_1_loses_no_message_on_disconnect_remote_restart_or_sigkill(
    broker, remote, proxy, connect_paho
):
    def restart_remote():
        assert remote.stop() == 0
        remote.start()

    def get_routes():
        return [(broker.port, remote.port, "t/up"), (remote.port, broker.port, "t/down")]

    def publish_numbers(numbers):
        for source, _, topic in get_routes():
            publisher = connect_paho(port=source)
            publisher.publish(*[Message(topic, b"%d" % number, 1) for number in numbers])
            publisher.disconnect()

    for _, target, topic in get_routes():
        subscriber = connect_paho("reader", port=target, persistent=True)
        subscriber.subscribe(topic, 1)
        subscriber.disconnect()
    for round_index, inject_fault in enumerate(
        [proxy.shut_down_connections, restart_remote, broker.kill_and_restart]
    ):
        publish_numbers(range(100 * round_index, 100 * round_index + 50))
        proxy.discard_traffic()
        publish_numbers(range(100 * round_index + 50, 100 * round_index + 100))
        inject_fault()
        broker.wait_for_event("bridge connected")

    for _, target, _ in get_routes():
        subscriber, expected = connect_paho("reader", port=target, persistent=True), 0
        while expected < 300:
            number = int(subscriber.receive()[0].payload)
            assert number <= expected
            expected = max(expected, number + 1)


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_each_message_is_delivered_once_on_both_brokers(ports, connect_paho, qos):
    assert_delivered_once([connect_paho(port=port) for port in ports], qos)


def test_a_qos_2_backlog_respects_mosquittos_inflight_limit(ports, proxy, connect_paho):
    messages = [Message("t/a", b"%d" % number, 2) for number in range(100)]
    subscriber = connect_paho(port=ports[1])
    subscriber.subscribe("t/a", 2)
    proxy.discard_traffic()
    connect_paho().publish(*messages)
    proxy.shut_down_connections()
    assert subscriber.receive(len(messages)) == messages


def test_retained_messages_and_deletions_are_forwarded_in_both_directions(ports, connect_paho):
    for source, target in [ports, reversed(ports)]:
        topic, marker = f"t/{source}", Message(f"marker/{source}", b"", 1)
        observer = connect_paho(port=target)
        observer.subscribe(topic, 1)
        for payload in [b"on", b""]:
            message = Message(topic, payload, 1, retain=True)
            connect_paho(port=source).publish(message)
            assert observer.receive() == [message._replace(retain=False)]

            late_subscriber = connect_paho(port=target)
            late_subscriber.subscribe(topic, 1)
            late_subscriber.subscribe(marker.topic, 1)
            late_subscriber.publish(marker)
            assert late_subscriber.receive() == [message if payload else marker]


@pytest.mark.parametrize("remote_config", ["max_packet_size 1000"])
@pytest.mark.parametrize("bridge_config", ["max_packet_size = 1000", "max_attempts = 2"])
def test_only_the_message_exceeding_mosquittos_max_packet_size_is_dropped(
    broker, ports, connect_paho
):
    subscriber, last_message = connect_paho(port=ports[1]), Message("t/a", b"last", 1)
    subscriber.subscribe("t/#", 1)
    connect_paho().publish(Message("t/large", bytes(2000), 1), last_message)
    assert subscriber.receive() == [last_message]
    assert "$bridge/up" in broker.wait_for_line("dropped: ")


@pytest.mark.parametrize("version", [V3_1_1], ids=["3.1.1"])
@pytest.mark.parametrize("remote_config", ["max_queued_messages 200000"])
def test_a_qos_2_backlog_larger_than_the_packet_id_range_arrives_complete(
    broker, remote, ports, connect_paho, make_mosquitto
):
    subscriber = connect_paho("reader", persistent=True)
    subscriber.subscribe("t/a", 1)
    subscriber.disconnect()
    assert broker.stop() == 0
    message_count, chunk_size = 140_000, 10_000
    for start in range(0, message_count, chunk_size):
        lines = b"".join(b"%d\n" % number for number in range(start, start + chunk_size))
        make_mosquitto(endpoint=remote.port).publish("-t", "t/a", "-q", "2", "-l", stdin=lines)
    broker.kill_and_restart()

    subscriber = connect_paho("reader", port=broker.port, persistent=True)
    for number in range(message_count):
        assert subscriber.receive() == [Message("t/a", b"%d" % number, 1)]


class TestPassword:
    @pytest.fixture
    def remote_config(self, tmp_path):
        run_command("mosquitto_passwd", "-b", "-c", tmp_path / "passwords", "site", "right")
        return "password_file passwords"

    @pytest.fixture
    def bridge_config(self, tmp_path):
        (tmp_path / "secret").write_text("wrong")
        return "username = 'site'\nsecret_file = 'secret'"

    def test_a_wrong_password_is_logged_until_it_is_corrected(self, broker, tmp_path):
        assert "the remote refused the connection: not authorized" in wait_for_connect_error(broker)
        (tmp_path / "secret").write_text("right")
        broker.wait_for_event("bridge connected")


class TestCertificate:
    @pytest.fixture
    def remote_config(self, ca, cert_name):
        cert, key = ca.get_cert_and_key(cert_name)
        if cert_name == "v1":
            usage = subprocess.run(["openssl", "req", "-help"], capture_output=True, text=True)
            # From OpenSSL 3.2 on, an X.509 v1 certificate requires -x509v1.
            v1_options = ["-x509v1"] if "-x509v1" in usage.stdout + usage.stderr else []
            signer_options = [
                "-CA",
                ca.cert,
                "-CAkey",
                ca.get_cert_and_key("ca")[1],
                "-config",
                "/dev/null",
            ]
            key_options = ["-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert]
            run_command(
                "openssl",
                "req",
                "-x509",
                *v1_options,
                "-subj",
                f"/CN={HOST}",
                *signer_options,
                *key_options,
            )
        return f"cafile {ca.cert}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true"

    @pytest.fixture
    def bridge_config(self, ca):
        cert, key = ca.get_cert_and_key("sensor")
        return f"tls = {{ ca = '{ca.cert}', cert = '{cert}', key = '{key}' }}"

    @pytest.mark.parametrize("cert_name", ["server"])
    def test_both_brokers_accept_a_valid_certificate(self, broker, remote):
        broker.wait_for_event("bridge connected")
        remote.wait_for_line(" 2 t/#")

    @pytest.mark.parametrize(
        ("cert_name", "expected_reason"),
        [
            ("stranger", "not signed by a trusted CA"),
            ("ca", "that of a CA"),
            ("v1", "X.509 v1; reissue it as v3"),
        ],
    )
    def test_an_invalid_certificate_is_logged_with_the_reason(self, broker, expected_reason):
        assert expected_reason in wait_for_connect_error(broker)
