"""The broker behind a real HAProxy, with each PROXY protocol version and each TLS mode."""

import socket

import pytest

from clients import HOST, Message, Process, find_daemon

# All of 127.0.0.0/8 is loopback, so the client can bind a source address other than HAProxy's.
CLIENT_ADDRESS = "127.0.0.77"

HAPROXY_CONFIG = """
listen mqtt
    mode tcp
    bind fd@{descriptor} {tls}
    timeout connect 20s
    timeout client 1h
    timeout server 1h
    server weirmq {host}:{port} {header} check
"""


@pytest.fixture(params=["none", "passed through", "terminated"])
def tls(request):
    return request.param


@pytest.fixture
def config(ca, tls):
    listener = f"[[listener]]\nbind = '{HOST}:0'\nproxy_from = ['{HOST}']\nallow_anonymous = true\n"
    return listener + (ca.format_listener_tls() if tls == "passed through" else "")


@pytest.fixture(params=["send-proxy", "send-proxy-v2"])
def proxy_port(request, port, ca, tls, tmp_path):
    """HAProxy's port. It inherits the listening socket, so clients need not wait for startup."""
    bundle, config_file = tmp_path / "bundle.pem", tmp_path / "haproxy.cfg"
    bundle.write_text("".join(path.read_text() for path in ca.get_cert_and_key("server")))
    with socket.create_server((HOST, 0)) as listener:
        descriptor, frontend_port = listener.fileno(), listener.getsockname()[1]
        ssl = f"ssl crt {bundle}" if tls == "terminated" else ""
        settings = {"descriptor": descriptor, "tls": ssl, "header": request.param}
        config_file.write_text(HAPROXY_CONFIG.format(host=HOST, port=port, **settings))
        haproxy = Process([find_daemon("haproxy"), "-db", "-f", config_file], pass_fds=[descriptor])
    yield frontend_port
    haproxy.kill()


def test_messages_are_proxied_and_the_client_address_is_logged(
    broker, proxy_port, make_mosquitto, ca, tls
):
    tls_options = [] if tls == "none" else ca.get_mosquitto_options()
    mosquitto = make_mosquitto("-A", CLIENT_ADDRESS, *tls_options, endpoint=proxy_port)
    subscriber = mosquitto.subscribe("-t", "a", "-q", 1)
    mosquitto.publish("-t", "a", "-q", 1, "-m", "hello")
    assert subscriber.receive() == [Message("a", b"hello", 1)]
    assert broker.wait_for_event("client connected")["peer"].startswith(f"{CLIENT_ADDRESS}:")


@pytest.mark.parametrize("tls", ["none"])
def test_a_client_that_bypasses_the_proxy_is_refused(broker, mosquitto):
    mosquitto.expect_refusal()
    assert broker.wait_for_event("connection refused")["reason"].startswith("PROXY: ")
