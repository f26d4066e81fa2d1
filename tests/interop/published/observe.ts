// What each official client sees of a server. `observe.py` is the Python half, and takes the same plan.

import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { newClient } from "../support/client.ts";
import type { Launch } from "./client-file.ts";

type Json = Record<string, unknown>;

/** How to reach a server, and what to ask it besides its lists. */
export interface Plan {
  target: Launch | { url: string; key: string };
  calls: { name: string; arguments: Json }[];
  prompts: { name: string; arguments: Record<string, string> }[];
  reads: string[];
  /** Whether the Python client opens with `server/discover`. */
  probes: boolean;
}

export interface Observation {
  instructions: string | null;
  tools: Json[];
  prompts: Json[];
  resources: Json[];
  templates: Json[];
  /** Those of the calls, then of the prompts, then of the reads. */
  results: Json[];
  /** The list of tools once the client has a process of its own. */
  toolsAfterwards: Json[];
}

export const CLIENTS: Record<string, (plan: Plan) => Promise<Observation>> = { typescript, python };

/** Long enough for a server to start on a busy machine. */
const PATIENCE = { timeout: 300_000 };

/** Those that the gateway declares when it makes its catalog. The Python client declares none. */
const CAPABILITIES = { sampling: {}, elicitation: { form: {}, url: {} } };

/** It opens with `initialize`, as it does by default. */
async function typescript({ target, calls, prompts, reads }: Plan): Promise<Observation> {
  const client = newClient("legacy", CAPABILITIES);
  const transport =
    "url" in target
      ? new StreamableHTTPClientTransport(new URL(target.url), {
          requestInit: { headers: { Authorization: `Bearer ${target.key}` } },
        })
      : new StdioClientTransport({ ...target, stderr: "ignore" });
  try {
    await client.connect(transport, PATIENCE);
    const offers = client.getServerCapabilities() ?? {};
    const seen: Observation = {
      instructions: client.getInstructions() ?? null,
      tools: (await client.listTools()).tools,
      prompts: offers.prompts ? await orNone(client.listPrompts().then((list) => list.prompts)) : [],
      resources: offers.resources ? await orNone(client.listResources().then((list) => list.resources)) : [],
      templates: offers.resources
        ? await orNone(client.listResourceTemplates().then((list) => list.resourceTemplates))
        : [],
      results: [],
      toolsAfterwards: [],
    };
    for (const call of calls) seen.results.push(await client.callTool(call, PATIENCE));
    for (const prompt of prompts) seen.results.push(await client.getPrompt(prompt));
    for (const uri of reads) seen.results.push(await client.readResource({ uri }));
    seen.toolsAfterwards = (await client.listTools(undefined, { cacheMode: "bypass" })).tools;
    return JSON.parse(JSON.stringify(seen));
  } finally {
    await client.close();
  }
}

/** A server may offer a capability and lack one of its lists. */
function orNone(list: Promise<Json[]>): Promise<Json[]> {
  return list.catch((error) => (error.code === -32601 ? [] : Promise.reject(error)));
}

/** It opens with `server/discover` and falls back, as it does by default. */
async function python(plan: Plan): Promise<Observation> {
  const script = join(import.meta.dirname, "observe.py");
  const { stdout } = await promisify(execFile)("python3", [script, JSON.stringify(plan)], { maxBuffer: 64 << 20 });
  return JSON.parse(stdout);
}
