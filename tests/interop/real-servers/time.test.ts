// A server on the Python SDK, which speaks the modern era over stdio.

import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, it } from "node:test";
import { ERAS, REVISIONS } from "../support/client.ts";
import { setting } from "../support/process.ts";
import { call, keyName, Rig, stdio, textOf } from "./rig.ts";

describe("mcp-server-time", () => {
  const command = join(setting("TOOLS"), "venv/bin/mcp-server-time");
  const rig = new Rig("time", () => stdio(command, ["--local-timezone", "UTC"]));

  for (const era of ERAS) {
    describe(`${era} client`, () => {
      it("lists tools", async (t) => rig.listsSameTools(await rig.connect(t, era, "read")));

      it("converts a time", async (t) => {
        const args = { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Kolkata" };
        const result = await call(await rig.connect(t, era, "read"), "convert_time", args);
        assert.match(JSON.parse(textOf(result)).target.datetime, /T17:30:00\+05:30$/);
        await rig.audited(
          { key: keyName(era, "read"), tool: "convert_time" },
          { protocol: REVISIONS[era], access: "read", decision: "allow", outcome: "ok" },
        );
      });

      it("relays the server's own complaint", async (t) => {
        const complaint = await rig.sameAsDirect(await rig.connect(t, era, "read"), (p) =>
          call(p, "get_current_time", { timezone: "Nowhere/Land" }).catch(({ code, message }) => ({ code, message })),
        );
        assert.match(JSON.stringify(complaint), /Invalid timezone/);
      });
    });
  }
});
