"""Stands in for a container engine, with the kernel's namespaces and the image's files as the Dockerfile lays them out.

It needs root, and a mount, network and PID namespace of its own, whose end undoes all that it does.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT, SCRATCH, TOOLWEIR = (Path(os.environ[name]) for name in ("ROOT", "SCRATCH", "TOOLWEIR"))
DEPLOY = ROOT / "deploy"
PATIENCE = 60
T = TypeVar("T")
Word = str | Path


def attempt(*command: Word, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False)


def run(*command: Word, env: Mapping[str, str] | None = None) -> str:
    done = attempt(*command, env=env)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def until(what: str, probe: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def folder(name: str) -> Path:
    path = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=SCRATCH))
    path.chmod(0o755)
    return path


def http(url: str, token: str = "", body: object = None) -> tuple[int, str]:
    """The status is 0 if nothing listens."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def call(origin: str, key: str, tool: str, **arguments: object) -> str:
    """Returns `ok`, or the reason of the error."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    reply: dict[str, Any] = json.loads(http(f"{origin}/mcp", key, message)[1])
    return "ok" if "result" in reply and not reply["result"].get("isError") else reply["error"]["data"]["reason"]


class Process:
    """Runs in the background, with its output in a file, until its `with` block ends."""

    def __init__(self, name: str, command: Sequence[Word], env: Mapping[str, str] | None = None) -> None:
        self.log = folder(name) / "log"
        with self.log.open("w") as log:
            self.child = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def terminate(self) -> None:
        os.killpg(self.child.pid, signal.SIGTERM)


@dataclass
class Image:
    files: Path
    # Each of the final stage's instructions, but for COPY.
    says: dict[str, str]

    def words(self, instruction: str) -> list[str]:
        return list(json.loads(self.says[instruction][self.says[instruction].index("[") :]))


@cache
def image() -> Image:
    """The base is this machine's C library and little else: above all, no utilities."""
    files, says = folder("image"), {}
    built = {"/out/toolweir": TOOLWEIR, "/bin/dash": Path("/bin/dash"), "/out/state": folder("state")}
    for library in re.findall(r"/\S+", run("ldd", TOOLWEIR)):
        run("install", "-D", library, f"{files}{library}")
    final_stage = (DEPLOY / "Dockerfile").read_text().rsplit("\nFROM ", 1)[1]
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)", final_stage, re.MULTILINE):
        if instruction != "COPY":
            says[instruction] = rest
            continue
        *options, source, target = rest.split()
        Path(f"{files}{target}").parent.mkdir(parents=True, exist_ok=True)
        run("cp", "-rL", built[source] if "--from=build" in options else ROOT / source, f"{files}{target}")
        for owner in re.findall(r"--chown=(\S+)", rest):
            run("chown", owner, f"{files}{target}")
    for name in ("proc", "tmp", "dev"):
        (files / name).mkdir()
    return Image(files, says)


@dataclass
class Mount:
    source: Path
    target: str
    read_only: bool = True
    executable: bool = True


def volume(target: str) -> Mount:
    """A new Docker volume, which starts as a copy of the image's folder."""
    source = folder("volume") / "files"
    run("cp", "-a", f"{image().files}{target}", source)
    return Mount(source, target, read_only=False)


def tmpfs(setting: str) -> Mount:
    """`setting` is a path, with any options after a colon. As in Docker, programs run from it only with `exec`."""
    target, _, options = setting.partition(":")
    source = folder("tmp")
    source.chmod(0o1777)
    return Mount(source, target, read_only=False, executable="exec" in options.split(","))


class Container:
    """Its command is PID 1, has no privileges, and can write only to its volumes."""

    def __init__(self, name: str, mounts: Sequence[Mount], env: Mapping[str, str] | None = None) -> None:
        self.name, self.root = name, folder(name) / "root"
        self.env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", **(env or {})}
        run("cp", "-al", image().files, self.root)
        system = [Mount(Path("/etc/hosts"), "/etc/hosts"), Mount(Path("/dev/null"), "/dev/null", read_only=False)]
        for mount in [*system, *mounts]:
            target = Path(f"{self.root}{mount.target}")
            (target if mount.source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            target.touch()
        for mount in [Mount(self.root, ""), *system, *mounts]:
            mode = ("ro" if mount.read_only else "rw") + (",exec" if mount.executable else ",noexec")
            run("mount", "--bind", mount.source, f"{self.root}{mount.target}")
            run("mount", "-o", f"remount,bind,{mode}", f"{self.root}{mount.target}")

    def enter(self, command: Sequence[str]) -> list[str]:
        user, group = image().says["USER"].split(":")
        unshare = shutil.which("unshare") or "unshare"
        named = [unshare, "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        place = [f"--root={self.root}", f"--wd={image().says['WORKDIR']}", f"--setuid={user}", f"--setgid={group}"]
        return [*named, unshare, "--pid", "--fork", "--mount-proc", *place, *command]

    def start(self, arguments: Sequence[str] | None = None) -> Process:
        return Process(
            self.name, self.enter([*image().words("ENTRYPOINT"), *(arguments or image().words("CMD"))]), self.env
        )

    def toolweir(self, *arguments: str) -> str:
        """As `docker exec`, which must succeed."""
        return run(*self.enter(["toolweir", *arguments]), env=self.env)

    def attempt(self, *command: str) -> subprocess.CompletedProcess[str]:
        return attempt(*self.enter(command), env=self.env)

    def is_healthy(self) -> bool:
        return self.attempt(*image().words("HEALTHCHECK")).returncode == 0

    def new_key(self, name: str, grant: str) -> tuple[str, str]:
        """The key, and its entry for the configuration."""
        made = self.attempt("toolweir", "key", "create", name, "--grant", grant, "--print")
        assert made.returncode == 0, made
        return re.findall(r"tw_\S+", made.stderr)[0], made.stdout

    def rows(self, *filters: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.toolweir("audit", "query", "--json", *filters).splitlines()]
