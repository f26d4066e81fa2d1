// Other people's programs in the sandbox. The gateway's folder is each child's fresh `HOME` and working folder, which is
// the hardest case: all that a child makes there stands beside the configuration.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, it, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { textOf } from "../real-servers/rig.ts";
import { newClient } from "../support/client.ts";
import { keyHash, startGateway, toml } from "../support/gateway.ts";
import { INTEROP, scratch, setting, waitFor } from "../support/process.ts";

const KEY = "interop-test-key-sandbox";
/** A server whose one tool runs a script. */
const SHELL = join(INTEROP, "../sandbox/shell.sh");

/** Starts a gateway whose upstream `child` has these settings, and a client of it. */
async function serve(test: TestContext, command: string, args: string[], more = "") {
  const folder = scratch("gateway");
  const tables = `[upstreams.child]
command = ${toml(command)}
args = ${toml(args)}
isolation = "shared"
env.HOME = ${toml(folder)}
${more}
[grants.all]
upstreams = ["*"]
access = "write"
[keys.agent]
hash = "${keyHash(KEY)}"
grants = ["all"]`;
  const gateway = await startGateway("gateway", tables, folder);
  const client = newClient("modern", {});
  test.after(async () => {
    await client.close();
    await gateway.stop();
  });
  const requestInit = { headers: { Authorization: `Bearer ${KEY}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint), { requestInit }));
  await waitFor("the child to be ready", async () => {
    const { toolsets } = JSON.parse(textOf(await client.callTool({ name: "list_toolsets", arguments: {} })));
    // A child that needs a second start has met something that it should not have.
    assert.notEqual(toolsets[0].status, "unreachable");
    return toolsets[0].status === "ready";
  });
  const call = (tool: string, args: Record<string, unknown>) =>
    client.callTool({ name: `child__${tool}`, arguments: args });
  const run = async (script: string) => atob(textOf(await call("run", { script: btoa(script) })));
  return { home: dirname(gateway.file), call, run };
}

/** A folder with these files and a copy of the shell server. */
function withShell(files: Record<string, string>): string {
  const folder = scratch("package");
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  copyFileSync(SHELL, join(folder, "shell.sh"));
  return folder;
}

describe("a confined child", () => {
  it("is installed and run by npx", async (t) => {
    const folder = withShell({
      "package.json": JSON.stringify({ name: "shell", version: "1.0.0", bin: "main.js" }),
      "main.js": `#!/usr/bin/env node
require("node:child_process").spawnSync("sh", [__dirname + "/shell.sh"], { stdio: "inherit" });`,
    });
    execFileSync("npm", ["pack", "--offline", "--silent"], { cwd: folder });
    const archive = join(folder, "shell-1.0.0.tgz");
    const { home, run } = await serve(t, "npx", ["--yes", "--offline", `--package=${archive}`, "shell"]);
    assert.match(await run("cat toolweir.toml"), /Permission denied/);
    assert.ok(existsSync(join(home, ".npm/_npx")));
  });

  it("is installed and run by uvx", async (t) => {
    const folder = withShell({
      "shell.py": 'import os\ndef main(): os.execvp("sh", ["sh", os.path.dirname(__file__) + "/shell.sh"])\n',
      "shell-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shell\nVersion: 1\n",
      "shell-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
      "shell-1.dist-info/entry_points.txt": "[console_scripts]\nshell = shell:main\n",
      "shell-1.dist-info/RECORD": "shell.py,,\nshell.sh,,\n",
    });
    const wheel = join(folder, "shell-1-py3-none-any.whl");
    execFileSync("python3", ["-m", "zipfile", "-c", wheel, "shell.py", "shell.sh", "shell-1.dist-info"], {
      cwd: folder,
    });
    const { home, run } = await serve(t, "uvx", ["--offline", "--from", wheel, "shell"]);
    assert.match(await run("cat toolweir.toml"), /Permission denied/);
    assert.ok(existsSync(join(home, ".cache/uv")));
  });

  it("shares a SQLite file beside the configuration with a process outside", async (t) => {
    const { home, run } = await serve(t, "sh", [SHELL]);
    const insert = `import sqlite3
db = sqlite3.connect("notes.db", isolation_level=None)
db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS notes(n); INSERT INTO notes VALUES (1)")
print(db.execute("SELECT count(*) FROM notes").fetchone()[0])`;
    assert.equal(await run(`python3 -c '${insert}'`), "1\nexit 0\n");
    assert.equal(execFileSync("python3", ["-c", insert], { cwd: home, encoding: "utf8" }), "2\n");
    assert.equal(await run(`python3 -c '${insert}'`), "3\nexit 0\n");
  });

  it("drives Chromium with Playwright, which cannot open the configuration", async (t) => {
    const { home, run } = await serve(t, "sh", [SHELL]);
    const browse = `const { chromium } = require(${toml(join(INTEROP, "node_modules/playwright-core"))});
(async () => {
  const browser = await chromium.launch({ executablePath: ${toml(setting("CHROMIUM"))} });
  const page = await browser.newPage();
  await page.goto("file://" + process.cwd() + "/page.html");
  console.log(await page.textContent("h1"));
  await page.screenshot({ path: "shot.png" });
  await page.goto("file://" + process.cwd() + "/toolweir.toml").catch((error) => console.log(error.message));
  await browser.close();
})()`;
    const output = await run(`echo "<h1>Hello</h1>" > page.html; node -e '${browse}'`);
    assert.match(output, /^Hello\n.*ERR_ACCESS_DENIED.*exit 0\n$/s);
    assert.equal(readFileSync(join(home, "shot.png")).toString("latin1", 1, 4), "PNG");
  });

  it("is held to its rules where server-filesystem would allow more", async (t) => {
    const served = withShell({ "work/note": "mine", "private/note": "theirs" });
    const work = join(served, "work");
    symlinkSync("../private", join(work, "link"));
    const packages = join(setting("TOOLS"), "node_modules");
    const rules = `sandbox = { read = ${toml([packages])}, write = ${toml([work])}, network = false }`;
    const server = join(packages, ".bin/mcp-server-filesystem");
    const { call } = await serve(t, process.execPath, [server, work, join(served, "private")], rules);
    await call("write_file", { path: join(work, "new"), content: "written" });
    assert.equal(textOf(await call("read_text_file", { path: join(work, "new") })), "written");
    for (const folder of ["private", "work/link"]) {
      assert.match(textOf(await call("read_text_file", { path: join(served, folder, "note") })), /EACCES/);
      assert.match(textOf(await call("write_file", { path: join(served, folder, "new"), content: "" })), /EACCES/);
    }
  });
});
