// Bare calls, cheap enough to make a load of.

import { randomUUID } from "node:crypto";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { REVISIONS } from "../support/client.ts";
import { keyHash } from "../support/gateway.ts";

const agent = new Agent({ keepAlive: true, timeout: 2000 });

export const GRANTS = `[grants.all]\nupstreams = ["*"]\naccess = "write"\n[grants.read]\nupstreams = ["*"]\n`;

/** A key is its own name. */
export const key = (name: string, more = 'grants = ["all"]'): string =>
  `[keys.${name}]\nhash = "${keyHash(name)}"\n${more}\n`;

/** Returns "ok", the refusal's reason, or what else went wrong. `id` is the request's, and its argument `name`. `more` are headers. */
export function call(
  url: string,
  key: string,
  tool = "lab__greet",
  id: string = randomUUID(),
  more: Record<string, string> = {},
): Promise<string> {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": REVISIONS.modern,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const params = { name: tool, arguments: { name: id }, _meta };
  const headers = {
    authorization: `Bearer ${key}`,
    "content-type": "application/json",
    accept: "application/json",
    "mcp-protocol-version": REVISIONS.modern,
    "mcp-method": "tools/call",
    "mcp-name": tool,
    ...more,
  };
  return new Promise<string>((resolve, reject) => {
    request(url, { method: "POST", agent, headers }, (response) => text(response).then(resolve, reject))
      .on("error", reject)
      .end(JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params }));
  })
    .then((body) => {
      if (!body.startsWith("{")) return /<title>(.*?)</.exec(body)?.[1] ?? body;
      const { result, error } = JSON.parse(body);
      return error?.data?.reason ?? (result.isError ? "tool_error" : "ok");
    })
    .catch(String);
}

export type Tally = Record<string, number>;

/** Makes calls, `width` at a time, for as long as `goOn` says, and counts their outcomes. */
export async function load(
  width: number,
  goOn: (made: number) => boolean,
  one: (turn: number) => Promise<string>,
): Promise<Tally> {
  const tally: Tally = {};
  let made = 0;
  const caller = async () => {
    while (goOn(made)) {
      const outcome = await one(made++);
      tally[outcome] = (tally[outcome] ?? 0) + 1;
    }
  };
  await Promise.all(Array.from({ length: width }, caller));
  return tally;
}
