// The reference server that uses all of MCP, over each of its transports.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { ERAS, type Era, REVISIONS } from "../support/client.ts";
import { toml } from "../support/gateway.ts";
import { npmCommand, startNodeServer, waitFor } from "../support/process.ts";
import { call, keyName, type Peer, Rig, stdio, textOf, type Upstream } from "./rig.ts";

const SERVER = npmCommand("mcp-server-everything");
const DOCUMENT = "demo://resource/static/document/architecture.md";

const TRANSPORTS = {
  stdio: () => stdio(process.execPath, [SERVER, "stdio"]),
  "Streamable HTTP": () => overHttp("streamableHttp", "/mcp", StreamableHTTPClientTransport),
  "HTTP+SSE": () => overHttp("sse", "/sse", SSEClientTransport),
};

for (const [transport, start] of Object.entries(TRANSPORTS)) {
  describe(`server-everything over ${transport}`, () => {
    const rig = new Rig("everything", start);
    for (const era of ERAS) {
      describe(`${era} client`, () => {
        tools(rig, era);
        prompts(rig, era);
        resources(rig, era);
        notifications(rig, era);
        questions(rig, era);
      });
    }
  });
}

describe("server-everything with a credential", () => {
  const token = 'open/"sesame"+0123456789';
  const rig = new Rig("everything", () => {
    const child = TRANSPORTS.stdio();
    return { ...child, settings: `${child.settings}\nenv = { API_TOKEN = ${toml(token)}, DATA = "/tmp/data" }` };
  });

  it("prints its environment without it", async (t) => {
    const env = JSON.parse(textOf(await call(await rig.connect(t, "modern"), "get-env")));
    assert.partialDeepStrictEqual(env, { API_TOKEN: "[hidden]", DATA: "/tmp/data" });
    await rig.audited(
      { tool: "get-env" },
      { detail: "The upstream's own credential was masked in its reply (found: 1)." },
    );
  });
});

function tools(rig: Rig, era: Era): void {
  it("lists tools", async (t) => rig.listsSameTools(await rig.connect(t, era)));

  it("calls tools", async (t) => {
    const peer = await rig.connect(t, era);
    const calls = {
      echo: { message: 'Zürich\n"世界" 🦀' },
      "get-tiny-image": {},
      "get-structured-content": { location: "Chicago" },
      "get-annotated-message": { messageType: "error", includeImage: true },
    };
    for (const [tool, args] of Object.entries(calls)) {
      const result = await rig.sameAsDirect(peer, (p) => call(p, tool, args));
      assert.ok(!result.isError, textOf(result));
    }
    await rig.audited(
      { key: keyName(era, "write"), tool: "echo" },
      { method: "tools/call", protocol: REVISIONS[era], access: "read", decision: "allow", outcome: "ok" },
    );
  });
}

function prompts(rig: Rig, era: Era): void {
  it("lists and gets prompts", async (t) => {
    const peer = await rig.connect(t, era);
    await rig.sameAsDirect(peer, async (p) => {
      const { prompts } = await p.client.listPrompts();
      return { ...(prompts.find(({ name }) => name === p.name("args-prompt")) ?? assert.fail("not listed")), name: "" };
    });
    await rig.sameAsDirect(peer, (p) =>
      p.client.getPrompt({ name: p.name("args-prompt"), arguments: { city: "Oslo" } }),
    );
    await rig.audited(
      { key: keyName(era, "write"), method: "prompts/get" },
      { tool: "args-prompt", decision: "allow", outcome: "ok" },
    );
  });

  it("completes arguments of prompts and templates", async (t) => {
    const peer = await rig.connect(t, era);
    const ofPrompt = await rig.sameAsDirect(peer, (p) =>
      p.client.complete({
        ref: { type: "ref/prompt", name: p.name("completable-prompt") },
        argument: { name: "department", value: "S" },
      }),
    );
    assert.deepEqual(ofPrompt.completion.values, ["Sales", "Support"]);
    const ofTemplate = await rig.sameAsDirect(peer, (p) =>
      p.client.complete({
        ref: { type: "ref/resource", uri: p.uri("demo://resource/dynamic/text/{resourceId}") },
        argument: { name: "resourceId", value: "7" },
      }),
    );
    assert.deepEqual(ofTemplate.completion.values, ["7"]);
  });
}

function resources(rig: Rig, era: Era): void {
  const byName = <T extends { name: string }>(items: T[]) => items.toSorted((a, b) => a.name.localeCompare(b.name));

  it("lists and reads resources", async (t) => {
    const peer = await rig.connect(t, era);
    await rig.sameAsDirect(peer, async (p) => byName((await p.client.listResources()).resources));
    await rig.sameAsDirect(peer, async (p) => byName((await p.client.listResourceTemplates()).resourceTemplates));
    await rig.sameAsDirect(peer, (p) => p.client.readResource({ uri: p.uri(DOCUMENT) }));
    await rig.audited(
      { key: keyName(era, "write"), method: "resources/read", tool: DOCUMENT },
      { decision: "allow", outcome: "ok" },
    );
  });

  it("follows resource links", async (t) => {
    const peer = await rig.connect(t, era);
    const { content } = await rig.sameAsDirect(peer, (p) => call(p, "get-resource-links", { count: 2 }));
    const links = content.filter((block) => block.type === "resource_link");
    assert.equal(links.length, 2);
    for (const { uri } of links) assert.equal((await peer.client.readResource({ uri })).contents[0].uri, uri);
  });

  it("rewrites the URI of an embedded resource", async (t) => {
    const peer = await rig.connect(t, era);
    const { content } = await call(peer, "get-resource-reference", { resourceType: "Text", resourceId: 5 });
    const embedded = content.find((block) => block.type === "resource");
    assert.equal(embedded?.resource.uri, peer.uri("demo://resource/dynamic/text/5"));
  });
}

function notifications(rig: Rig, era: Era): void {
  it("reports progress", async (t) => {
    const { client, name } = await rig.connect(t, era);
    const steps: number[] = [];
    await client.callTool(
      { name: name("trigger-long-running-operation"), arguments: { duration: 0.6, steps: 3 } },
      { onprogress: ({ progress }) => steps.push(progress) },
    );
    // The SDK drops the last notification when the result arrives with it.
    assert.deepEqual(steps.slice(0, 2), [1, 2]);
  });

  it(era === "legacy" ? "relays log messages" : "withholds log messages that nobody asked for", async (t) => {
    const peer = await rig.connect(t, era);
    const logged: unknown[] = [];
    peer.client.setNotificationHandler("notifications/message", ({ params }) => void logged.push(params.data));
    if (era === "legacy") {
      await peer.client.setLoggingLevel("debug");
      await whileToggled(peer, "toggle-simulated-logging", () =>
        waitFor("a log message", () => logged.some((data) => /level.message/.test(String(data)))),
      );
    } else {
      await whileToggled(peer, "toggle-simulated-logging", () => call(peer, "get-sum", { a: 1, b: 2 }));
      assert.deepEqual(logged, []);
    }
  });

  it("tells a subscriber of updates", async (t) => {
    const peer = await rig.connect(t, era);
    const uri = peer.uri(DOCUMENT);
    const updated: string[] = [];
    peer.client.setNotificationHandler(
      "notifications/resources/updated",
      ({ params }) => void updated.push(params.uri),
    );
    if (era === "legacy") await peer.client.subscribeResource({ uri });
    else await peer.client.listen({ resourceSubscriptions: [uri] });
    await whileToggled(peer, "toggle-subscriber-updates", async () => {
      assert.equal(await waitFor("an update", () => updated[0]), uri);
    });
  });
}

function questions(rig: Rig, era: Era): void {
  it("carries sampling", async (t) => {
    const { result, asked } = await rig.sameAsDirect(await rig.connect(t, era), async (p) => {
      const asked: unknown[] = [];
      p.client.setRequestHandler("sampling/createMessage", ({ params }) => {
        asked.push(params);
        return { role: "assistant", model: "stand-in", content: { type: "text", text: "A low dam." } };
      });
      return { result: textOf(await call(p, "trigger-sampling-request", { prompt: "What is a weir?" })), asked };
    });
    assert.equal(asked.length, 1);
    assert.match(result, /A low dam\./);
  });

  it("carries elicitation", async (t) => {
    const { result, asked } = await rig.sameAsDirect(await rig.connect(t, era), async (p) => {
      const asked: unknown[] = [];
      p.client.setRequestHandler("elicitation/create", ({ params }) => {
        asked.push(params);
        return { action: "accept", content: { name: "Ada" } };
      });
      return { result: textOf(await call(p, "trigger-elicitation-request")), asked };
    });
    assert.equal(asked.length, 1);
    assert.match(result, /Name: Ada/);
  });
}

/** Runs `action` while one of the server's simulations is on. Each fires at once, then every 5 seconds. */
async function whileToggled(peer: Peer, tool: string, action: () => Promise<unknown>): Promise<void> {
  assert.match(textOf(await call(peer, tool)), /^Started/);
  await action();
  // Only the session that started it can stop it.
  assert.match(textOf(await call(peer, tool)), /^Stopped/);
}

async function overHttp(
  mode: string,
  path: string,
  Transport: typeof StreamableHTTPClientTransport | typeof SSEClientTransport,
): Promise<Upstream> {
  const { service, origin } = await startNodeServer(SERVER, [mode]);
  const url = new URL(path, origin);
  return { settings: `url = ${toml(url.href)}`, transport: () => new Transport(url), stop: () => service.stop() };
}
