// A gateway in front of one real server, and clients that reach the server through it or directly.

import assert from "node:assert/strict";
import { after, before, type TestContext } from "node:test";
import { type Client, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { ERAS, type Era, newClient } from "../support/client.ts";
import { type AuditRow, type Gateway, keyHash, startGateway, toml } from "../support/gateway.ts";
import { waitFor } from "../support/process.ts";

const ACCESS = ["read", "write"] as const;
type Access = (typeof ACCESS)[number];

/** How a server is reached. */
export interface Upstream {
  /** The body of its `[upstreams.…]` table. */
  settings: string;
  transport(): Transport;
  stop?(): Promise<void>;
}

/** A connected client, and how it must spell the server's names and URIs. */
export interface Peer {
  client: Client;
  name(own: string): string;
  uri(own: string): string;
}

export function stdio(command: string, args: string[]): Upstream {
  return {
    settings: `command = ${toml(command)}\nargs = ${toml(args)}`,
    transport: () => new StdioClientTransport({ command, args, stderr: "ignore" }),
  };
}

export const keyName = (era: Era, access: Access): string => `${era}-${access}`;
const key = (era: Era, access: Access) => `interop-test-key-${keyName(era, access)}`;

/** Runs for as long as the suite in which it is made. */
export class Rig {
  readonly #name: string;
  #gateway!: Gateway;
  #direct!: Peer;

  constructor(name: string, start: () => Upstream | Promise<Upstream>) {
    this.#name = name;
    let upstream: Upstream | undefined;
    before(async () => {
      upstream = await start();
      this.#direct = { client: await connect("legacy", upstream.transport()), name: String, uri: String };
      this.#gateway = await startGateway(name, tables(name, upstream));
      await this.#discovered();
    });
    after(async () => {
      await this.#direct?.client.close();
      await this.#gateway?.stop();
      await upstream?.stop?.();
    });
  }

  /** A client on `/mcp` for the length of one test. */
  async connect(test: TestContext, era: Era, access: Access = "write"): Promise<Peer> {
    const client = await this.#client(era, access);
    test.after(() => client.close());
    return { client, name: (own) => `${this.#name}__${own}`, uri: (own) => `toolweir://${this.#name}/${own}` };
  }

  /** Asserts that `action` gives `peer` what it gives a direct client, apart from URIs, and returns that. */
  async sameAsDirect<T>(peer: Peer, action: (peer: Peer) => Promise<T>): Promise<T> {
    const expected = comparable(await action(this.#direct), peer.uri);
    const actual = await action(peer);
    assert.deepEqual(comparable(actual, String), expected);
    return actual;
  }

  /** Asserts that `peer` sees the server's tools as a direct client does. */
  async listsSameTools(peer: Peer): Promise<void> {
    const listed = new Map((await peer.client.listTools()).tools.map((tool) => [tool.name, tool]));
    const { tools } = await this.#direct.client.listTools();
    assert.ok(tools.length > 0);
    // `execution` belongs to the tasks of 2025-11-25, which not every client can be offered.
    for (const { execution, ...tool } of tools) {
      if (execution?.taskSupport === "required") continue;
      const { execution: _, ...seen } = listed.get(peer.name(tool.name)) ?? assert.fail(`${tool.name} is not listed`);
      assert.deepEqual({ ...seen, name: tool.name }, tool);
    }
  }

  /** Waits for a row that matches `filter`, and asserts that it is the only one and has the `expected` values. */
  async audited(filter: Record<string, string>, expected: AuditRow): Promise<void> {
    const rows = await waitFor(`an audit row with ${JSON.stringify(filter)}`, async () => {
      const found = await this.#gateway.audit(filter);
      return found.length > 0 ? found : undefined;
    });
    assert.equal(rows.length, 1, JSON.stringify(rows));
    assert.partialDeepStrictEqual(rows[0], { upstream: this.#name, ...expected });
  }

  #client(era: Era, access: Access): Promise<Client> {
    const requestInit = { headers: { Authorization: `Bearer ${key(era, access)}` } };
    return connect(era, new StreamableHTTPClientTransport(new URL(this.#gateway.endpoint), { requestInit }));
  }

  /** A slow server may still be starting when the gateway reports ready. */
  async #discovered(): Promise<void> {
    const client = await this.#client("modern", "write");
    await waitFor(`${this.#name} to be ready`, async () => {
      const { toolsets } = JSON.parse(textOf(await client.callTool({ name: "list_toolsets", arguments: {} })));
      return toolsets[0].status === "ready";
    }).finally(() => client.close());
  }
}

export const call = (peer: Peer, tool: string, args: Record<string, unknown> = {}) =>
  peer.client.callTool({ name: peer.name(tool), arguments: args });

export const textOf = (result: { content: { type: string; text?: string }[] }): string =>
  result.content.map((block) => block.text ?? "").join("\n");

async function connect(era: Era, transport: Transport): Promise<Client> {
  const client = newClient(era, { sampling: {}, elicitation: {} });
  await client.connect(transport);
  return client;
}

/** A key for each era and access, so that each era has upstream connections and audit rows of its own. */
function tables(name: string, upstream: Upstream): string {
  const grants = ACCESS.map((access) => `[grants.${access}]\nupstreams = ["*"]\naccess = "${access}"`);
  const keys = ERAS.flatMap((era) =>
    ACCESS.map(
      (access) => `[keys.${keyName(era, access)}]\nhash = "${keyHash(key(era, access))}"\ngrants = ["${access}"]`,
    ),
  );
  return ["", `[upstreams.${name}]\n${upstream.settings}`, ...grants, ...keys, ""].join("\n\n");
}

/** `value` with its URIs mapped, and without the members that only the modern era puts in a result. */
function comparable(value: unknown, mapUri: (uri: string) => string): unknown {
  const copy = JSON.parse(JSON.stringify(value), (member, inner) =>
    member === "uri" || member === "uriTemplate" ? mapUri(inner) : inner,
  );
  for (const member of ["resultType", "ttlMs", "cacheScope"]) delete copy[member];
  delete copy._meta?.["io.modelcontextprotocol/serverInfo"];
  if (Object.keys(copy._meta ?? {}).length === 0) delete copy._meta;
  return copy;
}
