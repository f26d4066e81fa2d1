"""Runs ClickHouse on loopback, for tests, until SIGTERM or SIGINT.

The chdb-core wheel holds ClickHouse's own engine and HTTP handler, and no request passes through Python. The server is
ready when /ping answers. Its user `default` has every right and no password, so use it on a trusted machine only.
"""

import argparse
import hashlib
import importlib
import os
import signal
import sys
import threading
from pathlib import Path

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
LOCAL = "<quota>default</quota><networks><ip>127.0.0.1</ip></networks>"


def user(name: str, profile: str, hashed: str, rights: str = "") -> str:
    """Without `rights` it has all. With them, it has those on the database `toolweir` and no others."""
    grants = f"<grants><query>GRANT {rights} ON toolweir.*</query></grants>" if rights else ""
    password = f"<password_sha256_hex>{hashed}</password_sha256_hex>"
    return f"<{name}><profile>{profile}</profile>{LOCAL}{password}{grants}</{name}>"


def configuration(port: int, password: str) -> str:
    hashed = hashlib.sha256(password.encode()).hexdigest()
    # The engine signs itself in as `default`, without a password.
    settings = [
        f"<http_port>{port}</http_port><listen_host>127.0.0.1</listen_host>",
        "<users_config>config.xml</users_config><quotas><default/></quotas>",
        "<profiles><default/><readonly><readonly>1</readonly></readonly></profiles>",
        f"<users><default><profile>default</profile>{LOCAL}<password/></default>",
        user("gateway", "default", hashed),
        user("narrow", "default", hashed, "SELECT, INSERT, SYSTEM SYNC REPLICA"),
        user("viewer", "readonly", hashed, "SELECT"),
        "</users>",
    ]
    return "\n".join(["<clickhouse>", *settings, "</clickhouse>\n"])


def pipe_that_ends_on_signal() -> int:
    """Call this before the engine starts, so that its threads leave the signals to us."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    reader, writer = os.pipe()

    def wait() -> None:
        signal.sigwait(STOP_SIGNALS)
        os.close(writer)

    threading.Thread(target=wait, daemon=True).start()
    return reader


def serve(folder: Path, port: int, password: str) -> None:
    # Otherwise the engine takes standard input for a table.
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    pipe = pipe_that_ends_on_signal()
    # The import starts an engine of its own for a moment, which must not find our configuration.
    os.chdir("/")
    # Only this private entry point can listen, which is why the wheel's version is pinned.
    engine = importlib.import_module("chdb._chdb")

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.xml").write_text(configuration(port, password))
    os.chdir(folder)
    # The engine stops after its last statement, and this one lasts as long as the pipe.
    linger = f"SELECT count() FROM file('/dev/fd/{pipe}', LineAsString) SETTINGS storage_file_read_method = 'read'"
    result = engine.query(f"SYSTEM START LISTEN HTTP; {linger}", "TabSeparated", path=str(folder / "data"))
    if result.has_error():
        sys.exit(result.error_message())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="where the data is kept")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--password", default="", help="of the users `gateway`, `narrow` and `viewer`")
    arguments = parser.parse_args()
    serve(arguments.dir.resolve(), arguments.port, arguments.password)


if __name__ == "__main__":
    main()
