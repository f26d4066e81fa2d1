// A server that passes every health check, and answers 500 to every call.

import { text } from "node:stream/consumers";
import { serve } from "../cluster/browser.ts";

/** Returns its URL. Its one tool only reads. */
export async function startBrokenServer(tool = "fetch"): Promise<string> {
  const inputSchema = { type: "object", properties: { name: { type: "string" } } };
  const results: Record<string, object> = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "b", version: "1" } },
    "tools/list": { tools: [{ name: tool, inputSchema, annotations: { readOnlyHint: true } }] },
    ping: {},
  };
  const origin = await serve(async (incoming, outgoing) => {
    const { id, method } = JSON.parse((await text(incoming)) || "{}");
    if (id === undefined) return outgoing.writeHead(incoming.method === "POST" ? 202 : 405).end();
    if (method === "tools/call") return outgoing.writeHead(500).end();
    const result = results[method];
    const answer = result ? { result } : { error: { code: -32601, message: "no such method" } };
    return outgoing
      .setHeader("content-type", "application/json")
      .end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  return `${origin}/mcp`;
}
