// `redact`, on keys that other software made, and as clients see it that hold a result to its `outputSchema`.

import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, it, type TestContext } from "node:test";
import { promisify } from "node:util";
import { type Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ERAS, type Era, newClient, REVISIONS } from "../support/client.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { npmCommand, scratch, setting, waitFor } from "../support/process.ts";
import { stdio, textOf } from "./rig.ts";

const PYTHON = join(setting("TOOLS"), "venv/bin/python");
const GET = {
  name: "crm__get",
  arguments: { email: "ann@corp.test", card: Number("4242".repeat(4)), ssn: "078-05-1120" },
};
const CUSTOMER = {
  id: 7,
  email: "[redacted:email]",
  copies: ["[redacted:email]"],
  payments: [
    { kind: "card", number: "[redacted:cards]" },
    { kind: "transfer", reference: "[redacted:ssn]" },
  ],
};

const folder = scratch("keys");
let gateway: Gateway;

before(async () => {
  const redact = 'redact = ["secrets", "cards", "iban", "ssn", "email"]';
  const tables = [
    `[upstreams.crm]\n${stdio(PYTHON, [join(import.meta.dirname, "customers.py")]).settings}\n${redact}`,
    `[upstreams.files]\n${stdio(process.execPath, [npmCommand("mcp-server-filesystem"), folder]).settings}\n${redact}`,
    '[grants.all]\nupstreams = ["*"]\naccess = "write"\n[anonymous]\ngrants = ["all"]\n',
  ];
  gateway = await startGateway("redaction", tables.join("\n"));
});

after(() => gateway?.stop());

/** A client that has listed both servers' tools, and so knows their schemas. */
async function connect(test: TestContext, era: Era): Promise<Client> {
  const client = newClient(era);
  await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint)));
  test.after(() => client.close());
  await waitFor("both servers' output schemas", async () => {
    const { tools } = await client.listTools(undefined, { cacheMode: "bypass" });
    return [GET.name, "files__read_text_file"].every((name) => tools.find((it) => it.name === name)?.outputSchema);
  });
  return client;
}

for (const era of ERAS) {
  it(`gives ${era} clients structured content that fits the listed schema`, async (test) => {
    assert.deepEqual((await (await connect(test, era)).callTool(GET)).structuredContent, CUSTOMER);
    const mode = era === "modern" ? REVISIONS.modern : era;
    const call = [mode, gateway.endpoint, GET.name, JSON.stringify(GET.arguments)];
    const { stdout } = await promisify(execFile)(PYTHON, [join(import.meta.dirname, "structured.py"), ...call]);
    assert.deepEqual(JSON.parse(stdout), CUSTOMER);
  });
}

it("does so for the TypeScript SDK's first version", async (test) => {
  const client = new ClientV1({ name: "toolweir-interop", version: "1.0.0" });
  await client.connect(new TransportV1(new URL(gateway.endpoint)) as Parameters<ClientV1["connect"]>[0]);
  test.after(() => client.close());
  assert.ok((await client.listTools()).tools.find((tool) => tool.name === GET.name)?.outputSchema);
  assert.deepEqual((await client.callTool(GET)).structuredContent, CUSTOMER);
});

it("takes private keys and a JWT out of a file, and leaves the public key", async (test) => {
  const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const secrets = [
    rsa.privateKey.export({ format: "pem", type: "pkcs1" }),
    rsa.privateKey.export({ format: "pem", type: "pkcs1", cipher: "aes-128-cbc", passphrase: "test" }),
    generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({ format: "pem", type: "sec1" }),
    generateKeyPairSync("ed25519").privateKey.export({ format: "pem", type: "pkcs8" }),
    execFileSync(PYTHON, ["-c", "import jwt, os; print(jwt.encode({'sub': 'ann'}, os.urandom(32).hex()))"]),
  ].map((secret) => String(secret).trim());
  const file = (values: string[]): string =>
    [...values, JSON.stringify(values), rsa.publicKey.export({ format: "pem", type: "spki" })].join("\n");
  const path = join(folder, "keys.txt");
  writeFileSync(path, file(secrets));
  const client = await connect(test, "modern");
  const result = await client.callTool({ name: "files__read_text_file", arguments: { path } });
  const expected = file(secrets.map(() => "[redacted:secrets]"));
  assert.equal(textOf(result), expected);
  assert.deepEqual(result.structuredContent, { content: expected });
});
