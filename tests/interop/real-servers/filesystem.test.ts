// The reference file server, where a write that got through would show on disk.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import type { ProtocolError } from "@modelcontextprotocol/client";
import { ERAS } from "../support/client.ts";
import { npmCommand, scratch } from "../support/process.ts";
import { call, keyName, Rig, stdio, textOf } from "./rig.ts";

/** A megabyte or so, with characters of every width to fall across chunk boundaries. */
const LONG_TEXT = 'a "quoted" line, ü 世 🦀\r\n'.repeat(40_000);

describe("server-filesystem", () => {
  const folder = scratch("served");
  const sample = join(folder, "sample.txt");
  writeFileSync(sample, LONG_TEXT);
  const rig = new Rig("files", () => stdio(process.execPath, [npmCommand("mcp-server-filesystem"), folder]));

  for (const era of ERAS) {
    describe(`${era} client`, () => {
      it("lists tools", async (t) => rig.listsSameTools(await rig.connect(t, era)));

      it("writes a long file", async (t) => {
        const path = join(folder, `${era}.txt`);
        await call(await rig.connect(t, era), "write_file", { path, content: LONG_TEXT });
        assert.ok(readFileSync(path, "utf8") === LONG_TEXT, "the file differs from what was sent");
        await rig.audited(
          { key: keyName(era, "write"), tool: "write_file" },
          { access: "write", decision: "allow", grant: "write", outcome: "ok" },
        );
      });

      it("reads a long file with a read-only key", async (t) => {
        const result = await call(await rig.connect(t, era, "read"), "read_text_file", { path: sample });
        assert.ok(textOf(result) === LONG_TEXT, "the result differs from the file");
      });

      it("relays a tool's own failure", async (t) => {
        const path = join(folder, "missing.txt");
        const result = await rig.sameAsDirect(await rig.connect(t, era), (p) => call(p, "get_file_info", { path }));
        assert.equal(result.isError, true);
        await rig.audited(
          { key: keyName(era, "write"), tool: "get_file_info" },
          { decision: "allow", outcome: "tool_error" },
        );
      });

      it("hides and denies writes for a read-only key", async (t) => {
        const peer = await rig.connect(t, era, "read");
        const names = (await peer.client.listTools()).tools.map(({ name }) => name);
        assert.ok(names.includes(peer.name("read_text_file")));
        assert.ok(!names.includes(peer.name("write_file")));

        const path = join(folder, "denied.txt");
        const refusal: ProtocolError = await call(peer, "write_file", { path, content: "no" }).then(
          () => assert.fail("the write was allowed"),
          (error) => error,
        );
        assert.equal(refusal.code, 403);
        assert.partialDeepStrictEqual(refusal.data, { reason: "read_only", retryable: false });
        assert.ok(!existsSync(path));
        await rig.audited(
          { key: keyName(era, "read"), tool: "write_file" },
          {
            id: (refusal.data as { audit_id: string }).audit_id,
            decision: "deny",
            reason: "read_only",
            outcome: "refused",
          },
        );
      });
    });
  }
});
