// `upstream login` against the authorization server of the Python SDK, in both of its lines.

import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { it, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { newClient } from "../support/client.ts";
import { startGateway } from "../support/gateway.ts";
import { waitFor } from "../support/process.ts";
import { login } from "./provider.ts";
import { PASSWORD, type SdkServer, startSdkServer } from "./sdk-server.ts";

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Signs in as each user in turn, and calls through two refreshes. */
async function signsIn(t: TestContext, server: SdkServer, oauth: string): Promise<void> {
  t.after(() => server.service.stop());
  const gateway = await startGateway(
    "sdk",
    `[upstreams.notes]\nurl = "${server.url}"\noauth = { ${oauth} }
[grants.all]\nupstreams = ["*"]\n[anonymous]\ngrants = ["all"]`,
  );
  t.after(() => gateway.stop());
  const client = newClient("modern");
  await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint)));
  t.after(() => client.close());
  const whoami = () =>
    client
      .callTool({ name: "notes__whoami" })
      .then(({ content: [first] }) => first?.type === "text" && first.text, String);

  for (const user of ["ann", "bo"]) {
    await login(gateway.file, "notes", user, PASSWORD);
    await waitFor(`the server to see ${user}`, async () => (await whoami()) === user);
    await waitFor("two refreshes", async () => {
      assert.deepEqual(await Promise.all([whoami(), whoami()]), [user, user]);
      return server.count(`refreshed ${user}`) >= 2;
    });
  }
  assert.equal(server.count("refused a refresh token"), 0);
}

for (const line of [1, 2] as const) {
  it(`registers with the Python SDK ${line}.x, signs in and refreshes`, async (t) => {
    await signsIn(t, await startSdkServer(line, ["--lifetime", "2"]), "");
  });

  it(`signs in to the Python SDK ${line}.x with a client that uses HTTP Basic`, async (t) => {
    const port = await freePort();
    const client = ["--client", "gateway", "s3cret", `http://localhost:${port}/callback`];
    const server = await startSdkServer(line, ["--lifetime", "2", ...client]);
    const who = `issuer = "${new URL(server.url).origin}", client_id = "gateway", client_secret = "s3cret"`;
    await signsIn(
      t,
      server,
      `flow = "authorization_code", ${who}, redirect_host = "localhost", redirect_port = ${port}`,
    );
  });
}
