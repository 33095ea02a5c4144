"""A test certificate authority that uses the openssl command."""

import ssl

from clients import HOST, run_command

CA_CONFIG = """
[ca]
default_ca = own

[own]
database = index
crlnumber = crlnumber
default_md = sha256
default_crl_days = 1
"""


class CertificateAuthority:
    """Issues `server`, `sensor` and `stolen`, and revokes `stolen`. `stranger` is self-signed."""

    def __init__(self, directory):
        self.directory = directory
        self.cert, self.crl = directory / "ca.pem", directory / "crl.pem"
        self._issue_certificate("ca")
        for name in ["server", "sensor", "stolen"]:
            extensions = ["basicConstraints=CA:FALSE", f"subjectAltName=IP:{HOST}"]
            extension_options = [
                argument for extension in extensions for argument in ["-addext", extension]
            ]
            self._issue_certificate(name, "-CA", "ca.pem", "-CAkey", "ca.key", *extension_options)
        self._issue_certificate("stranger", "-addext", "basicConstraints=CA:FALSE")
        self._revoke_certificate("stolen")

    def _issue_certificate(self, name, *options):
        request_command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", 1]
        output_options = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        run_command(
            *request_command, "-subj", f"/CN={name}", *output_options, *options, cwd=self.directory
        )

    def _revoke_certificate(self, name):
        for file, text in [("ca.cnf", CA_CONFIG), ("index", ""), ("crlnumber", "01")]:
            (self.directory / file).write_text(text)
        ca = ["openssl", "ca", "-config", "ca.cnf", "-cert", "ca.pem", "-keyfile", "ca.key"]
        run_command(*ca, "-revoke", f"{name}.pem", cwd=self.directory)
        run_command(*ca, "-gencrl", "-out", self.crl, cwd=self.directory)

    def get_cert_and_key(self, name):
        """Returns the paths of the certificate `name` and its private key."""
        return self.directory / f"{name}.pem", self.directory / f"{name}.key"

    def format_listener_tls(self):
        """Returns a [listener.tls] table, to which more config keys can be appended."""
        cert, key = self.get_cert_and_key("server")
        return f"[listener.tls]\ncert = '{cert}'\nkey = '{key}'\n"

    def get_mosquitto_options(self, name=None):
        """Returns options to trust this CA and present the client certificate `name`, if any."""
        cert, key = self.get_cert_and_key(name)
        return ["--cafile", self.cert, *(["--cert", cert, "--key", key] if name else [])]

    def create_ssl_context(self):
        return ssl.create_default_context(cafile=self.cert)
