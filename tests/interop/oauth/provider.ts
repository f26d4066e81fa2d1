// oidc-provider on loopback, and a stand-in for its user's browser.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import Provider from "oidc-provider";
import { setting } from "../support/process.ts";

export const ROBOT = { id: "robot", secret: "s3cret with+odd:characters" };
export const ALGORITHMS = ["RS256", "RS512", "PS256", "ES256", "ES384", "EdDSA"] as const;
export const AUDIENCE = "toolweir";

export interface Issuer {
  url: string;
  provider: Provider;
  stop(): void;
}

/** Tokens for the resource `urn:alg:NAME` are signed with that algorithm and last an hour. Others last three seconds. */
export async function startIssuer(): Promise<Issuer> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const pairs = [
    generateKeyPairSync("rsa", { modulusLength: 2048 }),
    generateKeyPairSync("ec", { namedCurve: "P-256" }),
    generateKeyPairSync("ec", { namedCurve: "P-384" }),
    generateKeyPairSync("ed25519"),
  ];
  const provider = new Provider(url, {
    jwks: { keys: pairs.map((pair) => pair.privateKey.export({ format: "jwk" })) },
    clients: [
      {
        client_id: ROBOT.id,
        client_secret: ROBOT.secret,
        grant_types: ["client_credentials"],
        response_types: [],
        redirect_uris: [],
      },
    ],
    features: {
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo(_context, resource) {
          const alg = ALGORITHMS.find((name) => resource === `urn:alg:${name}`);
          return {
            scope: "mcp:use",
            audience: AUDIENCE,
            accessTokenFormat: "jwt",
            accessTokenTTL: alg ? 3600 : 3,
            jwt: { sign: { alg: alg ?? "RS256" } },
          };
        },
      },
    },
  });
  server.on("request", provider.callback());
  return { url, provider, stop: () => server.close().closeAllConnections() };
}

/** Runs `toolweir upstream login`, and signs in at the URL that it prints. */
export async function login(file: string, upstream: string, user: string, password = "any"): Promise<void> {
  const args = ["upstream", "login", upstream, "-c", file];
  const command = spawn(setting("TOOLWEIR"), args, { stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(command, "exit");
  try {
    for await (const url of createInterface(command.stdout)) await browse(url, user, password);
    assert.deepEqual(await exit, [0, null]);
  } finally {
    command.kill();
  }
}

/** Follows redirects and submits the provider's forms, until a page has none. */
export async function browse(start: string, user: string, password = "any"): Promise<void> {
  const cookies = new Map<string, string>();
  let url = start;
  let form: URLSearchParams | null = null;
  for (let step = 0; step < 20; step++) {
    const headers = { cookie: [...cookies].map((pair) => pair.join("=")).join("; ") };
    const response: Response = await fetch(url, {
      method: form ? "POST" : "GET",
      body: form,
      headers,
      redirect: "manual",
    });
    for (const line of response.headers.getSetCookie()) {
      const [, name = "", value = ""] = /^([^=]+)=([^;]*)/.exec(line) ?? [];
      cookies.set(name, value);
    }
    const page = await response.text();
    const next = response.headers.get("location") ?? /<form[^>]* action="([^"]+)"/.exec(page)?.[1];
    if (response.status >= 400) throw new Error(`${url}: ${response.status} ${page}`);
    if (!next) return;
    const prompt = /name="prompt" value="(\w+)"/.exec(page)?.[1] ?? "";
    form = response.headers.has("location") ? null : new URLSearchParams({ prompt, login: user, password });
    url = new URL(next, url).href;
  }
  throw new Error("the sign-in goes in circles");
}
