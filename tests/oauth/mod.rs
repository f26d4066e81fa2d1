//! OAuth toward callers and toward upstreams, and upstream credentials that differ by caller.

mod callers;
mod children;
pub mod issuer;
pub mod personal;
mod providers;
pub mod upstreams;

use crate::rig::*;

/// Call it once the rows in question are stored.
async fn assert_nowhere(rig: &Rig, secret: &str) {
    let said = json!([rig.log(), rig.audit("").await, rig.admin("GET", "/api/v1/status").await.json()]).to_string();
    assert!(!said.contains(secret), "{secret} is in {said}");
    for file in files_under(rig.dir()).into_iter().filter(|file| file.to_string_lossy().contains("store.db")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(secret), "{secret} is in {file:?}");
    }
}

#[tokio::test]
async fn unsafe_settings_are_refused() {
    let crm = "[upstreams.crm]\nurl = 'https://crm.example/mcp'\n";
    let child = "[upstreams.crm]\ncommand = 'true'\n";
    let cluster = "[cluster]\nurl = 'redis://valkey.example'\nsecret = '0123456789abcdef'";
    let own = "headers.Authorization.secret";
    let cases = [
        ("[oauth]\nissuer = 'http://id.example'\naudience = 'a'".into(), "must be https"),
        ("[oauth]\nissuer = 'https://id.example'".into(), "server.public_url"),
        ("[oauth]\nissuer = 'https://id.example'\naudience = 'a'\ngroups.eng = ['nope']".into(), "does not exist"),
        ("[upstreams.crm]\nurl = 'http://crm.example/mcp'\noauth = {}".into(), "plain HTTP"),
        (format!("{crm}oauth = {{ client_id = 'a', client_secret = 'b' }}"), "needs an `issuer`"),
        (format!("{crm}oauth = {{}}\nheaders.Authorization = 'x'"), "remove one"),
        (format!("{crm}oauth.params.redirect_uri = 'https://other.example'"), "the setting of that name"),
        (format!("{crm}oauth.params.code_challenge_method = 'plain'"), "the flow itself decides"),
        (format!("{crm}oauth.redirect_host = 'other.example'"), "localhost"),
        (
            format!(
                "{crm}oauth = {{ issuer = 'https://id.example', client_id = 'a', client_secret = 'b', resource = false }}"
            ),
            "needs `scopes`",
        ),
        (format!("{crm}{own} = '{{actor}}'"), "the start of a name"),
        (
            format!("{crm}{own} = 'crm-{{actor}}'\nheaders.X-Admin.secret = 'crm-admin-{{actor}}'"),
            "could be `crm-admin-",
        ),
        (format!("{crm}{own} = 'crm-{{actor}}'\nheaders.X-App.secret = 'crm-app'"), "could be `crm-app`"),
        (format!("{crm}oauth.per_caller = true"), "`client_id` and `client_secret` under [oauth]"),
        (format!("{crm}oauth = {{ per_caller = true, client_id = 'a' }}"), "where people's codes"),
        (format!("{crm}oauth = {{ per_caller = true, resource = false }}"), "needs `scopes`"),
        (format!("{crm}oauth = {{ per_caller = true, redirect_port = 1 }}"), "people come back to the gateway"),
        (format!("{crm}oauth = {{}}\n{cluster}"), "needs `store.url`: `upstreams.crm.oauth`"),
        ("[upstreams.crm]\nurl.secret = 'crm.{actor}'".into(), "only a `secret` in `headers`, `env` or `args`"),
        (format!("{child}env.A.secret = 'crm-{{key}}'\nargs = [{{ secret = 'crm-app' }}]"), "could be `crm-app`"),
        (format!("{child}cwd = '{{actor}}'\n[server]\ndata_dir = 'data'"), "a folder that holds `data_dir`"),
        (format!("{child}args = ['./{{key}}']\n[server]\ndata_dir = 'data'"), "which holds `data_dir`"),
    ];
    for (toml, complaint) in cases {
        let output = Rig::builder().toml(&toml).stopped().cli(&["validate"]).await;
        assert!(output.code != 0 && output.stderr.contains(complaint), "{toml}\n{output:?}");
    }
}
