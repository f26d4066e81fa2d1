// A PostgreSQL on loopback, which can be stopped and started again with its data. Its step calls `install_postgres`.

import { execFile } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { selfSigned } from "./certificate.ts";
import { freePort, Service } from "./process.ts";
import { handOver, unprivileged, unprivilegedFolder } from "./unprivileged.ts";

const run = promisify(execFile);
export const PASSWORD = "p@ss/word 100%";

export class Postgres {
  #service: Service | undefined;
  #port = 0;
  readonly #folder = unprivilegedFolder("postgres");
  readonly #data = join(this.#folder, "data");
  readonly #isGuarded: boolean;
  /** The certificate of one that is guarded. */
  readonly ca = join(this.#folder, "cert.pem");

  /** One that is guarded takes only TLS, and a password by SCRAM. */
  constructor({ isGuarded = false }: { isGuarded?: boolean } = {}) {
    this.#isGuarded = isGuarded;
  }

  get url(): string {
    const password = this.#isGuarded ? `:${encodeURIComponent(PASSWORD)}` : "";
    return `postgres://toolweir${password}@127.0.0.1:${this.#port}/postgres`;
  }

  async start(): Promise<this> {
    if (!this.#port) await this.#create();
    const args = ["-D", this.#data, "-h", "127.0.0.1", "-p", String(this.#port), "-k", "", "-F"];
    this.#service = new Service(...unprivileged("postgres", args));
    await this.#service.announced(/(ready to accept connections)/);
    return this;
  }

  async #create(): Promise<void> {
    this.#port = await freePort();
    const file = join(this.#folder, "password");
    writeFileSync(file, PASSWORD);
    const options = "--username=toolweir --auth=trust --no-sync --no-locale -E UTF8".split(" ");
    const args = ["-D", this.#data, `--pwfile=${handOver(file)}`, ...options];
    await run(...unprivileged("initdb", args), { cwd: this.#folder });
    if (!this.#isGuarded) return;
    const [cert, key] = (await selfSigned(this.#folder)).map(handOver);
    const tls = `ssl = on\nssl_cert_file = '${cert}'\nssl_key_file = '${key}'\n`;
    writeFileSync(join(this.#data, "postgresql.conf"), tls, { flag: "a" });
    writeFileSync(join(this.#data, "pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256\n");
  }

  /** Ends its connections at once, and keeps the data. */
  async stop(): Promise<void> {
    await this.#service?.end("SIGINT");
  }

  /** Halts all its processes, so that connections stay open and get no answer. Returns what lets them go on. */
  async freeze(): Promise<() => void> {
    const others = await this.ask("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    const main = readFileSync(join(this.#data, "postmaster.pid"), "utf8").split("\n", 1);
    const pids = [...main, ...others.split("\n")].map(Number).filter((pid) => pid > 1);
    const send = (signal: NodeJS.Signals) => {
      for (const pid of pids) process.kill(pid, signal);
    };
    send("SIGSTOP");
    return () => send("SIGCONT");
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  async ask(sql: string): Promise<string> {
    return (await run("psql", ["--no-psqlrc", "-At", "-c", sql, this.url])).stdout.trim();
  }

  /** What `pg_dump` writes, with binary values as text where they are text. */
  async dump(): Promise<string> {
    const { stdout } = await run("pg_dump", [this.url], { maxBuffer: 1 << 28 });
    return stdout.replaceAll(/\\\\x([0-9a-f]+)/g, (_, hex: string) => Buffer.from(hex, "hex").toString("latin1"));
  }
}
