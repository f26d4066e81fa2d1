"""deploy/Dockerfile and .dockerignore."""

import stat
import unittest
from pathlib import Path

from stage import DEPLOY, ROOT, TOOLWEIR, Container, folder, http, run, tmpfs, until, volume


class Image(unittest.TestCase):
    def test_the_context_holds_all_that_the_build_reads(self):
        context = folder("context")
        run(ROOT / "tests/interop/deploy/copy-context", context)
        run("cargo", "metadata", "--locked", "--offline", "--no-deps", "--manifest-path", context / "Cargo.toml")
        # Cargo lists every file that went into the binary, with those that macros included.
        inputs = TOOLWEIR.with_suffix(".d").read_text().split(": ", 1)[1].replace("\\ ", "\0").split()
        inputs = [Path(name.replace("\0", " ")).resolve().relative_to(ROOT.resolve()) for name in inputs]
        self.assertIn(Path("examples/rollout.yaml"), inputs)
        needed = [*inputs, "Cargo.lock", "LICENSE", "deploy/container.toml", "patches/libz-ng-sys/Cargo.toml"]
        self.assertEqual([name for name in needed if not (context / name).exists()], [])

    def test_versions_agree(self):
        version = run(TOOLWEIR, "--version").split()[1]
        self.assertIn(f"appVersion: {version}\n", (DEPLOY / "helm/toolweir/Chart.yaml").read_text())
        self.assertIn(f"image: toolweir:{version}\n", (DEPLOY / "compose/compose.yaml").read_text())
        rust = (DEPLOY / "Dockerfile").read_text().split("FROM rust:")[1].split("-")[0]
        self.assertIn(f'rust-version = "{rust}"', (ROOT / "Cargo.toml").read_text())

    def test_it_serves_and_stops_as_it_comes(self):
        state = volume("/var/lib/toolweir")
        container = Container("plain", [state])
        container.toolweir("validate")
        self.assertFalse(container.is_healthy())
        with container.start() as gateway:
            until("the health check", container.is_healthy)
            self.assertEqual(http("http://127.0.0.9:8800/mcp", body={})[0], 401)
            self.assertIn("on plain is ready", container.toolweir("status"))
            self.assertEqual(stat.S_IMODE((state.source / "data").stat().st_mode), 0o700)
            gateway.terminate()
            self.assertEqual(gateway.child.wait(10), 0)

    def test_it_runs_the_demo(self):
        self.assertIn("Hello, Ada!", Container("demo", [tmpfs("/tmp")]).toolweir("demo", "--once"))
