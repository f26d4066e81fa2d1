// The official SDK's client, held to one era.

import { Client, type ClientCapabilities } from "@modelcontextprotocol/client";

export const REVISIONS = { legacy: "2025-11-25", modern: "2026-07-28" } as const;
export const ERAS = ["legacy", "modern"] as const;
export type Era = (typeof ERAS)[number];

/** A modern client never falls back, so a test cannot pass in the wrong era. */
export function newClient(era: Era, capabilities: ClientCapabilities = {}): Client {
  const mode = era === "modern" ? { pin: REVISIONS.modern } : "legacy";
  return new Client({ name: "toolweir-interop", version: "1.0.0" }, { capabilities, versionNegotiation: { mode } });
}
