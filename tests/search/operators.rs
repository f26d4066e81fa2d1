//! The commands and pages that search, or lead to the search.

use super::*;

#[tokio::test]
async fn tools_search_shows_what_a_model_would_find() {
    let git = tracker(Era::Modern).start();
    let setup = Rig::builder().upstream("git", &git).standard_keys();
    let rig = setup.env("TOOLWEIR_KEY", &secret("writer")).start().await;
    let table = rig.cli(&["tools", "search", "add", "an", "issue"]).await;
    let first: Vec<_> = table.success().lines().nth(1).unwrap().split_whitespace().take(2).collect();
    assert_eq!(first, ["git__create_issue", "write"]);
    let found =
        rig.cli(&["tools", "search", "issue", "--limit", "2", "--json", "--url", &rig.url(SEARCH)]).await.json();
    let client = rig.client_at(SEARCH, Era::Modern, "writer").await;
    assert_eq!(found, search(&client, json!({"query": "issue", "limit": 2})).await);
    let refused = rig.cli(&["tools", "search", "issue", "--upstream", "wiki"]).await;
    assert!(refused.code != 0 && refused.stderr.contains("The servers are: git."), "{refused:?}");
}

#[tokio::test]
async fn the_console_finds_tools_by_what_they_do() {
    let git = tracker(Era::Modern).start();
    let rig = start(&git).await;
    let console = crate::console::Browser::sign_in(&rig, ADMIN_TOKEN).await;
    for path in ["/sources?q=erasing+records", "/sources/git?q=erasing+records", "/sources/git?q=urge"] {
        let page = console.page(path).await;
        assert!(page.contains(">purge_archive<") && !page.contains("list_issues"), "{path}: {page}");
    }
}

#[tokio::test]
async fn a_client_is_pointed_at_the_search() {
    let rig = Rig::builder().stopped();
    let entry = async |more: &[&str]| {
        let args = [&["client", "claude-code", "--search", "--url", "https://mcp.example.com/mcp/"], more].concat();
        rig.cli(&args).await.json()["mcpServers"]["toolweir"].clone()
    };
    let url = json!("https://mcp.example.com/mcp/_search");
    assert_eq!(entry(&[]).await["url"], url);
    assert!(entry(&["--bridge"]).await["args"].as_array().unwrap().contains(&url));
}
