// The kinds of installation that the console must work on.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Valkey } from "../cluster/fleet.ts";
import { selfSigned } from "../support/certificate.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { freePort, Service, scratch, setting, waitFor } from "../support/process.ts";

export interface Installation {
  /** The one that serves the console. */
  gateway: Gateway;
  /** Where a browser finds the console. */
  origin: string;
  /** Where an agent calls. */
  endpoint: string;
  stop(): Promise<unknown>;
}

async function alone(name: string, tables: string): Promise<Installation> {
  const gateway = await startGateway(name, tables);
  return { gateway, origin: gateway.admin, endpoint: gateway.endpoint, stop: gateway.stop };
}

const inClickHouse = () => `
[audit.clickhouse]
url = "http://${setting("CLICKHOUSE_ADDRESS")}"
user = "gateway"
password = "test"
table = "audit_${randomUUID().slice(0, 8)}"
`;

/** The browser goes to one replica, and agents call the other. */
async function replicas(name: string, tables: string): Promise<Installation> {
  const [valkey, token] = [await new Valkey().start(), randomUUID()];
  const shared = `${tables}${inClickHouse()}[cluster]\nurl = "${valkey.url("redis")}"\nsecret = "${randomUUID()}"\n`;
  const start = (node: string) => startGateway(node, shared, scratch(node), token);
  const [a, b] = [await start(`${name}-a`), await start(`${name}-b`)];
  const stop = () => Promise.all([a.stop(), b.stop()]).then(() => valkey.service?.stop());
  return { gateway: a, origin: a.admin, endpoint: b.endpoint, stop };
}

/** nginx as it comes: it passes on neither the host's name nor the scheme. */
async function behindNginx(name: string, tables: string): Promise<Installation> {
  const [inner, folder, port] = [await alone(name, tables), scratch("nginx"), await freePort()];
  const [cert, key] = await selfSigned(folder);
  const file = join(folder, "nginx.conf");
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((it) => `${it}_temp_path ${folder}/${it};`);
  writeFileSync(
    file,
    `daemon off; master_process off; pid ${folder}/pid;
events {}
http {
  access_log off; ${paths.join(" ")}
  server {
    listen 127.0.0.1:${port} ssl; ssl_certificate ${cert}; ssl_certificate_key ${key};
    location / { proxy_pass ${inner.origin}; }
  }
}`,
  );
  const nginx = new Service("nginx", ["-e", "stderr", "-c", file]);
  await waitFor("nginx", () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").then(
      () => socket.destroy(),
      () => false,
    );
  });
  return { ...inner, origin: `https://127.0.0.1:${port}`, stop: () => Promise.all([nginx.stop(), inner.stop()]) };
}

export const SETUPS = {
  "one gateway": alone,
  ClickHouse: (name: string, tables: string) => alone(name, tables + inClickHouse()),
  "two replicas": replicas,
  "an HTTPS proxy": behindNginx,
};
export type Setup = keyof typeof SETUPS;
