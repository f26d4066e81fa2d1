// Runs the official conformance suite and reads its verdicts.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, globSync, openSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { INTEROP, npmCommand, ON_LOOPBACK, scratch } from "../support/process.ts";

export interface Problem {
  check: string;
  message: string;
}

/** What went wrong in each scenario: nothing, if it passed. */
export type Verdicts = Map<string, Problem[]>;

interface Check {
  id: string;
  status: "SUCCESS" | "FAILURE" | "WARNING" | "SKIPPED" | "INFO";
  description: string;
  errorMessage?: string;
}

/** The server scenarios that a revision requires. */
export function requiredScenarios(revision: string): string[] {
  const file = join(INTEROP, "node_modules/@modelcontextprotocol/conformance/requirements", `${revision}.yaml`);
  const section = /^server:\n((?:[ #].*\n|\n)+)/m.exec(readFileSync(file, "utf8"))?.[1] ?? "";
  const names = [...section.matchAll(/^ +- (\S+)/gm)].map((entry) => entry[1]);
  if (names.length === 0) throw new Error(`${file} lists no server scenarios`);
  return names;
}

/** Runs a revision's requirement set against the server at `url`, and judges `scenarios` of it. */
export async function testServer(url: string, revision: string, scenarios: string[]): Promise<Verdicts> {
  const { checks } = await runSuite(`server-${revision}`, ["server", "--url", url, "--requirements", revision]);
  return new Map(scenarios.map((name) => [name, problems(checks.get(`server-${name}`))]));
}

/** Runs one client scenario with our driver. */
export async function testClient(revision: string, scenario: string): Promise<Problem[]> {
  const { checks, succeeded, log } = await runSuite(`client-${scenario}`, [
    ...["client", "--command", "node conformance/driver.ts"],
    ...["--scenario", scenario, "--spec-version", revision, "--timeout", "90000"],
  ]);
  // In some scenarios the suite forgives a client that fails. Our driver has no reason to.
  const driverFailed = /Client exited with code/.test(readFileSync(log, "utf8"));
  return [
    ...problems(checks.get(scenario)),
    ...(succeeded && !driverFailed ? [] : [{ check: "run", message: `see ${log}` }]),
  ];
}

async function runSuite(name: string, args: string[]) {
  const folder = scratch(name);
  const log = join(folder, "suite.log");
  const output = openSync(log, "w");
  const suite = spawn(process.execPath, [...ON_LOOPBACK, npmCommand("conformance"), ...args, "--output-dir", folder], {
    cwd: INTEROP,
    stdio: ["ignore", output, output],
  });
  const [code] = await once(suite, "exit");
  closeSync(output);

  const checks = new Map<string, Check[]>();
  for (const file of globSync("*/checks.json", { cwd: folder })) {
    const scenario = basename(dirname(file)).replace(/-\d{4}-\d\d-\d\dT.*/, "");
    checks.set(scenario, JSON.parse(readFileSync(join(folder, file), "utf8")));
  }
  return { checks, succeeded: code === 0, log };
}

/** Stricter than the suite: a warning fails a scenario, and so does checking nothing. */
function problems(checks: Check[] = []): Problem[] {
  const found = checks
    .filter(({ status }) => status === "FAILURE" || status === "WARNING")
    .map((check) => ({ check: check.id, message: check.errorMessage ?? check.description }));
  const ran = found.length > 0 || checks.some(({ status }) => status === "SUCCESS");
  return ran ? found : [{ check: "run", message: "no check ran" }];
}
