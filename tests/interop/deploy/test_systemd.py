"""deploy/systemd."""

import re
import shlex
import socket
import sys
import unittest
from pathlib import Path

from stage import DEPLOY, TOOLWEIR, Process, attempt, call, folder, http, run, until

UNIT = DEPLOY / "systemd/toolweir.service"


def setting(name):
    return re.findall(f"^{name}=(.*)", UNIT.read_text(), re.MULTILINE)[0]


def system_calls(group):
    names = re.findall(r"^ +([@\w-]+)$", run("systemd-analyze", "syscall-filter", group), re.MULTILINE)
    return {each for name in names for each in (system_calls(name) if name.startswith("@") else [name])}


def allowed_calls():
    words = setting("SystemCallFilter").split()
    return {each for word in words for each in (system_calls(word) if word.startswith("@") else [word])}


class Systemd(unittest.TestCase):
    def test_systemd_accepts_the_unit_and_its_user(self):
        root = folder("machine")
        unit = root / UNIT.name
        unit.write_text(UNIT.read_text().replace("/usr/local/bin/toolweir", str(TOOLWEIR)))
        verified = attempt("systemd-analyze", "verify", unit)
        self.assertEqual((verified.returncode, verified.stdout + verified.stderr), (0, ""))
        run("systemd-analyze", "security", "--offline=true", "--threshold=16", unit)
        (root / "etc").mkdir()
        run("systemd-sysusers", f"--root={root}", DEPLOY / "systemd/toolweir.sysusers")
        self.assertIn(f"{setting('User')}:", (root / "etc/passwd").read_text())

    def test_a_child_may_list_the_network_interfaces(self) -> None:
        trace = folder("node") / "trace"
        run("strace", "-f", "-e", "trace=socket", "-o", trace, "node", "-e", "os.networkInterfaces()")
        families = set(re.findall(r"socket\((AF_\w+)", trace.read_text()))
        self.assertIn("AF_NETLINK", families)
        self.assertLessEqual(families, set(setting("RestrictAddressFamilies").split()))

    def test_its_command_keeps_within_its_filters_with_a_child(self):
        home = folder("service")
        config, trace = home / "toolweir.toml", home / "trace"
        shipped = (DEPLOY / "systemd/toolweir.toml").read_text()
        child = f'[upstreams.lab]\ncommand = "{TOOLWEIR}"\nargs = ["lab", "--stdio"]\n'
        config.write_text(shipped.replace(f'"/var/lib/{setting("StateDirectory")}"', '"state"') + child)
        key = run(TOOLWEIR, "-c", config, "key", "create", "agent", "--grant", "read").strip()

        def command(name):
            return [TOOLWEIR, *shlex.split(setting(name).replace("/etc/toolweir", shlex.quote(str(home))))[1:]]

        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            # The scratch folder's path may be too long for a socket.
            systemd.bind(notify := "/run/notify")
            systemd.settimeout(60)
            traced = ["strace", "-f", "-o", trace, "-E", f"NOTIFY_SOCKET={notify}", *command("ExecStart")]
            with Process("service", traced) as service:
                self.assertEqual(systemd.recv(100), b"READY=1")
                self.assertEqual(call("http://127.0.0.1:8800", key, "lab__greet", name="Ada"), "ok")
                token = (home / "state/admin-token").read_text().strip()
                tested = http("http://127.0.0.1:8801/api/v1/upstreams/new/test", token, {"command": "true"})
                self.assertEqual(tested[0], 403)
                run(*command("ExecReload"))
                until("the row", lambda: "greet" in run(TOOLWEIR, "-c", config, "audit", "query"))
                # With -o, strace leaves the signal to the gateway.
                service.terminate()
                self.assertEqual(service.child.wait(60), 0)
        self.assertTrue((home / "state/journal").is_dir())
        used = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.MULTILINE))
        self.assertIn("fdatasync", used)
        self.assertEqual(used - allowed_calls(), set())
        families = set(re.findall(r"socket\((AF_\w+)", trace.read_text()))
        self.assertEqual(families - set(setting("RestrictAddressFamilies").split()), set())

    def test_a_child_is_confined_under_its_filter_without_capabilities_or_namespaces(self):
        home = folder("confined")
        config = home / "toolweir.toml"
        (home / "child.sh").write_text(f"cat toolweir.toml > seen 2>&1\nexec {TOOLWEIR} lab --stdio\n")
        config.write_text('[upstreams.lab]\ncommand = "sh"\nargs = ["child.sh"]\n')

        def test_under(calls):
            filtered = [sys.executable, Path(__file__).with_name("filtered.py"), ",".join(calls)]
            unprivileged = ["setpriv", "--bounding-set=-all", "--no-new-privs"]
            return attempt(*unprivileged, *filtered, TOOLWEIR, "-c", config, "upstream", "test", "lab")

        refused = test_under({name for name in allowed_calls() if not name.startswith("landlock_")})
        self.assertEqual(refused.returncode, 1, refused)
        self.assertRegex(refused.stdout, "Landlock is not available.*systemd unit.*`sandbox = false`")
        self.assertFalse((home / "seen").exists())

        confined = test_under(allowed_calls())
        self.assertEqual(confined.returncode, 0, confined)
        self.assertIn("Permission denied", (home / "seen").read_text())
