// Child processes, scratch folders and waiting.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const PATIENCE_MS = 60_000;
const GRACE_MS = 3_000;

export const INTEROP = resolve(import.meta.dirname, "..");

/** Node's arguments for a program that must be kept on loopback. */
export const ON_LOOPBACK = ["--import", join(INTEROP, "support/loopback.ts")];

/** A variable that `tests/interop/run` sets. */
export function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set: start this through tests/interop/run`);
  return value;
}

/** The script behind an installed npm package's command. */
export const npmCommand = (name: string): string => join(INTEROP, "node_modules/.bin", name);

/** A new folder, kept until the step runs again. */
export function scratch(name: string): string {
  const parent = setting("SCRATCH");
  mkdirSync(parent, { recursive: true });
  return mkdtempSync(join(parent, `${name}-`));
}

/** Polls until `probe` gives something truthy. */
export async function waitFor<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline) {
    const found = await probe();
    if (found) return found;
    await sleep(25);
  }
  throw new Error(`timed out waiting for ${what}`);
}

/** Below the range from which the kernel gives ports to clients, one of which could take it during a restart. */
export async function freePort(): Promise<number> {
  for (;;) {
    const server = createServer().listen(10_000 + Math.floor(Math.random() * 20_000), "127.0.0.1");
    if (await once(server, "listening").catch(() => false)) {
      const { port } = server.address() as AddressInfo;
      await once(server.close(), "close");
      return port;
    }
  }
}

/** A program that runs until stopped, and at most as long as we do. */
export class Service {
  /** What it has written to stderr. */
  log = "";
  readonly #child: ChildProcess;
  readonly #kill = () => this.#child.kill("SIGKILL");
  #ended = false;

  constructor(command: string, args: string[], env: Record<string, string> = {}) {
    this.#child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ["ignore", "ignore", "pipe"] });
    this.#child.stderr?.setEncoding("utf8").on("data", (chunk: string) => {
      this.log += chunk;
    });
    this.#child.on("error", (error) => {
      this.log += error.message;
    });
    this.#child.on("close", () => {
      this.#ended = true;
    });
    process.on("exit", this.#kill);
  }

  /** Waits for `pattern` on stderr and returns its first group. */
  async announced(pattern: RegExp): Promise<string> {
    return waitFor(`${pattern} from ${this.#child.spawnfile}`, () => {
      if (this.#ended) throw new Error(`${this.#child.spawnargs.join(" ")} ended:\n${this.log}`);
      return pattern.exec(this.log)?.[1];
    });
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  /** Sends `signal`, waits for the end however long it takes, and returns the exit code. */
  async end(signal: NodeJS.Signals): Promise<number | null> {
    if (this.#child.exitCode === null && this.#child.signalCode === null) {
      this.signal(signal);
      await once(this.#child, "exit");
    }
    process.off("exit", this.#kill);
    return this.#child.exitCode;
  }

  async stop(): Promise<void> {
    const impatience = setTimeout(this.#kill, GRACE_MS);
    await this.end("SIGTERM");
    clearTimeout(impatience);
  }
}

/** Starts a Node HTTP server on a free loopback port. */
export async function startNodeServer(script: string, args: string[]): Promise<{ service: Service; origin: string }> {
  const service = new Service(process.execPath, [...ON_LOOPBACK, script, ...args], { PORT: "0" });
  return { service, origin: `http://${await service.announced(/listening on (127\.0\.0\.1:\d+)\n/)}` };
}

// A signal's default action would skip the exit handlers that end our children.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
