// What the console's browser tests share: a gateway in front of `toolweir lab`, a browser, and a few verbs.

import assert from "node:assert/strict";
import { after, before, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { type Browser, chromium, type Page } from "playwright-core";
import { newClient } from "../support/client.ts";
import { type Gateway, keyHash, toml } from "../support/gateway.ts";
import { Service, setting } from "../support/process.ts";
import { type Installation, SETUPS, type Setup } from "./setups.ts";

export const VIEWER = "viewer-token-0123456789abcdef0123456789";
/** The key named `reader`. */
export const READER = "tw_reader";
/** What the lab asks for on `/secure/mcp`. */
export const LAB_TOKEN = "lab-demo-token";

/** A stdio server with one tool, whose description is its `DESCRIPTION` variable. */
const ECHO_SERVER = `require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "echo", version: "1" } },
    "tools/list": { tools: [{ name: "echo", description: process.env.DESCRIPTION, inputSchema: { type: "object" } }] },
    ping: {},
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "no such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
})`;

/** The table of a stdio source whose one tool, `echo`, has this description. */
export const echoSource = (name: string, description: string): string => `[upstreams.${name}]
command = ${toml(process.execPath)}
args = ${toml(["-e", ECHO_SERVER])}
env.DESCRIPTION = ${toml(description)}`;

/**
 * Create one in a `describe`: it starts before that suite's tests and stops after them. The gateway has chaos mode on,
 * the lab as the source `shop`, the key `reader` with the grant `read`, and the further `tables`.
 */
export class Harness {
  labOrigin!: string;
  installation!: Installation;
  browser!: Browser;

  constructor(name: string, tables: (labOrigin: string) => string = () => "", setup: Setup = "one gateway") {
    let lab: Service;
    before(async () => {
      lab = new Service(setting("TOOLWEIR"), ["lab", "--listen", "127.0.0.1:0"]);
      this.labOrigin = await lab.announced(/(http:\/\/127\.0\.0\.1:\d+)\D/);
      this.installation = await SETUPS[setup](
        name,
        `viewer_token = ${toml(VIEWER)}
[chaos]
enabled = true
[upstreams.shop]
url = "${this.labOrigin}/mcp"
[grants.read]
upstreams = ["*"]
[keys.reader]
hash = "${keyHash(READER)}"
grants = ["read"]
${tables(this.labOrigin)}`,
      );
      this.browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
    });
    after(async () => {
      await this.browser?.close();
      await this.installation?.stop();
      await lab?.stop();
    });
  }

  /** The one that serves the console. */
  get gateway(): Gateway {
    return this.installation.gateway;
  }

  /**
   * Opens `path` by way of the sign-in page, and accepts every dialog. The test fails on a script error, a breach of
   * the CSP or an outside request.
   */
  async open(t: TestContext, path: string, token = this.gateway.adminToken): Promise<Page> {
    const { origin } = this.installation;
    const page = await this.browser.newPage({ baseURL: origin, ignoreHTTPSErrors: true });
    const complaints: string[] = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && complaints.push(line.text()));
    page.on("request", (request) => request.url().startsWith(origin) || complaints.push(request.url()));
    page.on("dialog", (dialog) => dialog.accept());
    t.after(async () => {
      await page.close();
      assert.deepEqual(complaints, []);
    });
    await page.goto(path);
    await page.getByLabel("Admin or viewer token").fill(token);
    await page.keyboard.press("Enter");
    await page.waitForURL(origin + path);
    return page;
  }

  /** Calls a tool with the official client. Returns the result, or the error, as JSON. */
  async call(name: string, args: Record<string, unknown>, key = READER): Promise<string> {
    const client = newClient("modern");
    const requestInit = { headers: { Authorization: `Bearer ${key}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(this.installation.endpoint), { requestInit }));
    const outcome = await client.callTool({ name, arguments: args }).catch(({ message, data }) => ({ message, data }));
    await client.close();
    return JSON.stringify(outcome);
  }

  /** Sends a request to the admin API that must succeed, and returns its answer. */
  async api<T>(method: string, path: string, body?: object): Promise<T> {
    const headers = { authorization: `Bearer ${this.gateway.adminToken}`, "content-type": "application/json" };
    const response = await fetch(`${this.gateway.admin}/api/v1/${path}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return JSON.parse(text || "{}");
  }
}

export const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();
export const follow = (page: Page, name: string) => page.getByRole("link", { name, exact: true }).click();
export const see = (page: Page, text: string | RegExp) =>
  page.getByText(text).filter({ visible: true }).first().waitFor();
