// Puts a gateway between the suite and its peer.

import { startGateway, toml } from "../support/gateway.ts";

/** With `DIRECT=1` the gateway is left out, which tests the fixture and the driver themselves. */
export const DIRECT = process.env.DIRECT === "1";

export interface Front {
  url: string;
  stop(): Promise<void>;
}

/** Serves the upstream at `url` under its own names to callers without a key, as the suite needs. */
export async function front(name: string, url: string, { validate = true } = {}): Promise<Front> {
  if (DIRECT) return { url, stop: async () => {} };
  const gateway = await startGateway(
    name,
    `
[upstreams.peer]
url = ${toml(url)}
forward_roots = true
validate = ${validate}

[grants.all]
upstreams = ["peer"]
access = "write"

[anonymous]
grants = ["all"]
`,
  );
  return { url: `${gateway.endpoint}/peer`, stop: gateway.stop };
}
