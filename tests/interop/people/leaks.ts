// Looks for tokens where none may be.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** The gateway's own, those of the Python SDK's server, and any JWT. */
const TOKEN = /tw[tr]_[0-9a-f]{24}|notes-(access|refresh)\.\w+|eyJ[\w-]{10,}\.eyJ/;

/** The log and the data folder that lie beside a configuration, by path. */
export function filesBeside(configuration: string): Record<string, string> {
  const files = readdirSync(dirname(configuration), { recursive: true, withFileTypes: true });
  const paths = files.filter((file) => file.isFile()).map((file) => join(file.parentPath, file.name));
  assert.ok(paths.some((path) => path.endsWith("gateway.log")) && paths.some((path) => path.endsWith(".db")));
  return Object.fromEntries(paths.filter((it) => it !== configuration).map((it) => [it, readFileSync(it, "latin1")]));
}

export function assertNoTokens(places: Record<string, string>, secrets: string[]): void {
  for (const [place, text] of Object.entries(places)) {
    const found = TOKEN.exec(text)?.[0] ?? secrets.find((secret) => text.includes(secret));
    assert.equal(found, undefined, `${place} holds ${found}`);
  }
}
