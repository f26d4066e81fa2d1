// The official clients. Each is given the gateway's URL and nothing else.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { type OAuthClientProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { type Era, newClient } from "../support/client.ts";

export const SIGN_IN_NEEDED = "the client wants a sign-in";

/** Takes a browser from this URL back to the client. */
type SignIn = (url: string) => Promise<unknown>;

export interface Agent {
  /** The result's text, or the error's. Without `signIn`, a client that opens a browser gives `SIGN_IN_NEEDED`. */
  call(tool: string, signIn?: SignIn): Promise<string>;
  close(): void;
}

export async function typeScriptAgent(url: string, era: Era): Promise<Agent> {
  let answer = new URLSearchParams();
  const callback = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://127.0.0.1");
    if (pathname === "/callback") answer = searchParams;
    response.end("You can close this page.");
  }).listen(0, "127.0.0.1");
  await once(callback, "listening");
  const redirectUrl = `http://127.0.0.1:${(callback.address() as AddressInfo).port}/callback`;

  const kept: {
    client?: Awaited<ReturnType<OAuthClientProvider["clientInformation"]>>;
    tokens?: Awaited<ReturnType<OAuthClientProvider["tokens"]>>;
    discovery?: Parameters<NonNullable<OAuthClientProvider["saveDiscoveryState"]>>[0];
    verifier?: string;
  } = {};
  const keep = (more: typeof kept) => void Object.assign(kept, more);

  async function call(name: string, signIn?: SignIn): Promise<string> {
    let page: URL | undefined;
    const authProvider: OAuthClientProvider = {
      redirectUrl,
      clientMetadata: { client_name: "TypeScript client", redirect_uris: [redirectUrl] },
      clientInformation: () => kept.client,
      saveClientInformation: (client) => keep({ client }),
      tokens: () => kept.tokens,
      saveTokens: (tokens) => keep({ tokens }),
      discoveryState: () => kept.discovery,
      saveDiscoveryState: (discovery) => keep({ discovery }),
      codeVerifier: () => kept.verifier ?? "",
      saveCodeVerifier: (verifier) => keep({ verifier }),
      invalidateCredentials: (which) =>
        keep(which === "all" ? { client: undefined, tokens: undefined } : { [which]: undefined }),
      redirectToAuthorization(url) {
        page = url;
      },
    };
    const [client, transport] = [newClient(era), new StreamableHTTPClientTransport(new URL(url), { authProvider })];
    try {
      await client.connect(transport);
      const { content } = await client.callTool({ name, arguments: {} });
      return content.map((block) => (block.type === "text" ? block.text : "")).join(" ");
    } catch (error) {
      if (!page) return String(error);
      if (!signIn) return SIGN_IN_NEEDED;
      await signIn(page.href);
      return await transport.finishAuth(answer).then(() => call(name), String);
    } finally {
      await client.close();
    }
  }
  return { call, close: () => callback.close().closeAllConnections() };
}

/** It makes one call at a time, and none after `SIGN_IN_NEEDED`, since it still waits for the browser then. */
export function pythonAgent(url: string): Agent {
  const child = spawn("python", [join(import.meta.dirname, "client.py"), url], { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    async call(tool, signIn) {
      child.stdin.write(`${tool}\n`);
      for (;;) {
        const { open, text }: { open?: string; text: string } = JSON.parse((await lines.next()).value);
        if (!open) return text;
        if (!signIn) return SIGN_IN_NEEDED;
        await signIn(open);
      }
    },
    close: () => child.kill(),
  };
}
