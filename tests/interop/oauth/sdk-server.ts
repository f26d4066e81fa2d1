// Starts sdk_server.py, an MCP server behind the Python SDK's own authorization server.

import { join } from "node:path";
import { INTEROP, Service, setting } from "../support/process.ts";

/** The environment of each line of the SDK. */
export const SDKS = { 1: "venv-mcp1", 2: "venv" } as const;
/** Of both users, `ann` and `bo`. */
export const PASSWORD = "secret";

export interface SdkServer {
  /** Its MCP endpoint. The origin is the issuer. */
  url: string;
  service: Service;
  /** How often it has noted this, such as `signed in ann`, `refreshed ann` or `refused a refresh token`. */
  count(event: string): number;
}

/** Every token that it issues starts with `notes-access.` or `notes-refresh.`. */
export async function startSdkServer(line: keyof typeof SDKS, args: string[] = []): Promise<SdkServer> {
  const python = join(setting("TOOLS"), SDKS[line], "bin/python");
  const service = new Service(python, [join(INTEROP, "oauth/sdk_server.py"), ...args]);
  const url = await service.announced(new RegExp(`mcp ${line}\\.\\S+ at (http://127\\.0\\.0\\.1:\\d+/mcp)\\n`));
  return { url, service, count: (event) => service.log.split("\n").filter((noted) => noted === event).length };
}
