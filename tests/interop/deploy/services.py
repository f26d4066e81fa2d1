"""What replicas depend on. Every name that the shipped files use leads to this namespace's loopback."""

import atexit
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from stage import ROOT, Process, Word, attempt, folder, http, run, until

CLICKHOUSE_PASSWORD = "a-password-for-clickhouse"
SHARED = ExitStack()
atexit.register(SHARED.close)


def certify(host: str, home: Path) -> None:
    """Writes `cert.pem` and `key.pem`, and `ca.pem` for a CA of their own."""
    new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    run(*new, "-subj", f"/CN=ca of {host}", "-keyout", home / "ca.key", "-out", home / "ca.pem")
    signed: list[Word] = ["-CA", home / "ca.pem", "-CAkey", home / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    named = ["-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}"]
    run(*new, *signed, *named, "-keyout", home / "key.pem", "-out", home / "cert.pem")


@cache
def clickhouse() -> Path:
    """Runs until the tests end, on port 8123, and with TLS on 8443. Returns the CA's certificate."""
    home = folder("clickhouse")
    server: list[Word] = [os.environ["CLICKHOUSE_PYTHON"], ROOT / "tests/interop/clickhouse_server.py"]
    options: list[Word] = ["--dir", home / "data", "--port", "8123", "--password", CLICKHOUSE_PASSWORD]
    SHARED.enter_context(Process("clickhouse", [*server, *options]))
    certify("clickhouse.example.com", home)
    (home / "nginx.conf").write_text(
        "events {} http { access_log off; server { listen 8443 ssl; ssl_certificate cert.pem; "
        "ssl_certificate_key key.pem; location / { proxy_http_version 1.1; proxy_pass http://127.0.0.1:8123; } } }"
    )
    SHARED.enter_context(nginx(home / "nginx.conf"))
    until("ClickHouse", lambda: http("http://127.0.0.1:8123/ping")[0] == 200)
    return home / "ca.pem"


def nginx(config: Path) -> Process:
    settings = f"daemon off; pid {folder('nginx')}/pid;"
    return Process("nginx", ["nginx", "-e", "stderr", "-c", config, "-g", settings])


@contextmanager
def valkey(arguments: Sequence[Word]) -> Iterator[None]:
    with Process("valkey", ["valkey-server", *arguments, "--dir", folder("valkey-data")]):
        until("Valkey", lambda: attempt("valkey-cli", "ping").stdout)
        yield


@contextmanager
def postgres(user: str, password: str, tls_host: str = "") -> Iterator[Path]:
    """Has a database named as its user, like the official image. Yields where its CA's certificate is, with TLS."""
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "password").write_text(password)
        options = ["-D", f"{home}/data", "-h", "127.0.0.1", "-k", "", "-F"]
        if tls_host:
            certify(tls_host, home)
            options += ["-l", f"--ssl_cert_file={home}/cert.pem", f"--ssl_key_file={home}/key.pem"]
        run("chown", "-R", "65534", home)
        account = [f"--username={user}", f"--pwfile={home}/password", "--auth=scram-sha-256"]
        run(*as_nobody, "initdb", "-D", home / "data", "--no-sync", *account)
        with Process("postgres", [*as_nobody, "postgres", *options]) as server:
            create = ["createdb", "--host=127.0.0.1", f"--username={user}", user]
            until("PostgreSQL", lambda: attempt(*create, env=os.environ | {"PGPASSWORD": password}).returncode == 0)
            yield home / "ca.pem"
            # Unlike a kill, this frees its shared memory.
            server.child.send_signal(signal.SIGINT)
            server.child.wait()
