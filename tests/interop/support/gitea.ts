// An empty Gitea on loopback, with one administrator. Its step calls `install_gitea`.

import { execFile } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { freePort, Service, waitFor } from "./process.ts";
import { handOver, unprivileged, unprivilegedFolder } from "./unprivileged.ts";

const run = promisify(execFile);

export const ADMIN = "boss";
/** Of every user. */
export const PASSWORD = "correct-horse-battery";

export class Gitea {
  /** Also its OpenID issuer. */
  origin = "";
  #service: Service | undefined;
  readonly #folder = unprivilegedFolder("gitea");
  readonly #env = { HOME: this.#folder, GITEA_WORK_DIR: this.#folder };
  readonly #file = join(this.#folder, "app.ini");

  /** `sections` are further lines of its `app.ini`. */
  async start(sections = ""): Promise<this> {
    const port = await freePort();
    this.origin = `http://127.0.0.1:${port}`;
    const settings = `[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = ${port}
ROOT_URL = ${this.origin}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
JWT_SIGNING_ALGORITHM = RS256
[cron.update_checker]
ENABLED = false
[log.console]
STDERR = true
${sections}`;
    writeFileSync(this.#file, settings);
    handOver(this.#file);

    this.#service = new Service(...unprivileged("gitea", ["web", "--config", this.#file]), this.#env);
    await this.#service.announced(/(Listen): http/);
    await waitFor("Gitea", async () => (await fetch(`${this.origin}/api/healthz`).catch(() => null))?.ok);
    const user = ["--username", ADMIN, "--password", PASSWORD, "--email", `${ADMIN}@example.com`, "--admin"];
    const create = ["admin", "user", "create", "--config", this.#file, ...user, "--must-change-password=false"];
    await run(...unprivileged("gitea", create), { cwd: this.#folder, env: { ...process.env, ...this.#env } });
    return this;
  }

  /** A request to `/api/v1/PATH` that must succeed. */
  async api<T>(method: string, path: string, body?: object, user = ADMIN): Promise<T> {
    const headers = { authorization: `Basic ${btoa(`${user}:${PASSWORD}`)}`, "content-type": "application/json" };
    const response = await fetch(`${this.origin}/api/v1/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return JSON.parse(text || "null") as T;
  }

  async addUser(username: string): Promise<void> {
    const user = { username, password: PASSWORD, email: `${username}@example.com`, must_change_password: false };
    await this.api("POST", "admin/users", user);
  }

  /** Makes an API token with every scope. */
  async token(user = ADMIN): Promise<string> {
    const request = { name: crypto.randomUUID(), scopes: ["all"] };
    return (await this.api<{ sha1: string }>("POST", `users/${user}/tokens`, request, user)).sha1;
  }

  async remove(): Promise<void> {
    await this.#service?.stop();
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
