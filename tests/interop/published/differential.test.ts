// Each server is imported from its README's client file, and must give each client the same as it does directly.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it, type TestContext } from "node:test";
import { roundTrip } from "../support/draft.ts";
import { type Gateway, keyHash, startGateway } from "../support/gateway.ts";
import { scratch, setting, waitFor } from "../support/process.ts";
import { clientFile, INSTALLED, launchOf } from "./client-file.ts";
import { CLIENTS, type Observation, type Plan } from "./observe.ts";
import { SERVERS, type Server } from "./servers.ts";

const CLIENT_FILE = "mcp.json";
/** The key of the client that asks again once the upstream has `redact`. */
const REDACTED = "redacted";
/** The key with which `toolweir check` drafts a checklist and runs it. */
const CHECKER = "checker";
const key = (client: string): string => `interop-test-key-${client}`;
/** With a key of its own, each client has a fresh process of the server, as it has directly. */
const ACCESS = [
  '\n[grants.all]\nupstreams = ["*"]\naccess = "write"\n',
  ...[...Object.keys(CLIENTS), REDACTED, CHECKER].map(
    (client) => `[keys.${client}]\nhash = "${keyHash(key(client))}"\ngrants = ["all"]\n`,
  ),
].join("");

const chosen = SERVERS.filter((server) => new RegExp(process.env.ONLY ?? "").test(server.package));
assert.ok(chosen.length > 0, "ONLY matches no server");

describe("published servers", { concurrency: 2 }, () => {
  for (const [index, server] of chosen.entries()) {
    it(`${server.package} (${server.registry}, ${server.sdk})`, (test) => compare(test, server, index));
  }
});

async function compare(test: TestContext, server: Server, index: number): Promise<void> {
  const project = join(INSTALLED, "projects", String(index));
  const file = clientFile(server);
  const reset = (): void => {
    mkdirSync(project, { recursive: true });
    for (const entry of readdirSync(project)) rmSync(join(project, entry), { recursive: true });
    writeFileSync(join(project, CLIENT_FILE), file);
    server.prepare?.(project);
  };
  const steps = server.steps(project);
  const asked = {
    calls: steps.flatMap((step) => ("tool" in step ? [{ name: step.tool, arguments: step.with }] : [])),
    prompts: steps.flatMap((step) => ("prompt" in step ? [{ name: step.prompt, arguments: step.with }] : [])),
    reads: steps.flatMap((step) => ("read" in step ? [step.read] : [])),
    probes: !server.crashesOnProbe,
  };
  const name = server.package.replace(/^@/, "").replace("/", "-");
  const records = scratch(`${name}-seen`);
  const observe = async (client: string, way: string, target: Plan["target"]): Promise<Observation> => {
    reset();
    const seen = comparable(await (CLIENTS[client] ?? assert.fail(client))({ target, ...asked }));
    writeFileSync(join(records, `${client}-${way}.json`), JSON.stringify(seen, null, 2));
    return seen;
  };

  reset();
  const gateway = await startGateway(name, ACCESS);
  test.after(() => gateway.stop());
  const upstream = await importInto(gateway, join(project, CLIENT_FILE));
  const found: string[] = [];
  const directly: Record<string, Observation> = {};
  for (const client of Object.keys(CLIENTS)) {
    const direct = await observe(client, "direct", launchOf(file, project));
    directly[client] = direct;
    // Two equal failures would prove nothing.
    for (const [at, step] of steps.entries()) assert.match(JSON.stringify(direct.results[at]), step.gives);
    const through = await observe(client, "gateway", { url: `${gateway.endpoint}/${upstream}`, key: key(client) });
    // The catalog is what a client is shown until its first call, whatever its capabilities.
    if (client === "python")
      through.tools = through.tools.filter(({ name }) => !server.askingTools?.includes(`${name}`));
    found.push(...differences(direct, through, client));
  }
  const { command, args, env } = launchOf(file, project);
  const surroundings = { cwd: project, env: { ...env, KEY: key(CHECKER), TOOLWEIR_ADMIN_TOKEN: gateway.adminToken } };
  for (const endpoint of [
    ["--", command, ...args],
    ["--key-env", "KEY"],
  ]) {
    reset();
    await roundTrip(["-c", gateway.file], endpoint, surroundings);
  }
  // No reply holds a secret or a card, so any change but a wider `outputSchema` is a false alarm.
  await redact(gateway, upstream);
  const redacted = await observe("typescript", REDACTED, {
    url: `${gateway.endpoint}/${upstream}`,
    key: key(REDACTED),
  });
  found.push(...differences(directly.typescript, redacted, REDACTED).filter((it) => !it.includes("/outputSchema")));
  assert.ok(found.length === 0, [...found.slice(0, 12), `All that was seen is in ${records}`].join("\n"));
}

/** A line for each place at which two JSON values differ. */
function differences(direct: unknown, through: unknown, path: string): string[] {
  const isNested = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;
  if (isNested(direct) && isNested(through) && Array.isArray(direct) === Array.isArray(through)) {
    const members = Object.keys({ ...direct, ...through });
    return members.flatMap((member) => differences(direct[member], through[member], `${path}/${member}`));
  }
  const brief = (value: unknown): string => JSON.stringify(value)?.slice(0, 100) ?? "nothing";
  return direct === through ? [] : [`${path}: ${brief(direct)} directly, ${brief(through)} through the gateway`];
}

/** Imports the file's one server, waits until it is served in the sandbox, and returns its name. */
async function importInto(gateway: Gateway, file: string): Promise<string> {
  const env = { ...process.env, TOOLWEIR_ADMIN_TOKEN: gateway.adminToken };
  const command = ["-c", gateway.file, "upstream", "import", file, "--json"];
  const [entry] = JSON.parse(
    execFileSync(setting("TOOLWEIR"), command, { env, encoding: "utf8", stdio: "pipe" }),
  ).items;
  assert.equal(entry.outcome, "added", JSON.stringify(entry));
  assert.match((await served(gateway, entry.upstream)).sandbox, /^on\b/);
  return entry.upstream;
}

async function redact(gateway: Gateway, upstream: string): Promise<void> {
  const response = await fetch(`${gateway.admin}/api/v1/upstreams/${upstream}`, {
    method: "PATCH",
    headers: { Authorization: `Bearer ${gateway.adminToken}`, "Content-Type": "application/json" },
    body: JSON.stringify({ redact: ["secrets", "cards"], redact_arguments: true }),
  });
  assert.ok(response.ok, await response.text());
  await served(gateway, upstream);
}

function served(gateway: Gateway, name: string): Promise<{ sandbox: string }> {
  return waitFor(`${name} to be ready`, async () => {
    const headers = { Authorization: `Bearer ${gateway.adminToken}` };
    const status = await (await fetch(`${gateway.admin}/api/v1/status`, { headers })).json();
    const [upstream] = (status as { upstreams: { status: string; tools: number; sandbox: string }[] }).upstreams;
    return upstream?.status === "ready" && upstream.tools > 0 ? upstream : undefined;
  });
}

/**
 * Without the two differences that are meant: the gateway sorts lists, and it speaks the client's era whatever the
 * server's is, so a result may gain the members that the modern era gives every result.
 */
function comparable(seen: Observation): Observation {
  for (const list of [seen.tools, seen.toolsAfterwards, seen.prompts, seen.resources, seen.templates]) {
    const id = (item: Record<string, unknown>): string => String(item.uri ?? item.uriTemplate ?? item.name);
    list.sort((one, other) => id(one).localeCompare(id(other)));
  }
  for (const result of seen.results) {
    for (const member of ["resultType", "ttlMs", "cacheScope"]) delete result[member];
    const meta = (result._meta ?? {}) as Record<string, unknown>;
    delete meta["io.modelcontextprotocol/serverInfo"];
    if (Object.keys(meta).length === 0) delete result._meta;
  }
  return seen;
}
