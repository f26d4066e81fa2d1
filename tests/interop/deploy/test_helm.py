"""deploy/helm/toolweir: what it renders is checked against Kubernetes's schemas, and its pods are run."""

import base64
import json
import stat
import tomllib
import unittest
from concurrent.futures import ThreadPoolExecutor

import services
import yaml
from stage import DEPLOY, Container, Mount, attempt, call, folder, http, image, run, tmpfs, until

CHART = DEPLOY / "helm/toolweir"
PRODUCTION, STAGING = (("--values", CHART / f"values-{name}.yaml") for name in ("production", "staging"))
MCP, ADMIN = "http://127.0.0.9:8800", "http://127.0.0.9:8801"
LAB = """[upstreams.lab]
command = "toolweir"
args = ["lab", "--stdio"]

[grants.read]
upstreams = ["*"]
"""
SIGN_IN = """[oauth]
issuer = "https://id.example.com"
client_id = "toolweir"
client_secret = { file = "/run/secrets/toolweir/client-secret" }
grants = ["read"]
"""


def helm(command, *options, **values):
    file = folder("values") / "values.json"
    file.write_text(json.dumps(values))
    return attempt("helm", command, *(["toolweir"] if command == "template" else []), CHART, *options, "-f", file)


def render(*options, **values):
    """The objects, by `Kind/name`."""
    rendered = helm("template", *options, **values)
    assert rendered.returncode == 0, rendered.stderr
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in yaml.safe_load_all(rendered.stdout) if it}


def template(objects):
    return objects["StatefulSet/toolweir"]["spec"]["template"]


def secrets(objects):
    return {name: base64.b64decode(text).decode() for name, text in objects["Secret/toolweir"]["data"].items()}


class Pod(Container):
    """Lays the volumes out as a kubelet does."""

    def __init__(self, name, spec, objects, credentials=None, more=()):
        self.spec, self.container, self.volumes = spec, spec["containers"][0], {}
        security = spec["securityContext"]
        assert image().says["USER"] == f"{security['runAsUser']}:{security['runAsGroup']}"
        for mount in self.container["volumeMounts"]:
            path = self.volumes[mount["name"]] = folder(mount["name"])
            run("chown", f"0:{security['fsGroup']}", path)
            path.chmod(0o2775)
        self.update(objects, credentials)
        mounts = [
            Mount(self.volumes[it["name"]], it["mountPath"], it.get("readOnly", False))
            for it in self.container["volumeMounts"]
        ]
        super().__init__(name, [*mounts, *more], {it["name"]: it["value"] for it in self.container.get("env", [])})

    def update(self, objects, credentials=None):
        for volume in self.spec["volumes"]:
            if "configMap" in volume:
                self.project(volume["name"], objects[f"ConfigMap/{volume['configMap']['name']}"]["data"], 0o644)
            elif "secret" in volume and credentials:
                self.project(volume["name"], credentials, volume["secret"]["defaultMode"])

    def project(self, name, files, mode):
        """Each file is a link through `..data`, which is swapped for one to a new folder."""
        home = self.volumes[name]
        old = list(home.glob("..version*"))
        new = home / f"..version{folder('version').name}"
        new.mkdir()
        for file, text in files.items():
            (new / file).write_text(text)
            (new / file).chmod(mode)
        (home / "..data_tmp").symlink_to(new.name)
        (home / "..data_tmp").rename(home / "..data")
        for file in files:
            if not (home / file).is_symlink():
                (home / file).symlink_to(f"..data/{file}")
        run("rm", "-rf", *old)

    def serve(self):
        self.toolweir("validate")
        return self.start(self.container["args"])

    def passes(self, probe):
        target = self.container[f"{probe}Probe"]["httpGet"]
        port = next(it["containerPort"] for it in self.container["ports"] if it["name"] == target["port"])
        return http(f"http://127.0.0.9:{port}{target['path']}")[0] == 200


class Chart(unittest.TestCase):
    def test_helm_and_the_schemas_accept_every_set_of_values(self):
        files = []
        for options in [(), STAGING, PRODUCTION, PRODUCTION + STAGING]:
            linted = helm("lint", "--strict", *options)
            self.assertEqual(linted.returncode, 0, linted.stdout)
            files.append(folder("rendered") / "objects.yaml")
            built_in = [it for it in render(*options).values() if "coreos" not in it["apiVersion"]]
            files[-1].write_text(yaml.dump_all(built_in))
        run("kubernetes-validate", "--strict", "--kubernetes-version", "1.27", files[0], files[-1])

    def test_values_that_would_not_work_are_refused(self):
        for message, values in {
            "cluster.enabled=true": {"replicaCount": 2},
            "secrets.valkey-url": {"cluster": {"enabled": True}},
            "secrets.postgres-url": {"postgres": {"enabled": True}},
            "secrets.clickhouse-password": {"clickhouse": {"url": "http://clickhouse:8123"}},
            "ingress.host": {"ingress": {"enabled": True}},
            "settings.server.shutdown_timeout": {"settings": {"server": {"shutdown_timeout": "5m"}}},
            "either existingSecret or secrets": {"existingSecret": "mine", "secrets": {"admin-token": "x"}},
            "timeoutSecond": {"shutdown": {"timeoutSecond": 5}},
        }.items():
            self.assertIn(message, helm("template", **values).stderr)

    def test_settings_become_toml_and_only_those_read_at_start_restart_pods(self):
        limits = {"connections": 1000000, "max_request": "1MiB"}
        oauth = {"a.b": [{"text": '<"é\\\n'}, 0.5], "off": False}
        objects = render(settings={"limits": limits, "oauth": oauth}, shutdown={"timeoutSeconds": 300}, config=LAB)
        file = tomllib.loads(objects["ConfigMap/toolweir"]["data"]["toolweir.toml"])
        self.assertEqual(repr((file["limits"], file["oauth"])), repr((limits, oauth)))
        self.assertEqual(file["server"]["shutdown_timeout"], "300s")
        self.assertEqual(template(objects)["spec"]["terminationGracePeriodSeconds"], 325)
        default = render()
        self.assertEqual(template(objects)["metadata"], template(default)["metadata"])
        self.assertNotEqual(template(render(settings={"log": {"level": "warn"}})), template(default))
        with_postgres = render(postgres={"enabled": True}, secrets={"postgres-url": "postgres://db/toolweir"})
        self.assertNotEqual(template(with_postgres), template(default))
        self.assertFalse(set(secrets(objects).values()) & set(secrets(default).values()))

    def test_the_admin_port_is_never_published(self):
        objects = render(*PRODUCTION, service={"type": "LoadBalancer"}, networkPolicy={"adminFrom": []})
        self.assertEqual([it["targetPort"] for it in objects["Service/toolweir"]["spec"]["ports"]], ["mcp"])
        self.assertEqual(objects["Service/toolweir-admin"]["spec"]["clusterIP"], "None")
        self.assertEqual(objects["NetworkPolicy/toolweir"]["spec"]["ingress"], [{"ports": [{"port": 8800}]}])
        self.assertNotIn("admin", json.dumps(objects["Ingress/toolweir"]))

    def test_what_keeps_replicas_apart_cannot_keep_the_validating_pod_from_a_node(self):
        nodes = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
        affinity = nodes | {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}}
        objects = render(affinity=affinity)
        self.assertEqual(template(objects)["spec"]["affinity"], affinity)
        self.assertEqual(objects["Pod/toolweir-validate"]["spec"]["affinity"], nodes)

    def test_an_upgrade_to_a_bad_file_fails(self):
        for values, code, said in [
            ({"config": LAB + SIGN_IN}, 0, "is valid"),
            ({"config": LAB.replace("args", "arg")}, 2, "toolweir.toml:3"),
            ({"config": LAB + SIGN_IN, "postgres": {"enabled": False}}, 2, "needs `store.url`"),
        ]:
            objects = render(*PRODUCTION, **values)
            pod = Pod("hook", objects["Pod/toolweir-validate"]["spec"], objects)
            done = pod.attempt("toolweir", *pod.container["args"])
            self.assertTrue(done.returncode == code and said in done.stdout + done.stderr, done)

    def test_a_pod_follows_its_volumes_and_drains(self):
        quick = {"shutdown": {"delaySeconds": 1}}
        objects = render(**quick)
        credentials = secrets(objects)
        pod = Pod("toolweir-0", template(objects)["spec"], objects, credentials)
        with pod.serve() as gateway, ThreadPoolExecutor() as background:
            until("the probes", lambda: all(map(pod.passes, ["startup", "readiness", "liveness"])))
            self.assertEqual(stat.S_IMODE((pod.volumes["data"] / "data").stat().st_mode) & 0o777, 0o700)
            self.assertIn("read-only", pod.attempt("toolweir", "key", "create", "agent").stderr)
            self.assertIn("chaos mode is off", pod.attempt("toolweir", "fault", "add", "drop").stderr)

            pod.update(render(config=LAB, **quick))
            key, entry = pod.new_key("agent", "read")
            pod.update(render(config=LAB + entry, **quick), credentials | {"admin-token": "a-rotated-admin-token"})
            until("the new file", lambda: call(MCP, key, "lab__greet", name="Ada") == "ok")
            until("the new token", lambda: http(f"{ADMIN}/api/v1/status", "a-rotated-admin-token")[0] == 200)

            slow = background.submit(call, MCP, key, "lab__slow_op", delay_ms=3000)
            until("the call", lambda: "toolweir_calls_in_flight 1" in http(f"{ADMIN}/metrics")[1] or slow.done())
            gateway.terminate()
            until("readiness to fail", lambda: not pod.passes("readiness"))
            self.assertEqual(slow.result(), "ok")
            self.assertEqual(gateway.child.wait(pod.spec["terminationGracePeriodSeconds"]), 0)
        rows = pod.rows("--tool", "slow_op")
        self.assertEqual([(row["node"], row["outcome"]) for row in rows], [("toolweir-0", "ok")])
        self.assertNotIn("WARN", gateway.log.read_text().upper())

    def test_staging_injects_faults_into_approved_tools_with_all_three_stores(self):
        authors = folder("author")
        (authors / "toolweir.toml").write_text(LAB)
        author = Container("author", [Mount(authors, "/etc/toolweir", read_only=False), tmpfs("/tmp")])
        authors.chmod(0o777)
        author.toolweir("manifest", "approve", "--yes")
        key, entry = author.new_key("agent", "read")
        lock = ("--set-file", f"lock={authors}/toolweir.lock")
        ca = self.enterContext(services.postgres("gateway", "a-password", "postgres.example.com"))
        private_ca = {"files": {"ca.pem": ca.read_text()}, "settings": {"store": {"ca": "ca.pem"}}}
        objects = render(*PRODUCTION, *STAGING, *lock, config=LAB + entry, clickhouse={"user": "gateway"}, **private_ca)
        credentials = secrets(render()) | {
            "valkey-url": "redis://:a-password-for-valkey@valkey:6379\n",
            "postgres-url": "postgres://gateway:a-password@postgres.example.com/gateway\n",
            "clickhouse-password": services.CLICKHOUSE_PASSWORD,
        }
        roots = Mount(services.clickhouse(), "/etc/ssl/certs/ca-certificates.crt")
        pod = Pod("toolweir-2", template(objects)["spec"], objects, credentials, [roots])
        with services.valkey(["--requirepass", "a-password-for-valkey"]), pod.serve():
            until("Valkey", lambda: "toolweir_cluster_connected 1" in http(f"{ADMIN}/metrics")[1])
            self.assertEqual(call(MCP, key, "lab__greet", name="Ada"), "ok")
            stored = pod.toolweir("key", "create", "stored", "--grant", "read").strip()
            self.assertEqual(call(MCP, stored, "lab__greet", name="Ada"), "ok")
            pod.toolweir("fault", "add", "rate_limit")
            self.assertEqual(call(MCP, key, "lab__greet", name="Ada"), "upstream_rate_limited")
            until("the table", lambda: pod.attempt("toolweir", "audit", "query").returncode == 0)
            self.assertEqual(until("the row", lambda: pod.rows("--faulted"))[0]["node"], "toolweir-2")
        production = render(*PRODUCTION)
        Pod("toolweir-1", template(production)["spec"], production, credentials).toolweir("validate")
        self.assertFalse(tomllib.loads(production["ConfigMap/toolweir"]["data"]["toolweir.toml"])["chaos"]["enabled"])
