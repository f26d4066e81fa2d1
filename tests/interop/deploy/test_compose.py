"""deploy/compose is run as `docker-compose config` reads it, and a Prometheus asks it what deploy/monitoring asks."""

import json
import os
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import services
import yaml
from stage import DEPLOY, ROOT, Container, Mount, Process, attempt, call, folder, http, run, tmpfs, until, volume

PROMETHEUS = "http://127.0.0.1:9090"
VARIABLES = {"$job": "toolweir", "$instance": ".*", "$upstream": ".*", "$__rate_interval": "1m"}
ALERTS = DEPLOY / "monitoring/alerts.yaml"
# For the states that the dashboard and the alerts select.
TROUBLE = """
[chaos]
enabled = true

[upstreams.gone]
url = "http://127.0.0.1:1/mcp"

[upstreams.narrow]
url = "http://lab:8810/mcp"
max_concurrent = 1
max_queued = 1
timeout = "500ms"
"""


def read_project(home, **env):
    command = ["docker-compose", "--file", home / "compose/compose.yaml", "config", "--format", "json"]
    return attempt(*command, env={"PATH": os.environ["PATH"], "HOME": str(home), **env})


def ask(query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    status, body = http(f"{PROMETHEUS}/api/v1/query?{urlencode({'query': query})}")
    assert status != 400, f"{query}: {body}"
    return [series["metric"] for series in json.loads(body)["data"]["result"]] if status == 200 else []


class Compose(unittest.TestCase):
    def setUp(self):
        self.home = folder("project") / "deploy"
        run("cp", "-r", DEPLOY, self.home)
        (self.home / "compose/.env").unlink(missing_ok=True)
        self.running = self.enterContext(ExitStack())

    def test_there_are_no_default_passwords_and_only_loopback_ports(self):
        self.assertIn("run ./make-env", read_project(self.home).stderr)
        env, made = self.home / "compose/.env", []
        for _ in range(2):
            run(self.home / "compose/make-env")
            made.append(env.read_text())
        self.assertEqual(made[0], made[1])
        self.assertEqual((len(set(re.findall("=[0-9a-f]{64}\n", made[0]))), env.stat().st_mode & 0o777), (6, 0o600))
        older = re.sub("POSTGRES_PASSWORD.*\n", "", made[0]).rstrip()
        env.write_text(older)
        run(self.home / "compose/make-env")
        self.assertRegex(env.read_text(), f"^{older}\nPOSTGRES_PASSWORD=[0-9a-f]{{64}}\n$")
        project = json.loads(read_project(self.home).stdout)["services"]
        self.assertEqual({port["host_ip"] for it in project.values() for port in it.get("ports", [])}, {"127.0.0.1"})
        self.assertNotRegex(
            str([(it.get("command"), it.get("healthcheck")) for it in project.values()]), "[0-9a-f]{64}"
        )
        replicas = [f"{it}={project[it]['networks']['front']['ipv4_address']}" for it in ("gateway-1", "gateway-2")]
        self.assertEqual(sorted(project["balancer"]["extra_hosts"]), replicas)
        build = project["gateway-1"]["build"]
        self.assertTrue(Path(build["context"], build["dockerfile"]).is_file())

    def test_a_child_can_install_and_run_a_program_in_its_home(self) -> None:
        run(self.home / "compose/make-env")
        service = json.loads(read_project(self.home).stdout)["services"]["gateway-1"]
        container = Container("home", [tmpfs(it) for it in service["tmpfs"]], service["environment"])
        written = container.attempt("sh", "-c", 'printf "#!/bin/sh\\necho ran" > "$HOME/server"')
        self.assertEqual(written.returncode, 0, written)
        # The image has no chmod.
        Path(f"{container.root}{service['environment']['HOME']}/server").chmod(0o755)
        self.assertEqual(container.attempt("sh", "-c", '"$HOME/server"').stdout, "ran\n")

    def test_the_alerts_fire_when_they_should(self):
        run("promtool", "check", "rules", ALERTS)
        cases = ROOT / "tests/interop/deploy/alerts.test.yaml"
        run("promtool", "test", "rules", cases)
        self.assertEqual(
            [name for name in re.findall(r"alert: (\w+)", ALERTS.read_text()) if name not in cases.read_text()], []
        )

    def test_the_stack_serves_and_has_all_that_the_dashboard_and_the_alerts_ask_for(self):
        self.up()
        first, second = self.replicas.values()
        key = first.toolweir("key", "create", "my-agent", "--grant", "read").strip()
        self.assertRegex(second.toolweir("store", "status"), "^postgresql, 1 record")
        self.assertEqual(call(self.balancer, key, "lab__greet", name="Ada"), "ok")
        self.assertEqual(call(self.balancer.replace("127.0.0.1", "balancer"), key, "list_toolsets"), "ok")
        self.assertEqual(call(self.balancer.replace("127.0.0.1", "lab"), key, "list_toolsets"), "foreign_origin")
        until("the table", lambda: second.attempt("toolweir", "audit", "query").returncode == 0)
        [row] = until("the row", lambda: second.rows("--tool", "greet"))
        self.assertIn(row["node"], self.replicas)
        self.assertEqual(row["address"], "127.0.0.1")

        self.start_prometheus()
        self.append(TROUBLE)
        self.assertEqual(call(self.balancer, key, "lab__delete_record", id="7"), "read_only")
        until("the new upstream", lambda: call(self.balancer, key, "narrow__greet", name="Ada") == "ok")
        with ThreadPoolExecutor(4) as pool:

            def crowd():
                return set(pool.map(lambda _: call(self.balancer, key, "narrow__slow_op", delay_ms=9000), range(4)))

            until("failures", lambda: crowd() >= {"overloaded", "upstream_timeout"})
        first.toolweir("fault", "add", "rate_limit")
        until("the fault", lambda: call(self.balancer, key, "lab__greet", name="Ada") == "upstream_rate_limited")
        self.check_monitoring()

        first.toolweir("key", "revoke", "my-agent")
        until("the revocation to spread", lambda: "revoked" in second.toolweir("key", "list"))
        self.assertEqual(call(self.balancer, key, "lab__greet"), "revoked_key")

    def up(self):
        run(self.home / "compose/make-env")
        whole = json.loads(read_project(self.home, CLICKHOUSE_PASSWORD=services.CLICKHOUSE_PASSWORD).stdout)
        project, settings = whole["services"], folder("valkey") / "valkey.conf"
        services.clickhouse()
        [given] = project["valkey"]["configs"]
        self.assertEqual(project["valkey"]["command"], [given["target"]])
        settings.write_text(whole["configs"][given["source"]]["content"])
        self.running.enter_context(services.valkey([settings]))
        self.assertIn("NOAUTH", attempt("valkey-cli", "ping").stdout)
        run(*project["valkey"]["healthcheck"]["test"][1:], env=os.environ | project["valkey"]["environment"])
        account = project["postgres"]["environment"]
        self.running.enter_context(services.postgres(account["POSTGRES_USER"], account["POSTGRES_PASSWORD"]))
        run(*project["postgres"]["healthcheck"]["test"][1:])
        self.running.enter_context(Container("lab", []).start(project["lab"]["command"]))
        self.replicas, self.origins, self.files = {}, {}, []
        for name, service in project.items():
            if address := (service["networks"].get("front") or {}).get("ipv4_address"):
                run("ip", "address", "add", address, "dev", "lo")
                with open("/etc/hosts", "a") as hosts:
                    hosts.write(f"{address} {name}\n")
            if name.startswith("gateway"):
                # So that nginx calls from its own address.
                source = project["balancer"]["networks"]["front"]["ipv4_address"]
                run("ip", "route", "replace", "table", "local", "local", address, "dev", "lo", "src", source)
                self.start_replica(service, address)
        until("both replicas", lambda: all(replica.is_healthy() for replica in self.replicas.values()))
        self.running.enter_context(services.nginx(Path(project["balancer"]["volumes"][0]["source"])))
        self.balancer = f"http://127.0.0.1:{project['balancer']['ports'][0]['target']}"
        until("the balancer", lambda: http(f"{self.balancer}/readyz")[0] == 200)

    def start_replica(self, service, address):
        """Replicas share one network here, so each listens on its own address in place of 0.0.0.0."""
        config, journal = service["volumes"]
        own, name = folder("config"), service["hostname"]
        self.files.append(own / "toolweir.toml")
        self.files[-1].write_text(Path(config["source"], "toolweir.toml").read_text().replace("0.0.0.0", address))
        mounts = [Mount(own, config["target"]), volume(journal["target"]), *map(tmpfs, service["tmpfs"])]
        self.replicas[name], self.origins[name] = Container(name, mounts, service["environment"]), f"http://{address}"
        self.replicas[name].toolweir("validate")
        self.running.enter_context(self.replicas[name].start())

    def append(self, text):
        for file, (name, replica) in zip(self.files, self.replicas.items(), strict=True):
            file.write_text(file.read_text() + text)
            digest = json.loads(replica.toolweir("validate", "--json"))["digest"]
            until(
                "the reload", lambda name=name, digest=digest: digest in http(f"{self.origins[name]}:8801/metrics")[1]
            )

    def start_prometheus(self):
        home = folder("prometheus")
        job = {"job_name": "toolweir", "static_configs": [{"targets": [f"{name}:8801" for name in self.replicas]}]}
        (home / "config").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
        options = [f"--config.file={home}/config", f"--storage.tsdb.path={home}", "--web.listen-address=127.0.0.1:9090"]
        self.running.enter_context(Process("prometheus", ["prometheus", *options]))

    def check_monitoring(self):
        dashboard = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
        targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
        rules = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
        self.assertTrue(len(targets) > 30 and len(rules) > 10)
        for target in targets:
            self.has(target["expr"], re.findall(r"{{(\w+)}}", target["legendFormat"]))
        for variable in dashboard["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            self.has(selector, [label])
        # A filter on a label that does not exist would pass unnoticed, and an alert is empty while all is well.
        texts = [target["expr"] for target in targets] + [f"{rule['expr']} {rule['annotations']}" for rule in rules]
        for text in texts:
            grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|on) \((.*?)\)", text)))
            for metric, filters in re.findall(r"\b(up(?={)|(?:toolweir|process)_\w+)({.*?})?", text):
                # The stack pushes to no SIEM. The tests of the push read these metrics.
                if metric.startswith("toolweir_audit_push_"):
                    continue
                self.has(metric + filters, [])
                self.has(metric, grouped + re.findall(r"(\w+)(?:=|!=)", filters) + re.findall(r"\$labels\.(\w+)", text))
        for rule in rules:
            ask(rule["expr"])

    def has(self, query, labels):
        def found():
            series = ask(query)
            return series and set(labels) <= set().union(*series)

        until(f"{query} with {labels}", found)
