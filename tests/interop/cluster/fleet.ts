// Valkey, replicas and nginx on loopback, each of which can be stopped and started again at the same address.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { selfSigned } from "../support/certificate.ts";
import { freePort, INTEROP, Service, scratch, setting, waitFor } from "../support/process.ts";

export const run = promisify(execFile);
const PASSWORD = "valkey/pass word";
const ADMIN_TOKEN = "admin-0123456789abcdef";

const answers = (url: string): Promise<boolean> =>
  fetch(url, { headers: { connection: "close" } }).then(
    async (response) => Boolean(await response.text()) && response.ok,
    () => false,
  );

/** It keeps nothing, so each start is an empty one. */
export class Valkey {
  service: Service | undefined;
  readonly folder = scratch("valkey");
  readonly #inClusterMode: boolean;
  /** Managed services have only database 0 in cluster mode. */
  readonly #database: string;
  #ports = { plain: 0, tls: 0 };

  /** In cluster mode it is the only shard. */
  constructor({ inClusterMode = false }: { inClusterMode?: boolean } = {}) {
    this.#inClusterMode = inClusterMode;
    this.#database = inClusterMode ? "0" : "3";
  }

  async start(): Promise<this> {
    const [cert, key] = [join(this.folder, "cert.pem"), join(this.folder, "key.pem")];
    if (!this.service) {
      this.#ports = { plain: await freePort(), tls: await freePort() };
      await selfSigned(this.folder);
    }
    const settings = {
      bind: "127.0.0.1",
      port: this.#ports.plain,
      dir: this.folder,
      save: "",
      requirepass: PASSWORD,
      "tls-port": this.#ports.tls,
      "tls-cert-file": cert,
      "tls-key-file": key,
      "tls-auth-clients": "no",
      ...(this.#inClusterMode && { "cluster-enabled": "yes", "cluster-port": await freePort() }),
    };
    const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
    this.service = new Service("valkey-server", args);
    await waitFor("Valkey", async () => (await this.ask("PING").catch(String)) === "PONG");
    if (this.#inClusterMode) {
      await this.ask("CLUSTER", "ADDSLOTSRANGE", "0", "16383");
      await waitFor("the shard", async () => (await this.ask("CLUSTER", "INFO")).includes("cluster_state:ok"));
    }
    return this;
  }

  get port(): number {
    return this.#ports.plain;
  }

  url(scheme: string): string {
    const port = scheme === "rediss" ? this.#ports.tls : this.#ports.plain;
    return `${scheme}://:${encodeURIComponent(PASSWORD)}@127.0.0.1:${port}/${this.#database}`;
  }

  async ask(...command: string[]): Promise<string> {
    const args = ["-p", String(this.#ports.plain), "-n", this.#database, "--no-auth-warning", "-a", PASSWORD];
    return (await run("valkey-cli", [...args, ...command])).stdout.trim();
  }

  /** How many orders the buckets have filled: nothing else runs this command. */
  async orders(): Promise<number> {
    return Number(/cmdstat_hmget:calls=(\d+)/.exec(await this.ask("INFO", "commandstats"))?.[1] ?? 0);
  }
}

export interface Status {
  faults: number;
  cluster: { connected: boolean; error: string | null; replicas: { node: string; differs: string[] }[] };
}

/** Where balancers serve the MCP endpoint and the console. */
export interface PublicUrls {
  mcp: string;
  admin: string;
}

export class Replica {
  service: Service | undefined;
  readonly name: string;
  readonly file: string;
  readonly address: string;
  readonly url: string;
  readonly admin: string;
  readonly env: Record<string, string>;

  private constructor(name: string, ports: number[], valkeyUrl: string) {
    this.name = name;
    this.file = join(scratch(name), "toolweir.toml");
    this.address = `127.0.0.1:${ports[0]}`;
    this.url = `http://${this.address}/mcp`;
    this.admin = `http://127.0.0.1:${ports[1]}`;
    this.env = { VALKEY_URL: valkeyUrl, CLUSTER_SECRET: "secret-0123456789abcdef", ADMIN_TOKEN };
  }

  /** Writes its configuration, with these further tables. */
  static async prepare(
    name: string,
    valkey: Valkey,
    tables: string,
    scheme = "redis",
    urls?: PublicUrls,
  ): Promise<Replica> {
    const replica = new Replica(name, [await freePort(), await freePort()], valkey.url(scheme));
    const publicUrl = (url?: string) => (url ? `, public_url = "${url}"` : "");
    const own = `server = { listen = "${replica.address}", threads = 2${publicUrl(urls?.mcp)} }
admin = { listen = "${new URL(replica.admin).host}", token = { env = "ADMIN_TOKEN" }${publicUrl(urls?.admin)} }
cluster = { url = { env = "VALKEY_URL" }, secret = { env = "CLUSTER_SECRET" }, ca = "${valkey.folder}/cert.pem" }
[audit]\nnode = "${name}"\n`;
    writeFileSync(replica.file, own + tables);
    return replica;
  }

  spawn(): void {
    this.service = new Service(setting("TOOLWEIR"), ["serve", "-c", this.file], this.env);
  }

  async start(): Promise<this> {
    this.spawn();
    await this.service?.announced(/admin API: (http)/);
    await waitFor(`${this.name} to be ready`, () => answers(`${this.admin}/readyz`));
    return this;
  }

  /** Returns its exit code. */
  async end(signal: NodeJS.Signals = "SIGKILL"): Promise<number | null | undefined> {
    const code = await this.service?.end(signal);
    writeFileSync(join(this.file, "../gateway.log"), this.service?.log ?? "", { flag: "a" });
    return code;
  }

  api(method: string, path: string, body?: object): Promise<Response> {
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" };
    return fetch(`${this.admin}/api/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  }

  async read<T>(path: string): Promise<T> {
    return (await (await this.api("GET", path)).json()) as T;
  }

  status(): Promise<Status> {
    return this.read("status");
  }

  async metric(name: string): Promise<number> {
    return Number(new RegExp(`^${name} (.*)$`, "m").exec(await (await fetch(`${this.admin}/metrics`)).text())?.[1]);
  }

  async command(...args: string[]): Promise<string> {
    return (await run(setting("TOOLWEIR"), [...args, "-c", this.file], { env: this.env })).stdout;
  }
}

export type Three = [Replica, Replica, Replica];

/** Each spells Valkey's URL in its own way, and one uses TLS. */
export async function startThree(valkey: Valkey, tables: string, urls?: PublicUrls): Promise<Three> {
  const start = async (name: string, scheme: string) =>
    (await Replica.prepare(name, valkey, tables, scheme, urls)).start();
  const replicas = await Promise.all([start("a", "redis"), start("b", "valkey"), start("c", "rediss")]);
  await together(replicas);
  return replicas;
}

/** Waits until each is connected and sees the others. */
export async function together(replicas: Replica[]): Promise<void> {
  for (const replica of replicas) {
    await waitFor(`${replica.name} to see the fleet`, async () => {
      const { connected, replicas: seen } = (await replica.status()).cluster;
      return connected && seen.length === replicas.length;
    });
  }
}

/** `deploy/nginx.conf` with other addresses. For round robin, its one line that hashes goes as well. */
export async function startNginx(replicas: { address: string }[], way: "shipped" | "round robin", at?: string) {
  const [folder, address] = [scratch("nginx"), at ?? `127.0.0.1:${await freePort()}`];
  let text = readFileSync(join(INTEROP, "../../deploy/nginx.conf"), "utf8");
  const replace = (pattern: RegExp, by: string) => {
    assert.match(text, pattern);
    text = text.replace(pattern, by);
  };
  replace(/(?: *server gateway-\d:8800(.*)\n)+/, replicas.map((it) => `server ${it.address}$1\n`).join(""));
  replace(/listen 8080/, `listen ${address}`);
  if (way === "round robin") replace(/hash \$credential consistent;/, "");
  writeFileSync(join(folder, "nginx.conf"), text);
  const settings = `daemon off; pid ${folder}/pid;`;
  const service = new Service("nginx", ["-e", "stderr", "-c", join(folder, "nginx.conf"), "-g", settings]);
  await waitFor("nginx", () => answers(`http://${address}/readyz`));
  return { service, url: `http://${address}/mcp` };
}

export async function startLab(...args: string[]): Promise<{ service: Service; origin: string }> {
  const service = new Service(setting("TOOLWEIR"), ["lab", "--listen", "127.0.0.1:0", ...args]);
  return { service, origin: await service.announced(/(http:\/\/127\.0\.0\.1:\d+)\D/) };
}
