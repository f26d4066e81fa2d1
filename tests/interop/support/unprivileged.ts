// For servers that refuse to run as root.

import { chownSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const NOBODY = 65534;
const IS_ROOT = process.getuid?.() === 0;

export const unprivileged = (command: string, args: string[]): [string, string[]] =>
  IS_ROOT
    ? ["setpriv", [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", command, ...args]]
    : [command, args];

/** Gives a file to the user that `unprivileged` runs as. */
export function handOver(path: string): string {
  if (IS_ROOT) chownSync(path, NOBODY, NOBODY);
  return path;
}

/** Not in the scratch folder, which may be closed to other users. The caller removes it. */
export const unprivilegedFolder = (name: string): string => handOver(mkdtempSync(join(tmpdir(), `toolweir-${name}-`)));
