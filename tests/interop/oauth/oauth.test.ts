// An inner gateway accepts the provider's tokens. Outer gateways get tokens from the provider to reach it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { join } from "node:path";
import { after, it, type TestContext } from "node:test";
import { type Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { newClient } from "../support/client.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { INTEROP, startNodeServer, waitFor } from "../support/process.ts";
import { ALGORITHMS, AUDIENCE, login, ROBOT, startIssuer } from "./provider.ts";

const TOOL = "fixture__test_simple_text";
const GRANT = `[grants.all]\nupstreams = ["*"]\naccess = "write"`;

const issuer = await startIssuer();
const fixture = await startNodeServer(join(INTEROP, "fixture/main.ts"), ["modern"]);
const inner = await startGateway(
  "inner",
  `[upstreams.fixture]\nurl = "${fixture.origin}/mcp"\n${GRANT}
[oauth]\nissuer = "${issuer.url}"\naudience = "${AUDIENCE}"\nleeway = "2s"\nscopes."mcp:use" = ["all"]`,
);
after(async () => {
  await inner.stop();
  await fixture.service.stop();
  issuer.stop();
});

const grants: string[] = [];
issuer.provider.on("grant.success", (context) => grants.push(String(context.oidc.params?.grant_type)));
const count = (type: string): number => grants.filter((grant) => grant === type).length;

async function connect(t: TestContext, url: string, headers: Record<string, string> = {}): Promise<Client> {
  const client = newClient("modern");
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
  t.after(() => client.close());
  return client;
}

async function outer(t: TestContext, oauth: string): Promise<{ gateway: Gateway; call: () => Promise<string> }> {
  const upstream = `[upstreams.inner]\nurl = "${inner.endpoint}"\noauth = { ${oauth} }`;
  const gateway = await startGateway("outer", `${upstream}\n${GRANT}\n[anonymous]\ngrants = ["all"]`);
  const client = await connect(t, gateway.endpoint);
  t.after(() => gateway.stop());
  const call = () => client.callTool({ name: `inner__${TOOL}` }).then((it) => (it.isError ? "failed" : "ok"), String);
  return { gateway, call };
}

const audited = (actor: string): Promise<number> =>
  waitFor(`a call by ${actor}`, async () => (await inner.audit({ actor, method: "tools/call", outcome: "ok" })).length);

for (const algorithm of ALGORITHMS) {
  it(`accepts a token signed with ${algorithm}, and no altered one`, async (t) => {
    const basic = btoa(`${ROBOT.id}:${encodeURIComponent(ROBOT.secret)}`);
    const body = new URLSearchParams({
      grant_type: "client_credentials",
      scope: "mcp:use",
      resource: `urn:alg:${algorithm}`,
    });
    const response = await fetch(`${issuer.url}/token`, {
      method: "POST",
      headers: { authorization: `Basic ${basic}` },
      body,
    });
    const [header = "", payload = "", signature] = (
      (await response.json()) as { access_token: string }
    ).access_token.split(".");
    const decode = (part: string): object => JSON.parse(Buffer.from(part, "base64url").toString());
    assert.partialDeepStrictEqual(decode(header), { alg: algorithm });

    const client = await connect(t, inner.endpoint, { authorization: `Bearer ${header}.${payload}.${signature}` });
    assert.notEqual((await client.callTool({ name: TOOL })).isError, true);
    await audited(ROBOT.id);

    const altered = Buffer.from(JSON.stringify({ ...decode(payload), sub: "root" })).toString("base64url");
    const headers = { authorization: `Bearer ${header}.${altered}.${signature}` };
    const refusal = await fetch(inner.endpoint, { method: "POST", headers, body: "{}" });
    assert.equal(refusal.status, 401);
    assert.match(await refusal.text(), /signature is wrong/);
  });
}

it("gets and renews tokens with client credentials", async (t) => {
  const before = count("client_credentials");
  const { call } = await outer(
    t,
    `issuer = "${issuer.url}", client_id = "${ROBOT.id}", client_secret = "${ROBOT.secret}"`,
  );
  await waitFor("a first call", async () => (await call()) === "ok");
  await waitFor("two renewals", async () => {
    assert.equal(await call(), "ok");
    return count("client_credentials") >= before + 3;
  });
});

it("signs in, refreshes, and asks for a new sign-in once that is revoked", async (t) => {
  const { gateway, call } = await outer(t, "");
  assert.match(await call(), /has to sign in/);
  const saved = once(issuer.provider, "grant.saved");

  await login(gateway.file, "inner", "ann");
  await waitFor("the sign-in to be taken up", async () => (await call()) === "ok");
  await audited("ann");
  // The provider rotates refresh tokens, and revokes the grant if one is used twice.
  await waitFor("two refreshes", async () => {
    assert.deepEqual(await Promise.all([call(), call(), call()]), ["ok", "ok", "ok"]);
    return count("refresh_token") >= 2;
  });

  const [grant] = await saved;
  await grant.destroy();
  await waitFor("the call to ask for a sign-in", async () => /has to sign in/.test(await call()));
});
