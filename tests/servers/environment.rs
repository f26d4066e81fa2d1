//! What a child needs in order to fetch its package on a company's network.

use super::*;

const PROXY: &str = "http://ann:pa@ss-word@127.0.0.1:9";
const PASSED_ON: [(&str, &str); 9] = [
    ("NO_PROXY", "localhost,.example.com"),
    ("http_proxy", "127.0.0.1:9"),
    ("NODE_EXTRA_CA_CERTS", "/etc/company/ca.pem"),
    ("REQUESTS_CA_BUNDLE", "/etc/company/bundle.pem"),
    ("UV_NATIVE_TLS", "1"),
    ("USER", "ann"),
    ("LOGNAME", "ann"),
    ("SHELL", "/bin/company-shell"),
    ("TERM", "xterm-256color"),
];

async fn gateway(mock: &Mock, settings: &str) -> Rig {
    let variables = [("HTTPS_PROXY", PROXY), ("https_proxy", PROXY), ("OTHER_TOKEN", "not-for-children")];
    let setup = PASSED_ON.iter().chain(&variables).fold(setup(mock), |setup, (name, value)| setup.env(name, value));
    let rig = setup.set("upstreams.u", settings).start().await;
    rig.upstream_becomes("ready").await;
    rig
}

#[tokio::test]
async fn a_child_inherits_proxy_and_ca_variables_without_the_proxys_password() {
    let mock = legacy(Transport::Stdio).start();
    let _rig = gateway(&mock, "").await;
    let env = mock.children().remove(0).env;
    for (name, value) in PASSED_ON {
        assert_eq!(env[name], value);
    }
    assert_eq!([&env["HTTPS_PROXY"], &env["https_proxy"]], ["http://127.0.0.1:9"; 2]);
    assert!(!env.contains_key("OTHER_TOKEN"));
}

#[tokio::test]
async fn the_password_is_passed_when_asked_for_and_stays_out_of_the_log() {
    let mock = legacy(Transport::Stdio).on("initialize", |call| async move {
        call.raw(format!("using {PROXY} and /etc/company/ca.pem\n")).await;
        call.default().await;
    });
    let mock = mock.start();
    let rig = gateway(&mock, "env.HTTPS_PROXY = { inherit = true }\nenv.HTTP_PROXY = { inherit = false }").await;
    let env = mock.children().remove(0).env;
    assert_eq!([&env["HTTPS_PROXY"], &env["https_proxy"]], [PROXY; 2]);
    assert!(!env.contains_key("http_proxy"));
    rig.wait_for_log("using [hidden] and /etc/company/ca.pem").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_narrow_sandbox_lets_the_child_read_the_certificates_that_it_is_told_of() {
    let folder = tempfile::tempdir().unwrap();
    let ca = folder.path().join("ca.pem");
    std::fs::write(&ca, "the company's root\n").unwrap();
    std::fs::write(folder.path().join("ca.pem.key"), "its private key\n").unwrap();
    let script = r#"cat "$NODE_EXTRA_CA_CERTS.key" "$NODE_EXTRA_CA_CERTS" >&2"#;
    let upstream = format!("command = 'sh'\nargs = {}\nsandbox.read = ['/usr']", json!(["-c", script]));
    let rig = Rig::builder().set("upstreams.u", &upstream).env("NODE_EXTRA_CA_CERTS", ca.to_str().unwrap());
    let rig = rig.start().await;
    rig.wait_for_log("the company's root").await;
    assert!(!rig.log().contains("its private key"));
}
