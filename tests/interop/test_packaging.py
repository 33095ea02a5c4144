"""The crate, the image, the systemd unit and the alert rules are consistent with the binary."""

import json
import re
import shutil
import socket
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from clients import HOST, TIMEOUT, Process, run_command
from conftest import BINARY, ROOT, Weirmq

UNIT = ROOT / "packaging/systemd/weirmq.service"
IMAGE_CONFIG = "/etc/weirmq/weirmq.toml"
# Debian's root certificate bundle, which is the first file that rustls-native-certs tries.
ROOT_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture
def sources():
    """The binary's source files, including embedded files, from Cargo's dep-info file."""
    dependencies = BINARY.with_suffix(".d").read_text().partition(": ")[2].strip()
    paths = (Path(entry.replace("\\ ", " ")) for entry in re.split(r"(?<!\\) ", dependencies))
    source_paths = {path.resolve().relative_to(ROOT) for path in paths}
    assert Path("src/admin/dashboard/index.html") in source_paths
    return source_paths


def test_the_crate_contains_every_source_file(sources):
    command = ["cargo", "package", "--list", "--locked", "--allow-dirty"]
    packaged_files = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert sources - set(map(Path, packaged_files)) == set()


def test_the_docker_build_context_contains_every_source_file(sources):
    included_paths = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert [path for path in sources if not any(map(path.is_relative_to, included_paths))] == []


@pytest.mark.parametrize("file", ["docker/weirmq.toml", "packaging/systemd/weirmq.toml"])
def test_a_packaged_config_is_valid(file):
    run_command(BINARY, "--config", ROOT / file, "--allow-anonymous", "check", env={})


def test_the_unit_passes_systemd_analyze_verify(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=weirmq --", f'="{BINARY}" --'))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key is only a warning, and so are errors in the host's other units.
    assert result.returncode == 0, result.stderr
    assert UNIT.name not in result.stderr


def test_the_unit_and_its_config_use_the_same_storage_path():
    path = tomllib.loads(UNIT.with_suffix(".toml").read_text())["storage"]["path"]
    assert f"WEIRMQ_STORAGE__PATH={path}\n" in UNIT.read_text().replace("%S", "/var/lib")


class Container:
    """Runs the commands of the Dockerfile's runtime stage as local processes, with no engine.

    The stage's COPY instructions fill `root`, and absolute paths in commands are mapped into it.
    `build_files` maps each path in the build stage to the local file or directory to copy for it.
    """

    def __init__(self, root, build_files, cleanup):
        self._root, self._cleanup = root, cleanup
        stage = (ROOT / "Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]

        def find_arguments(instruction):
            return re.findall(rf"^{instruction} (.+)$", stage, re.MULTILINE)

        for line in find_arguments("COPY"):
            *sources, destination = (
                argument for argument in line.split() if not argument.startswith("--")
            )
            for source in sources:
                local_path = build_files[source] if "--from=" in line else ROOT / source
                self._copy(local_path, destination)
        self._entry_point = json.loads(*find_arguments("ENTRYPOINT"))
        self._health_check = json.loads(*find_arguments("HEALTHCHECK .* CMD"))
        variables = (line.split("=") for line in find_arguments("ENV"))
        environment = {name: self._map_path(value) for name, value in variables}
        environment["SSL_CERT_FILE"] = self._map_path(ROOT_BUNDLE)
        self._options = {"cwd": self._map_path(*find_arguments("WORKDIR")), "env": environment}

    def _map_path(self, argument):
        return f"{self._root}{argument}" if argument.startswith("/") else argument

    def _copy(self, source, destination):
        destination = self._map_path(destination)
        Path(destination.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, destination)

    def mount_file(self, path, text):
        Path(self._map_path(path)).write_text(text)

    def start_broker(self, *arguments):
        """Like `docker run --detach IMAGE ARGUMENTS`. Returns once a listener is open."""
        command = [*map(self._map_path, [*self._entry_point, *arguments])]
        process = Process(command, **self._options)
        self._cleanup.callback(process.kill)
        process.wait_for_line("listening")
        return process

    def execute_command(self, *command):
        """Like `docker exec CONTAINER COMMAND`."""
        command = [*map(self._map_path, command)]
        options = {"capture_output": True, "text": True, "timeout": TIMEOUT, **self._options}
        return subprocess.run(command, **options)

    def run_entry_point(self, *arguments):
        """Like `docker run IMAGE ARGUMENTS`, for a command that exits."""
        return self.execute_command(*self._entry_point, *arguments)

    def check_health(self):
        return self.execute_command(*self._health_check)


def find_free_address():
    with socket.create_server((HOST, 0)) as server:
        return f"{HOST}:{server.getsockname()[1]}"


def format_config(admin_address):
    return f"listener = [{{ bind = '{HOST}:0' }}]\nadmin.bind = '{admin_address}'\n"


class TestImage:
    @pytest.fixture
    def container(self, tmp_path, ca):
        """A container whose default config names an admin port that refuses connections."""
        (tmp_path / "empty").mkdir()
        build_files = {"/out/weirmq": BINARY, "/out/data": tmp_path / "empty", ROOT_BUNDLE: ca.cert}
        with ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, tmp_path / "root")
            container = Container(tmp_path / "root", build_files, cleanup)
            closed_port = cleanup.enter_context(socket.socket())
            closed_port.bind((HOST, 0))
            config = format_config(f"{HOST}:{closed_port.getsockname()[1]}")
            container.mount_file(IMAGE_CONFIG, config)
            yield container

    def test_a_bridge_trusts_the_root_certificates_of_the_image(self, container, ca, tmp_path):
        remote = Weirmq(tmp_path, f"[[listener]]\nbind = '{HOST}:0'\n{ca.format_listener_tls()}")
        config = f"""
            listener = [{{ bind = '{HOST}:0' }}]

            [[bridge]]
            name = 'central'
            address = '{HOST}:{remote.port}'
            tls = {{}}
            topics = [{{ filter = 'site/#', direction = 'out' }}]
        """
        try:
            container.mount_file(IMAGE_CONFIG, config)
            container.start_broker().wait_for_line("bridge connected")
        finally:
            remote.kill()

    @pytest.mark.parametrize(
        ("arguments", "expected_file"),
        [
            (["check"], IMAGE_CONFIG),
            (["--config", "/other.toml", "check"], "/other.toml"),
            (["check", "--config", "/other.toml"], "/other.toml"),
        ],
    )
    def test_check_reads_the_last_config_file(self, container, arguments, expected_file):
        container.mount_file("/other.toml", "")
        result = container.run_entry_point(*arguments)
        assert result.stdout.endswith(f"{expected_file} is valid\n"), result.stderr

    @pytest.mark.parametrize(
        ("config_file", "arguments"),
        [
            (IMAGE_CONFIG, []),
            ("/other.toml", ["--config", "/other.toml"]),
            ("/var/lib/weirmq/relative.toml", ["--allow-anonymous", "-c", "relative.toml"]),
        ],
    )
    def test_the_health_check_and_ctl_reach_the_broker(self, container, config_file, arguments):
        container.mount_file(config_file, format_config(find_free_address()))
        broker = container.start_broker(*arguments)
        ctl = ["/usr/local/bin/weirmq", "--config", config_file, "ctl", "status"]
        for result in [container.check_health(), container.execute_command(*ctl)]:
            assert result.returncode == 0, result.stderr
        assert broker.stop() == 0
        assert container.check_health().returncode == 1

    def test_the_health_check_follows_the_listen_flag(self, container):
        container.mount_file(IMAGE_CONFIG, f"listener = [{{ bind = '{HOST}:0' }}]")
        container.start_broker("--listen", find_free_address())
        result = container.check_health()
        assert result.returncode == 0, result.stderr

    def test_the_health_check_fails_if_two_brokers_are_running(self, container):
        container.mount_file(IMAGE_CONFIG, format_config(f"{HOST}:0"))
        for _ in range(2):
            container.start_broker("--ephemeral")
        result = container.check_health()
        assert result.returncode == 1
        assert "--discover found 2 broker processes" in result.stderr


class TestAlerts:
    @pytest.fixture
    def config(self):
        with socket.create_server((HOST, 0)) as unresponsive_peer:
            yield f"""
                listener = [{{ bind = '{HOST}:0' }}]
                admin.bind = '{HOST}:0'

                [[bridge]]
                name = 'central'
                address = '{HOST}:{unresponsive_peer.getsockname()[1]}'
                topics = [{{ filter = 'site/#', direction = 'out', qos = 1 }}]
            """

    def test_every_metric_and_label_in_the_alert_rules_is_exported(self, broker):
        url = f"http://{HOST}:{broker.read_next_port()}/metrics"
        with build_opener(ProxyHandler({})).open(url, timeout=TIMEOUT) as response:
            metrics_text = response.read().decode()
        rules = (ROOT / "packaging/prometheus/alerts.yml").read_text()
        selectors = re.findall(r"weirmq_\w+(?:\{.*?\})?", rules.replace("!=", "="))
        assert len(selectors) >= 9
        missing = [
            selector
            for selector in selectors
            if not re.search(rf"\n{re.escape(selector)}[ {{]", metrics_text)
        ]
        assert missing == []
        assert 'weirmq_bridge_connected{bridge="central"} 0' in metrics_text
