// A running `toolweir serve`.

import { createHash, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Service, scratch, setting, waitFor } from "./process.ts";

export type AuditRow = Record<string, string | number | null>;

export interface Gateway {
  /** The URL of `/mcp`. */
  endpoint: string;
  /** The origin of the admin API and the console. */
  admin: string;
  adminToken: string;
  /** Its configuration. */
  file: string;
  /** The stored rows that have these values, newest first. */
  audit(filter: Record<string, string>): Promise<AuditRow[]>;
  signal(signal: NodeJS.Signals): void;
  /** Ends the process and leaves its log beside its configuration. */
  stop(): Promise<void>;
}

/** A string or a list of strings as TOML, which spells them as JSON does. */
export const toml = (value: string | string[]): string => JSON.stringify(value);

export const keyHash = (key: string): string => `sha256:${createHash("sha256").update(key).digest("hex")}`;

/** Starts a gateway on free ports with these further tables, and waits until it is ready. Replicas share a `token`. */
export async function startGateway(
  name: string,
  tables: string,
  folder = scratch(name),
  token: string = randomUUID(),
): Promise<Gateway> {
  const file = join(folder, "toolweir.toml");
  writeFileSync(
    file,
    `[server]
listen = "127.0.0.1:0"
threads = 2

[audit]
node = ${toml(name)}
fold_above = "1000000/s"

[admin]
listen = "127.0.0.1:0"
token = { env = "TOOLWEIR_ADMIN_TOKEN" }
${tables}`,
  );

  const service = new Service(setting("TOOLWEIR"), ["serve", "-c", file], { TOOLWEIR_ADMIN_TOKEN: token });
  const stop = async () => {
    await service.stop();
    writeFileSync(join(folder, "gateway.log"), service.log);
  };
  const { endpoint, admin } = await ready(service).catch(async (error) => {
    await stop();
    throw error;
  });

  return {
    endpoint,
    admin,
    adminToken: token,
    file,
    async audit(filter) {
      const url = `${admin}/api/v1/audit?${new URLSearchParams(filter)}`;
      const response = await fetch(url, { headers: { Authorization: `Bearer ${token}` } });
      if (!response.ok) throw new Error(`${url}: ${response.status} ${await response.text()}`);
      return ((await response.json()) as { items: AuditRow[] }).items;
    },
    signal: (signal) => service.signal(signal),
    stop,
  };
}

async function ready(service: Service): Promise<{ endpoint: string; admin: string }> {
  const endpoint = await service.announced(/MCP endpoint: (http:\/\/[\d.:]+\/mcp)/);
  const admin = await service.announced(/admin API: (http:\/\/[\d.:]+)[^\d.:]/);
  await waitFor("/readyz", () =>
    fetch(`${admin}/readyz`).then(
      (response) => response.ok,
      () => false,
    ),
  );
  return { endpoint, admin };
}
