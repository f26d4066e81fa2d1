// A Valkey in cluster mode, which refuses any script whose keys lie in different slots.

import assert from "node:assert/strict";
import { after, it } from "node:test";
import { waitFor } from "../support/process.ts";
import { call, GRANTS, key, load } from "./calls.ts";
import { type Replica, startLab, startThree, Valkey } from "./fleet.ts";

const valkey = await new Valkey({ inClusterMode: true }).start();
const lab = await startLab();
const TABLES = [
  `[chaos]\nenabled = true\n[upstreams.lab]\nurl = "${lab.origin}/mcp"\n${GRANTS}`,
  key("plain"),
  key("limited", 'grants = ["all"]\nrate_limit = "10/h"'),
].join("");
const fleet = await startThree(valkey, TABLES);
after(() => Promise.all([...fleet.map((it) => it.end()), valkey.service?.stop(), lab.service.stop()]));

const everywhere = (outcome: string): Promise<boolean> =>
  waitFor(`${outcome} everywhere`, async () =>
    (await Promise.all(fleet.map((it) => call(it.url, "plain")))).every((found) => found === outcome),
  );

it("shares limits, faults and revocations through one shard in cluster mode", async () => {
  await everywhere("ok");
  const tally = await load(
    1,
    (made) => made < 30,
    (turn) => call((fleet[turn % 3] as Replica).url, "limited"),
  );
  assert.deepEqual(tally, { ok: 10, rate_limited: 20 });

  assert.ok((await fleet[0].api("POST", "faults", { kind: "drop" })).ok);
  await everywhere("upstream_unreachable");
  await fleet[1].command("key", "revoke", "plain");
  await everywhere("revoked_key");

  const keys = (await valkey.ask("KEYS", "*")).split("\n");
  const slots = await Promise.all(keys.map((name) => valkey.ask("CLUSTER", "KEYSLOT", name)));
  assert.ok(keys.length > 3, String(keys));
  assert.equal(new Set(slots).size, 1);
  assert.doesNotMatch(await valkey.ask("INFO", "errorstats"), /CROSSSLOT/);
});
