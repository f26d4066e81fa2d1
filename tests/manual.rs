//! The manual is read from its own pages, so that none can drift from the product.
//!
//! The README and the guides are followed from top to bottom:
//!
//! | Block | Is |
//! |---|---|
//! | `sh` | Run line by line. A command must exit 0, unless it ends in a comment such as `# exits 1` |
//! | `console` | Likewise for its `$ ` lines. What follows one is its whole output, as [`transcript`] reads it |
//! | `toml`, `yaml`, `mcpr` | Saved under the name in its first line, a comment. TOML is merged into a file that exists |

mod page;
mod reader;
mod reference;
mod transcript;

use reader::Adaptations;

use crate::rig::*;

/// A loaded machine may miss the deadlines that suit a reader's.
const LONGER_CHECK_TIMEOUT: (&str, &str) = ("toolweir check ", "toolweir check --timeout 40s ");

#[tokio::test]
async fn the_readme() {
    let walk = Adaptations {
        before: r#"
$ toolweir lab &
$ echo '{"mcpServers": {"shop": {"command": "toolweir", "args": ["lab", "--stdio"]}}}' > .mcp.json
$ echo lab-demo-token > token.txt"#,
        swaps: &[
            ("cargo run -- demo", "toolweir demo --once"),
            ("https://mcp.example.com/mcp", "http://127.0.0.1:8810/secure/mcp"),
        ],
        not_run: &[
            ("cargo test --workspace", "it is running"),
            ("cargo install --locked --path cli", "a release build takes ten minutes"),
        ],
        // The lab server that stands in for GitHub has no tool with a `repo`.
        after: "
$ toolweir status
…
github ready …
shop ready …

warning: `grants.github-read.when` reads `args.repo`, …",
        ..Adaptations::default()
    };
    walk.follow("README.md").await;
}

#[tokio::test]
async fn the_production_guide() {
    // Without a terminal, it cannot ask.
    let swaps = &[("manifest approve", "manifest approve --yes")];
    Adaptations { swaps, ..Adaptations::default() }.follow("docs/production.md").await;
}

#[tokio::test]
async fn the_approvals_guide() {
    let page = page::Page::read("docs/approvals.md");
    let settings = page.blocks.iter().find(|block| block.language == "toml").unwrap();
    let pay = Mock::builder(Era::Modern).write_tool("refund").start();
    let setup = Rig::builder().upstream("pay", &pay).toml(&settings.text).set("approvals", "wait = '0s'");
    let rig = setup.key("bot", &["small-refunds", "refunds"]).start().await;
    let client = rig.client(Era::Modern, "bot").await;
    client.call("pay__refund", json!({"amount": 99})).await.text();
    let error = client.call("pay__refund", json!({"amount": 100})).await.error();
    let shown = page.blocks.iter().find(|block| block.language == "text").unwrap().text.replace('\n', " ");
    let link = error["data"]["approval_url"].as_str().unwrap();
    let message = error["message"].as_str().unwrap().replace(link, "http://127.0.0.1:8801/approvals/ID");
    assert!(message.starts_with(shown.trim()), "{message}");
}

#[tokio::test]
async fn the_staging_guide() {
    let swaps = &[("\"10s\"", "\"1s\""), ("sleep 1;", "sleep 0.1;")];
    Adaptations { swaps, counts_vary: &["toolweir fault run"], ..Adaptations::default() }
        .follow("docs/staging.md")
        .await;
}

#[tokio::test]
async fn the_support_guide() {
    let walk = Adaptations {
        // These tests need nothing but Rust.
        swaps: &[("openssl rand -hex 32", "echo 0123456789abcdef0123456789abcdef")],
        after: "
$ cat denied.csv
id,time,…
…
…,shop-only,…,not_granted,…
…",
        ..Adaptations::default()
    };
    walk.follow("docs/support.md").await;
}

#[tokio::test]
async fn the_guide_to_tightening_access() {
    let not_run = &[(
        "toolweir audit what-if proposed.toml --only-new --admin-url https://toolweir-admin.example.com",
        "the tests of `insight` ask a gateway elsewhere",
    )];
    Adaptations { not_run, ..Adaptations::default() }.follow("docs/tighten.md").await;
}

#[tokio::test]
async fn the_page_on_plain_language() {
    Adaptations { swaps: &[LONGER_CHECK_TIMEOUT], ..Adaptations::default() }.follow("docs/plain-language.md").await;
}

#[tokio::test]
async fn the_rollout_guide() {
    let walk = Adaptations {
        swaps: &[LONGER_CHECK_TIMEOUT, ("client: 2s, gateway: 50ms", "client: 40s, gateway: 40s")],
        after: "
$ grep -l 'rate_limit on shop' report.xml report.html
report.xml
report.html",
        ..Adaptations::default()
    };
    walk.follow("docs/rollout.md").await;
}
