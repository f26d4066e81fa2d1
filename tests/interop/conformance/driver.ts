// The command that the suite runs for a client scenario, with its mock server's URL as the argument.
// It works through a gateway, so the client that the mock judges is the gateway's upstream side.

import assert from "node:assert/strict";
import {
  type CallToolRequestParams,
  type Client,
  ProtocolError,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { newClient, REVISIONS } from "../support/client.ts";
import { setting } from "../support/process.ts";
import { DIRECT, front } from "./front.ts";

const HEADER_FLAWS = [
  ...["empty", "object", "array", "null", "number"].map((kind) => `${kind}_header`),
  ...["duplicate_same_case", "duplicate_diff_case"],
  ...["space_in_name", "colon_in_name", "non_ascii_name", "control_char_name"],
];

const SCRIPTS: Record<string, (client: Client) => Promise<unknown>> = {
  initialize: listTools,
  "request-metadata": listTools,
  "json-schema-ref-no-deref": listTools,
  tools_call: (client) => call(client, [{ name: "add_numbers", arguments: { a: 2, b: 3 } }]),
  "elicitation-sep1034-client-defaults": callEveryTool,
  "sse-retry": callEveryTool,
  "http-custom-headers": (client) => call(client, JSON.parse(setting("MCP_CONFORMANCE_CONTEXT")).toolCalls),

  async "sep-2322-client-request-state"(client) {
    await call(
      client,
      ["echo_state", "no_state", "unrelated"].map((name) => ({ name: `test_mrtr_${name}` })),
    );
    // The SDK refuses a result without `resultType`, which the gateway fills in.
    const untyped = client.callTool({ name: "test_mrtr_no_result_type" });
    await (DIRECT ? assert.rejects(untyped, /resultType/) : untyped);
  },

  async "http-standard-headers"(client) {
    await callEveryTool(client);
    for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri });
    for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name });
  },

  async "http-invalid-tool-headers"(client) {
    await call(client, [{ name: "valid_tool", arguments: { region: "north" } }]);
    if (DIRECT) return;
    // The SDK hides invalid tools by itself. Calling them unlisted leaves the refusal to the gateway.
    for (const flaw of HEADER_FLAWS) {
      await assert.rejects(client.callTool({ name: `invalid_${flaw}`, arguments: {} }), ProtocolError);
    }
  },
};

async function listTools(client: Client) {
  return (await client.listTools()).tools;
}

async function call(client: Client, calls: CallToolRequestParams[]): Promise<void> {
  // The SDK learns from the list which arguments to mirror into headers.
  await listTools(client);
  for (const params of calls) {
    const result = await client.callTool(params);
    if (result.isError) throw new Error(`${params.name} failed: ${JSON.stringify(result)}`);
  }
}

async function callEveryTool(client: Client): Promise<void> {
  const calls = (await listTools(client)).map(({ name }) => ({ name, arguments: {} }));
  if (calls.length === 0) throw new Error("no tools are listed");
  await call(client, calls);
}

const scenario = setting("MCP_CONFORMANCE_SCENARIO");
const era = setting("MCP_CONFORMANCE_PROTOCOL_VERSION") === REVISIONS.modern ? "modern" : "legacy";

// Two scenarios send arguments that break the tool's schema, or would hide a call behind that check.
const validate = !["http-custom-headers", "http-invalid-tool-headers"].includes(scenario);
const peer = await front(scenario, process.argv[2], { validate });

const client = newClient(era, { elicitation: { form: { applyDefaults: true } } });
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
try {
  await client.connect(new StreamableHTTPClientTransport(new URL(peer.url)));
  await SCRIPTS[scenario](client);
} finally {
  await client.close();
  await peer.stop();
}
