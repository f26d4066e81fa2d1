// A PostgreSQL on loopback, which can be stopped and started again with its data. Its step calls `install_postgres`.

import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { promisify } from "node:util";
import { freePort, Service } from "./process.ts";
import { unprivileged, unprivilegedFolder } from "./unprivileged.ts";

const run = promisify(execFile);

export class Postgres {
  #service: Service | undefined;
  #port = 0;
  readonly #folder = unprivilegedFolder("postgres");

  get url(): string {
    return `postgres://toolweir@127.0.0.1:${this.#port}/postgres`;
  }

  async start(): Promise<this> {
    if (!this.#port) {
      this.#port = await freePort();
      const args = [
        "-D",
        this.#folder,
        "--username=toolweir",
        "--auth=trust",
        "--no-sync",
        "--no-locale",
        "-E",
        "UTF8",
      ];
      await run(...unprivileged("initdb", args), { cwd: this.#folder });
    }
    const args = ["-D", this.#folder, "-h", "127.0.0.1", "-p", String(this.#port), "-k", "", "-F"];
    this.#service = new Service(...unprivileged("postgres", args));
    await this.#service.announced(/(ready to accept connections)/);
    return this;
  }

  /** Ends its connections at once, and keeps the data. */
  async stop(): Promise<void> {
    await this.#service?.end("SIGINT");
  }

  async remove(): Promise<void> {
    await this.stop();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  async ask(sql: string): Promise<string> {
    return (await run("psql", ["--no-psqlrc", "-At", "-c", sql, this.url])).stdout.trim();
  }
}
