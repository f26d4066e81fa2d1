// Two real OpenID providers. At each, `ann` and `bo` are staff, and `cy` is staff and runs the gateway.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import Provider from "oidc-provider";
import type { Locator, Page } from "playwright-core";
import { Gitea, PASSWORD } from "../support/gitea.ts";

const GROUPS = { staff: ["ann", "bo", "cy"], platform: ["cy"] };

export interface Company {
  issuer: string;
  /** The table `[oauth]`. It gives staff the grant `staff`. */
  settings: string;
  /** Those of its secrets and tokens that no pattern would find. */
  secrets: string[];
  /** Fills in the page that it shows, and returns the button to press. */
  fill(page: Page, user: string): Promise<Locator>;
  removeFromStaff(user: string): Promise<void>;
  disable(user: string): Promise<void>;
  stop(): Promise<void>;
}

const settings = (issuer: string, id: string, secret: string, prefix: string) => `[oauth]
issuer = "${issuer}"
client_id = "${id}"
client_secret = "${secret}"
claims.subject = "email"
groups."${prefix}staff" = ["staff"]
admins = ["${prefix}platform"]
`;

/** It names a team as `organization:team`, and here takes each refresh token once. */
export async function startGitea(redirectUris: string[]): Promise<Company> {
  const gitea = await new Gitea().start("[oauth2]\nINVALIDATE_REFRESH_TOKENS = true\n");
  for (const user of GROUPS.staff) await gitea.addUser(user);
  await gitea.api("POST", "orgs", { username: "acme" });
  const teams: Record<string, number> = {};
  for (const [name, members] of Object.entries(GROUPS)) {
    const team = { name, permission: "read", units: ["repo.code"] };
    teams[name] = (await gitea.api<{ id: number }>("POST", "orgs/acme/teams", team)).id;
    for (const user of members) await gitea.api("PUT", `teams/${teams[name]}/members/${user}`);
  }
  const application = { name: "toolweir", confidential_client: true, redirect_uris: redirectUris };
  const client = await gitea.api<{ client_id: string; client_secret: string }>(
    "POST",
    "user/applications/oauth2",
    application,
  );
  return {
    issuer: gitea.origin,
    settings: settings(gitea.origin, client.client_id, client.client_secret, "acme:"),
    secrets: [client.client_secret],
    async fill(page, user) {
      if (!page.url().includes("/user/login")) return page.getByRole("button", { name: "Authorize Application" });
      await page.locator("#user_name").fill(user);
      await page.locator("#password").fill(PASSWORD);
      return page.getByRole("button", { name: "Sign In" });
    },
    removeFromStaff: (user) => gitea.api("DELETE", `teams/${teams.staff}/members/${user}`),
    disable: (user) => gitea.api("PATCH", `admin/users/${user}`, { login_name: user, prohibit_login: true }),
    stop: () => gitea.remove(),
  };
}

/** It is at `localhost`, which to a browser is another site than the gateway. A refresh token used twice ends its grant. */
export async function startOidcProvider(redirectUris: string[]): Promise<Company> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://localhost:${(server.address() as AddressInfo).port}`;
  const [groups, disabled, secret] = [structuredClone(GROUPS), new Set<string>(), randomUUID()];
  const groupsOf = (user: string) => Object.entries(groups).flatMap(([name, all]) => (all.includes(user) ? name : []));
  const provider = new Provider(issuer, {
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    clients: [
      {
        client_id: "toolweir",
        client_secret: secret,
        grant_types: ["authorization_code", "refresh_token"],
        redirect_uris: redirectUris,
      },
    ],
    claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
    rotateRefreshToken: true,
    findAccount(_context, sub) {
      const claims = () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: groupsOf(sub) });
      return disabled.has(sub) ? undefined : { accountId: sub, claims };
    },
  });
  const secrets: string[] = [secret];
  provider.on("access_token.saved", ({ jti }) => secrets.push(jti));
  provider.on("refresh_token.saved", ({ jti }) => secrets.push(jti));
  server.on("request", provider.callback());
  return {
    issuer,
    settings: settings(issuer, "toolweir", secret, ""),
    secrets,
    async fill(page, user) {
      if (await page.locator("[name=login]").count()) {
        await page.locator("[name=login]").fill(user);
        await page.locator("[name=password]").fill("any");
      }
      return page.locator("button[type=submit]");
    },
    async removeFromStaff(user) {
      groups.staff = groups.staff.filter((member) => member !== user);
    },
    disable: async (user) => void disabled.add(user),
    stop: async () => server.close().closeAllConnections(),
  };
}
