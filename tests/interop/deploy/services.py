"""What replicas depend on. Every name that the shipped files use leads to this namespace's loopback."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from stage import ROOT, Process, Word, attempt, folder, http, run, until

CLICKHOUSE_PASSWORD = "a-password-for-clickhouse"
SHARED = ExitStack()
atexit.register(SHARED.close)


@cache
def clickhouse() -> Path:
    """Runs until the tests end, on port 8123, and with TLS on 8443. Returns the CA's certificate."""
    home = folder("clickhouse")
    server: list[Word] = [os.environ["CLICKHOUSE_PYTHON"], ROOT / "tests/interop/clickhouse_server.py"]
    options: list[Word] = ["--dir", home / "data", "--port", "8123", "--password", CLICKHOUSE_PASSWORD]
    SHARED.enter_context(Process("clickhouse", [*server, *options]))
    new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    run(*new, "-subj", "/CN=ca", "-keyout", home / "ca.key", "-out", home / "ca.pem")
    signed: list[Word] = ["-CA", home / "ca.pem", "-CAkey", home / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    named = ["-subj", "/CN=clickhouse", "-addext", "subjectAltName=DNS:clickhouse.example.com"]
    run(*new, *signed, *named, "-keyout", home / "key.pem", "-out", home / "cert.pem")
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
