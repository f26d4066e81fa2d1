// The client file that a server's README gives, read from the installed package.

import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setting } from "../support/process.ts";
import type { Server } from "./servers.ts";

/** Where `install.sh` puts the servers. */
export const INSTALLED = join(setting("TOOLS"), "published");

/** How a client starts a server. */
export interface Launch {
  command: string;
  args: string[];
  env: Record<string, string>;
  cwd: string;
}

/** The first code block that starts the server with npx or uvx, and matches `server.block`. */
export function clientFile(server: Server): string {
  const pattern =
    server.registry === "npm"
      ? `node_modules/${server.package}/README.md`
      : `uv-tools/${server.package}/lib/*/site-packages/${server.package.replaceAll("-", "_")}-*.dist-info/METADATA`;
  const [readme] = globSync(pattern, { cwd: INSTALLED });
  assert.ok(readme, `${server.package} is not installed`);
  const blocks = readFileSync(join(INSTALLED, readme), "utf8").matchAll(/^[ \t]*```\w*\r?\n(.*?)^[ \t]*```/gms);
  const fits = (text: string): boolean => /"command": "(npx|uvx)"/.test(text) && (server.block?.test(text) ?? true);
  return (
    [...blocks].map(([, text = ""]) => text).find(fits) ?? assert.fail(`${server.package}'s README has no client file`)
  );
}

/** What a client makes of the file, worked out without toolweir's importer so that the two can disagree. */
export function launchOf(file: string, project: string): Launch {
  const json = file.trim().replace(/,(?=\s*[}\]])/g, "");
  const members = new Map<string, unknown>();
  JSON.parse(json.startsWith("{") ? json : `{${json}}`, (name, value) => members.set(name, value) && value);
  const expand = (text: string): string =>
    text.replace(/\$\{input:\w+\}/, String(members.get("default"))).replace(/\$\{workspaceFolder\}/, project);
  return {
    command: members.get("command") as string,
    args: (members.get("args") as string[]).map(expand),
    env: (members.get("env") ?? {}) as Record<string, string>,
    cwd: project,
  };
}
