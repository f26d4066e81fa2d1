// One gateway with SQLite, to which sign-in is added while it runs.

import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startLab } from "../cluster/fleet.ts";
import { startSdkServer } from "../oauth/sdk-server.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { waitFor } from "../support/process.ts";
import { type Agent, pythonAgent, SIGN_IN_NEEDED, typeScriptAgent } from "./agents.ts";
import { assertNoTokens, filesBeside } from "./leaks.ts";
import { launchChromium, Person } from "./person.ts";
import { type Company, startGitea, startOidcProvider } from "./providers.ts";

const LIFETIME_MS = 5000;
const [TOOL, WORKS] = ["lab__list_items", /anvil/];

const [browser, lab, notes] = await Promise.all([launchChromium(), startLab(), startSdkServer(2)]);
after(() => Promise.all([browser.close(), lab.service.stop(), notes.service.stop()]));

for (const [name, startCompany] of Object.entries({ Gitea: startGitea, "oidc-provider": startOidcProvider })) {
  describe(`through ${name}`, () => {
    let gateway: Gateway;
    let company: Company;
    let ann: Person;
    let bo: Person;
    let typeScript: Agent;
    let python: Agent;

    before(async () => {
      gateway = await startGateway(name, `[upstreams.lab]\nurl = "${lab.origin}/mcp"\n`);
      const own = (path: string) => new URL(path, gateway.endpoint).href;
      company = await startCompany([own("/oauth/callback")]);
      appendFileSync(
        gateway.file,
        `${company.settings}token_lifetime = "${LIFETIME_MS}ms"
[grants.staff]\nupstreams = ["*"]
[upstreams.notes]\nurl = "${notes.url}"\noauth = { per_caller = true }\n`,
      );
      await waitFor("sign-in", async () => (await fetch(own("/.well-known/oauth-authorization-server"))).ok);
      [ann, bo] = [await Person.at(browser, company, "ann"), await Person.at(browser, company, "bo")];
      [typeScript, python] = [await typeScriptAgent(gateway.endpoint, "legacy"), pythonAgent(gateway.endpoint)];
    });

    after(async () => {
      for (const agent of [typeScript, python]) agent?.close();
      await Promise.all([gateway?.stop(), company?.stop(), ann?.page.close(), bo?.page.close()]);
    });

    it("both clients sign in, and refresh without a browser", async () => {
      assert.match(await typeScript.call(TOOL, ann.signIn), WORKS);
      assert.match(await python.call(TOOL, bo.signIn), WORKS);
      for (let round = 0; round < 2; round++) {
        await sleep(LIFETIME_MS);
        for (const agent of [typeScript, python]) assert.match(await agent.call(TOOL), WORKS);
      }
      const page = await ann.open(new URL("/me", gateway.endpoint).href);
      assert.match(page, /TypeScript client.*list_items.*ann@example\.com/s);
      assert.doesNotMatch(page, /Python client|bo@example/);
    });

    it("each connects an account, and the server sees each as themselves", async () => {
      await ann.connect(await typeScript.call("notes__whoami"));
      assert.equal(await typeScript.call("notes__whoami"), "ann");
      await bo.connect(await python.call("notes__whoami"));
      assert.deepEqual([await typeScript.call("notes__whoami"), await python.call("notes__whoami")], ["ann", "bo"]);
    });

    it("someone who leaves the group loses access at the next refresh, and is told why", async () => {
      await company.removeFromStaff("ann");
      await sleep(LIFETIME_MS);
      const refusal = await typeScript.call(TOOL, async (url) => {
        assert.match(await ann.signIn(url), /none of your groups has access/);
        await ann.press("Return to the application");
      });
      assert.match(refusal, /denied|refused/i);
      assert.match(await python.call(TOOL), WORKS);
    });

    it("so does someone whose account is disabled", async () => {
      await company.disable("bo");
      await sleep(LIFETIME_MS);
      assert.equal(await python.call(TOOL), SIGN_IN_NEEDED);
    });

    it("no token is in a page, a row, the log or the store", async () => {
      const rows = JSON.stringify(await gateway.audit({ limit: "1000" }));
      assert.match(rows, /bo@example\.com/);
      await gateway.stop();
      const pages = [...ann.seen, ...bo.seen].join("\n");
      assertNoTokens({ rows, pages, ...filesBeside(gateway.file) }, company.secrets);
    });
  });
}
