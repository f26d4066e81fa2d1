// The published servers, and what each is asked. Their versions are pinned in `package.json` and `pypi/`.

import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { INSTALLED } from "./client-file.ts";

/** A request, and a pattern that the JSON of a good result has. Calls come first, then prompts, then reads. */
type Step = { gives: RegExp } & (
  | { tool: string; with: Record<string, unknown> }
  | { prompt: string; with: Record<string, string> }
  | { read: string }
);

export interface Server {
  registry: "npm" | "PyPI";
  package: string;
  /** What it is built on. */
  sdk: string;
  /** Picks the client file, where the README's first one names a folder for the reader to replace. */
  block?: RegExp;
  /** Whether it crashes on `server/discover`, so that the Python client works with it only when told not to probe. */
  crashesOnProbe?: boolean;
  /** The tools that it lists only to a client that takes questions, as the gateway does when it makes its catalog. */
  askingTools?: string[];
  /** Fills the empty folder in which it runs. */
  prepare?(project: string): void;
  /** They must give the same whenever they are run from the start. */
  steps(project: string): Step[];
}

const call = (tool: string, args: Record<string, unknown>, gives: RegExp): Step => ({ tool, with: args, gives });

const writeNote = (project: string): void => writeFileSync(join(project, "note.txt"), "première ligne\n\t「二」 🙂\n");

const NPM: Omit<Server, "registry">[] = [
  {
    package: "@modelcontextprotocol/server-everything",
    sdk: "TypeScript 1.32",
    askingTools: ["trigger-elicitation-request", "trigger-sampling-request", "trigger-url-elicitation"],
    steps: () => [
      call("echo", { message: 'a "quoted"\nline 🙂' }, /Echo: a/),
      call("get-tiny-image", {}, /image\/png/),
      call("get-structured-content", { location: "Chicago" }, /"structuredContent":\{/),
      call("get-resource-links", { count: 2 }, /resource_link/),
      { prompt: "args-prompt", with: { city: "Oslo" }, gives: /Oslo/ },
      { read: "demo://resource/static/document/architecture.md", gives: /Architecture/ },
    ],
  },
  {
    package: "@modelcontextprotocol/server-filesystem",
    sdk: "TypeScript 1.32",
    block: /workspaceFolder/,
    prepare: writeNote,
    steps: (project) => [
      call("read_text_file", { path: join(project, "note.txt") }, /première/),
      call("write_file", { path: join(project, "new.txt"), content: "new" }, /Successfully/),
      call("move_file", { source: join(project, "new.txt"), destination: join(project, "old.txt") }, /Successfully/),
      call("list_directory", { path: project }, /old\.txt/),
      call("read_text_file", { path: "/etc/hostname" }, /Access denied/),
    ],
  },
  {
    package: "@modelcontextprotocol/server-memory",
    sdk: "TypeScript 1.32",
    // It keeps its graph inside its package, where an earlier run may have left it.
    steps: () => [
      call("delete_entities", { entityNames: ["Ada"] }, /"success":true/),
      call("create_entities", { entities: [{ name: "Ada", entityType: "person", observations: ["counts"] }] }, /Ada/),
      call("search_nodes", { query: "counts" }, /person/),
    ],
  },
  {
    package: "@modelcontextprotocol/server-sequential-thinking",
    sdk: "TypeScript 1.32",
    steps: () =>
      [1, 2].map((thoughtNumber) =>
        call(
          "sequentialthinking",
          { thought: "so", thoughtNumber, totalThoughts: 2, nextThoughtNeeded: true },
          new RegExp(`"thoughtHistoryLength":${thoughtNumber}`),
        ),
      ),
  },
  {
    package: "@coo-quack/calc-mcp",
    sdk: "TypeScript 1.30",
    steps: () => [
      call("math", { expression: "2^64" }, /18446744073709551616/),
      call("hash", { input: "abc", algorithm: "sha256" }, /ba7816bf/),
    ],
  },
  {
    package: "@agent-infra/mcp-server-commands",
    sdk: "TypeScript 1.15",
    block: /@latest"\s*\]/,
    steps: () => [call("run_command", { command: "echo $((6 * 7))" }, /42/)],
  },
  {
    package: "time-mcp",
    sdk: "TypeScript 1.32",
    // Like the one before it, it prints a banner on its standard output.
    steps: () => [call("days_in_month", { date: "2024-02-01" }, /29/)],
  },
  {
    package: "mcp-server-code-runner",
    sdk: "TypeScript 1.10",
    steps: () => [call("run-code", { languageId: "javascript", code: "console.log(6 * 7)" }, /42/)],
  },
  {
    package: "@allpepper/memory-bank-mcp",
    sdk: "TypeScript 1.5",
    steps: () => [
      call("memory_bank_write", { projectName: "p", fileName: "a.md", content: "kept" }, /successfully/),
      call("memory_bank_read", { projectName: "p", fileName: "a.md" }, /kept/),
    ],
  },
  {
    package: "@negokaz/excel-mcp-server",
    sdk: "mcp-go",
    // The other Excel server's library makes it a workbook.
    prepare(project) {
      const python = join(INSTALLED, "uv-tools/excel-mcp-server/bin/python");
      execFileSync(python, ["-c", "import openpyxl; openpyxl.Workbook().save('book.xlsx')"], { cwd: project });
    },
    steps(project) {
      const cells = { fileAbsolutePath: join(project, "book.xlsx"), sheetName: "Sheet", range: "A1:B1" };
      return [
        call("excel_write_to_sheet", { ...cells, newSheet: false, values: [["total", "42"]] }, /total/),
        call("excel_read_sheet", cells, /42/),
      ];
    },
  },
];

const PYPI: Omit<Server, "registry">[] = [
  {
    package: "mcp-server-time",
    sdk: "Python 2.4",
    // A conversion names today's date, which may change between two runs.
    steps: () => [call("get_current_time", { timezone: "Mars/Olympus" }, /Invalid timezone/)],
  },
  {
    package: "mcp-server-git",
    sdk: "Python 2.4",
    prepare(project) {
      const repository = join(project, "path/to/git/repo");
      mkdirSync(repository, { recursive: true });
      execFileSync("git", ["init", "--quiet", "--initial-branch=main", repository]);
      writeNote(repository);
    },
    steps: () => [
      call("git_add", { repo_path: "path/to/git/repo", files: ["note.txt"] }, /staged/),
      call("git_status", { repo_path: "path/to/git/repo" }, /new file: +note\.txt/),
    ],
  },
  {
    package: "excel-mcp-server",
    sdk: "Python 2.4",
    block: /workspaceFolder/,
    steps: () => [
      call("create_workbook", { path: "book.xlsx", sheets: ["Totals"] }, /book\.xlsx/),
      call("describe_sheet", { path: "book.xlsx", sheet: "Totals" }, /"structuredContent":\{/),
    ],
  },
  {
    package: "mcp-server-motherduck",
    sdk: "FastMCP 4.2",
    steps: () => [
      call("execute_query", { sql: "create table t as select 6 * 7 as answer" }, /success\\": true/),
      call("execute_query", { sql: "select * from t" }, /42/),
    ],
  },
  {
    package: "mcp-grafana",
    sdk: "Go",
    // Its other tools need a Grafana.
    steps: () => [call("generate_deeplink", { resourceType: "dashboard", dashboardUid: "abc" }, /\/d\/abc/)],
  },
  {
    package: "mcp-server-calculator",
    sdk: "Python 1.30",
    steps: () => [
      call("calculate", { expression: "6 * 7" }, /42/),
      call("calculate", { expression: "1 / 0" }, /division by zero/),
    ],
  },
  {
    package: "mcp-shell-server",
    sdk: "Python 1.30",
    prepare: writeNote,
    steps: (project) => [call("shell_execute", { command: ["cat", "note.txt"], directory: project }, /première/)],
  },
  {
    package: "office-powerpoint-mcp-server",
    sdk: "Python 1.30",
    steps: () => [
      call("create_presentation", { id: "deck" }, /Created new presentation/),
      call("save_presentation", { file_path: "deck.pptx", presentation_id: "deck" }, /saved to deck\.pptx/),
    ],
  },
  {
    package: "office-word-mcp-server",
    sdk: "FastMCP 2.8",
    steps: () => [
      call("create_document", { filename: "letter.docx" }, /created successfully/),
      call("add_paragraph", { filename: "letter.docx", text: "Dear Ada" }, /added/),
      call("get_document_text", { filename: "letter.docx" }, /Dear Ada/),
    ],
  },
  {
    package: "mcp-server-sqlite",
    sdk: "Python 1.9",
    steps: () => [
      call("read_query", { query: "select 6 * 7 as answer" }, /42/),
      call("append_insight", { insight: "Sales rose" }, /added/),
      { prompt: "mcp-demo", with: { topic: "shipping" }, gives: /shipping/ },
      { read: "memo://insights", gives: /Sales rose/ },
    ],
  },
  {
    package: "mcp-server-duckdb",
    sdk: "Python 1.9",
    // Its entry has a `~`, which DuckDB expands and the server does not, so the server makes this folder in the wrong place.
    prepare: () => mkdirSync(join(homedir(), "mcp-server-duckdb/data"), { recursive: true }),
    steps: () => [call("query", { query: "select 6 * 7" }, /42/)],
  },
  {
    package: "mcp-text-editor",
    sdk: "Python 1.1",
    crashesOnProbe: true,
    prepare: writeNote,
    steps: (project) => [
      call(
        "get_text_file_contents",
        { files: [{ file_path: join(project, "note.txt"), ranges: [{ start: 1, end: 1 }] }] },
        /ligne/,
      ),
    ],
  },
];

export const SERVERS: Server[] = [
  ...NPM.map((server) => ({ ...server, registry: "npm" as const })),
  ...PYPI.map((server) => ({ ...server, registry: "PyPI" as const })),
];
