// An agent that knows nothing of Gitea's API finds its tools by search, and uses them.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, it } from "node:test";
import { promisify } from "node:util";
import { type Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { ERAS, type Era, newClient } from "../support/client.ts";
import { type Gateway, keyHash, startGateway } from "../support/gateway.ts";
import { ADMIN, Gitea } from "../support/gitea.ts";
import { setting, waitFor } from "../support/process.ts";

type Access = "read" | "write";
const key = (access: Access): string => `tw_${access}_0123456789abcdef0123456789abcdef`;

const gitea = new Gitea();
const clients: Client[] = [];
let gateway: Gateway;

before(async () => {
  await gitea.start();
  const access = (["read", "write"] as const).map(
    (access) => `[grants.${access}]\nupstreams = ["*"]\naccess = "${access}"
[keys.${access}]\nhash = "${keyHash(key(access))}"\ngrants = ["${access}"]`,
  );
  const upstream = `[upstreams.gitea]
openapi = "${gitea.origin}/swagger.v1.json"
url = "${gitea.origin}"
headers.Authorization = "token ${await gitea.token()}"
timeout = "10s"`;
  gateway = await startGateway("gitea", [upstream, "[chaos]\nenabled = true", ...access].join("\n"));
});

after(async () => {
  await Promise.all(clients.map((client) => client.close()));
  await gateway?.stop();
  await gitea.remove();
});

async function connect(era: Era, access: Access, path = "/_search"): Promise<Client> {
  const client = newClient(era);
  const requestInit = { headers: { Authorization: `Bearer ${key(access)}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint + path), { requestInit }));
  clients.push(client);
  return client;
}

async function search(client: Client, query: string): Promise<string[]> {
  const { structuredContent } = await client.callTool({ name: "search_tools", arguments: { query } });
  return (structuredContent as { tools: { name: string }[] }).tools.map((tool) => tool.name);
}

/** Searches for `query`, whose first five results must have `tool`, and calls that. Returns its text. */
async function use(client: Client, access: Access, query: string, tool: string, args: object): Promise<string> {
  const name = `gitea__${tool}`;
  const found = await search(client, query);
  assert.ok(found.includes(name), `"${query}" found ${found}`);
  const result = await client.callTool({ name: `call_${access}_tool`, arguments: { name, arguments: args } });
  const text = result.content[0]?.type === "text" ? result.content[0].text : "";
  if (result.isError) throw new Error(text);
  return text;
}

it("serves every operation of Gitea's own description", async () => {
  const { paths } = (await (await fetch(`${gitea.origin}/swagger.v1.json`)).json()) as {
    paths: Record<string, object>;
  };
  const operations = Object.values(paths).flatMap(Object.keys).length;
  const client = await connect("legacy", "write", "/gitea");
  await waitFor("the tools", async () => (await client.listTools()).tools.length > 0);
  assert.equal((await client.listTools()).tools.length, operations);
});

for (const era of ERAS) {
  it(`a ${era} client creates a repository, and uploads, reads and deletes a file; a read-only key cannot`, async () => {
    const [writer, reader] = [await connect(era, "write"), await connect(era, "read")];
    const repository = { owner: ADMIN, repo: era };
    const file = { ...repository, filepath: "docs/a b+é&#?.md" };
    const text = "Grüße\n";
    await use(writer, "write", "create a repository", "createCurrentUserRepo", { name: era, auto_init: true });
    const content = Buffer.from(text).toString("base64");
    const created = await use(writer, "write", "create a file in a repository", "repoCreateFile", { ...file, content });
    const { sha, path } = JSON.parse(created).content;
    assert.equal(path, file.filepath);
    const read = () => use(reader, "read", "get a file from a repository", "repoGetRawFile", file);
    assert.equal(await read(), text);

    assert.ok(!(await search(reader, "repoDeleteFile")).includes("gitea__repoDeleteFile"));
    for (const name of ["call_write_tool", "call_read_tool"]) {
      const deletion = { name: "gitea__repoDeleteFile", arguments: { ...file, sha } };
      const outcome = await reader.callTool({ name, arguments: deletion }).then(JSON.stringify, String);
      assert.match(outcome, /may only read/);
    }
    assert.equal(await read(), text);

    await use(writer, "write", "delete a file", "repoDeleteFile", { ...file, sha });
    await assert.rejects(read(), /HTTP 404/);

    await use(writer, "write", "create an issue", "issueCreateIssue", { ...repository, title: "Logs" });
    const upload = { ...repository, index: 1, attachment: content, attachment_filename: "log.txt" };
    const attached = JSON.parse(
      await use(writer, "write", "create an issue attachment", "issueCreateIssueAttachment", upload),
    );
    assert.equal(attached.name, "log.txt");
    assert.equal(await (await fetch(attached.browser_download_url)).text(), text);

    await use(writer, "write", "delete a repository", "repoDelete", repository);
    await assert.rejects(gitea.api("GET", `repos/${ADMIN}/${era}`), /404/);
  });
}

it("a drill times it out", async () => {
  const checklist = join(dirname(gateway.file), "drill.json");
  const drill = {
    keys: { read: { env: "READ_KEY" } },
    sources: { gitea: { canary: { call: "gitea__userGetCurrent", expect: { text: ADMIN } } } },
    drills: [{ source: "gitea", fault: "timeout", within: "30s" }],
  };
  writeFileSync(checklist, JSON.stringify(drill));
  const env = { ...process.env, READ_KEY: key("read"), TOOLWEIR_ADMIN_TOKEN: gateway.adminToken };
  await promisify(execFile)(setting("TOOLWEIR"), ["check", checklist, "-c", gateway.file, "--only", "drills"], { env });
  const timedOut = async () => (await gateway.audit({ tool: "userGetCurrent", reason: "upstream_timeout" }))[0];
  assert.equal((await waitFor("the call's row", timedOut)).fault, "timeout");
});
