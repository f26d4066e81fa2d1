// A certificate for servers on loopback.

import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";

/** Writes `cert.pem` and `key.pem` for 127.0.0.1, and returns their paths. */
export async function selfSigned(folder: string): Promise<[string, string]> {
  const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=${crypto.randomUUID()}`;
  const extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
  await promisify(execFile)("openssl", [...`${request} ${extensions}`.split(" "), "-out", cert, "-keyout", key]);
  return [cert, key];
}
