// `toolweir check --init`, and then `toolweir check` on what it wrote.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { scratch, setting } from "./process.ts";

interface Surroundings {
  cwd?: string;
  env?: Record<string, string>;
}

/** Runs a command, and fails with all that it printed. */
export async function toolweir(args: string[], { cwd, env }: Surroundings = {}): Promise<string> {
  const ran = promisify(execFile)(setting("TOOLWEIR"), args, { cwd, env: { ...process.env, ...env } });
  return (await ran.catch((error) => assert.fail(`${error.message}\n${error.stdout}`))).stdout;
}

/** Asserts that a draft passes against what it was drafted from, and returns it. `global` comes before `check`. */
export async function roundTrip(global: string[], endpoint: string[], surroundings: Surroundings): Promise<string> {
  const file = join(scratch("draft"), "rollout.yaml");
  await toolweir([...global, "check", "--init", file, "--timeout", "2m", ...endpoint], surroundings);
  const draft = readFileSync(file, "utf8");
  // A budget would measure the machine that runs the tests.
  writeFileSync(file, draft.replace(/(client|gateway): \d+m?s\b/g, "$1: 2m"));
  assert.match(await toolweir([...global, "check", file], surroundings), /^Passed: /m);
  return draft;
}
