// oidc-provider, and people who sign in there with Chromium.

import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { after } from "node:test";
import Provider from "oidc-provider";
import type { Browser, Page } from "playwright-core";
import { setting } from "../support/process.ts";

const GROUPS: Record<string, string[]> = { ann: ["platform", "eng"], bob: ["eng"], fay: ["finance"] };

export async function serve(answer: RequestListener): Promise<string> {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Returns its issuer. It has one client, `toolweir`. */
export async function startProvider(redirectUris: string[]): Promise<string> {
  const issuer = await serve((incoming, outgoing) => void provider.callback()(incoming, outgoing));
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "toolweir",
        client_secret: "provider-secret",
        grant_types: ["authorization_code", "refresh_token"],
        redirect_uris: redirectUris,
      },
    ],
    claims: { openid: ["sub"], profile: ["name"], groups: ["groups"] },
    issueRefreshToken: () => true,
    findAccount: (_context, sub) => ({
      accountId: sub,
      claims: () => ({ sub, name: `${sub.toUpperCase()} Example`, groups: GROUPS[sub] ?? [] }),
    }),
  });
  return issuer;
}

export async function newPage(browser: Browser): Promise<Page> {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  // The provider's own pages name a web font.
  await page.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => route.abort(),
  );
  return page;
}

/** Fills in the provider's forms, until the browser has left it. */
export async function signIn(page: Page, issuer: string, name: string): Promise<void> {
  await page.waitForURL(`${issuer}/**`);
  while (page.url().startsWith(issuer)) {
    if (await page.locator("[name=login]").count()) {
      await page.fill("[name=login]", name);
      await page.fill("[name=password]", "any");
    }
    await Promise.all([page.waitForEvent("load"), page.click("[type=submit]")]);
  }
}

/** Each form now reaches the gateway three times: twice at once, with answers that are lost, and once more. */
export async function repeatForms(page: Page): Promise<void> {
  await page.route("**", async (route) => {
    if (route.request().method() === "POST") await Promise.all([route.fetch(), route.fetch()]);
    await route.fallback();
  });
}

export async function picture(page: Page, name: string): Promise<void> {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(setting("SCRATCH"), `${name}.png`), fullPage: true });
}
