// Runs the conformance suite on both sides of the gateway, and prints how many scenarios pass.

import { join } from "node:path";
import { ERAS, type Era, REVISIONS } from "../support/client.ts";
import { INTEROP, startNodeServer } from "../support/process.ts";
import { MODERN_CLIENT_LEGACY_UPSTREAM } from "./expected-failures.ts";
import { DIRECT, front } from "./front.ts";
import { requiredScenarios, testClient, testServer, type Verdicts } from "./suite.ts";

/** The suite runs these with the modern set, but does not score them. */
const HEADER_SCENARIOS = ["http-header-validation", "http-custom-header-server-validation"];

/** All that the revisions require of a client, apart from OAuth. */
const CLIENT_SCENARIOS: Record<Era, string[]> = {
  legacy: ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"],
  modern: [
    "tools_call",
    "request-metadata",
    "sep-2322-client-request-state",
    "http-standard-headers",
    "http-custom-headers",
    "http-invalid-tool-headers",
    "json-schema-ref-no-deref",
  ],
};

async function serverScenarios(client: Era, upstream: Era): Promise<void> {
  const revision = REVISIONS[client];
  const required = requiredScenarios(revision);
  const headers = client === "modern" ? HEADER_SCENARIOS : [];
  const excuses = client === "modern" && upstream === "legacy" ? MODERN_CLIENT_LEGACY_UPSTREAM : {};

  const fixture = await startNodeServer(join(INTEROP, "fixture/main.ts"), [upstream]);
  const peer = await front(`${client}-to-${upstream}`, `${fixture.origin}/mcp`);
  const verdicts = await testServer(peer.url, revision, [...required, ...headers]);
  await peer.stop();
  await fixture.service.stop();

  const only = (names: string[]) => new Map([...verdicts].filter(([name]) => names.includes(name)));
  report(`${revision} server scenarios, ${upstream} upstream`, only(required), excuses);
  if (headers.length > 0) report(`${revision} header scenarios, ${upstream} upstream`, only(headers));
}

async function clientScenarios(era: Era): Promise<void> {
  const verdicts: Verdicts = new Map();
  for (const name of CLIENT_SCENARIOS[era]) verdicts.set(name, await testClient(REVISIONS[era], name));
  report(`${REVISIONS[era]} client scenarios`, verdicts);
}

function report(title: string, verdicts: Verdicts, excuses: Record<string, string> = {}): void {
  const passed = [...verdicts.values()].filter((problems) => problems.length === 0).length;
  console.log(`${passed}/${verdicts.size} ${title}`);
  for (const [name, problems] of verdicts) {
    for (const { check, message } of problems) {
      const excuse = excuses[`${name}:${check}`];
      console.log(`  ${excuse ? "expected" : "FAILED"} ${name}:${check}\n    ${excuse ?? message}`);
      if (!excuse) process.exitCode = 1;
    }
  }
}

console.log(DIRECT ? "Without the gateway:" : "Through the gateway:");
for (const client of ERAS) {
  for (const upstream of DIRECT ? [client] : ERAS) await serverScenarios(client, upstream);
}
for (const era of ERAS) await clientScenarios(era);
