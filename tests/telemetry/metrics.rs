//! `/metrics` and `Server-Timing`.

use std::collections::BTreeMap;

use crate::rig::*;

/// Each series, as it is written, with its value.
#[derive(Debug)]
pub struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    /// Scrapes without a token, and checks that each series comes once, under its family's type.
    pub async fn of(rig: &Rig) -> Scrape {
        let reply = Request::get(&rig.admin_url("/metrics")).await;
        assert!(reply.expect_status(200).header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
        let mut series = BTreeMap::new();
        let mut family = "no family";
        for line in reply.body().lines().filter(|line| !line.starts_with("# HELP ")) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            match name.strip_prefix("# TYPE ") {
                Some(name) => family = name,
                None => assert!(
                    name.starts_with(family) && series.insert(name.to_owned(), value.parse().unwrap()).is_none(),
                    "{line}"
                ),
            }
        }
        Scrape(series)
    }

    /// `'` stands for `"`.
    #[track_caller]
    pub fn get(&self, series: &str) -> f64 {
        *self.0.get(&series.replace('\'', "\"")).unwrap_or_else(|| panic!("no {series} in {self:#?}"))
    }

    fn mentions(&self, text: &str) -> bool {
        self.0.keys().any(|series| series.contains(text))
    }
}

#[tokio::test]
async fn requests_are_counted_across_threads_under_labels_that_callers_cannot_choose() {
    let crm = Mock::builder(Era::Modern).tool("find").write_tool("delete").start();
    let rig = Rig::builder().set("server", "threads = 3").upstream("crm", &crm).standard_keys().chaos().start().await;
    for _ in 0..6 {
        rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
    }
    let client = rig.client(Era::Modern, "reader").await;
    client.call("crm__delete", json!({})).await;
    client.call("crm__invented", json!({})).await;
    client.call("invented__tool", json!({})).await;
    client.request("invented/method", json!({})).await;
    client.at(&rig.url("/mcp/invented")).call("find", json!({})).await;
    Client::new(Era::Modern, &rig.url("/mcp")).call("crm__find", json!({})).await.expect_status(401);
    rig.add_fault(json!({"kind": "rate_limit"})).await;
    client.call("crm__find", json!({})).await.expect_status(429);

    let scrape = Scrape::of(&rig).await;
    let call = "method='tools/call'";
    for (labels, count) in [
        (format!("{call},upstream='crm',decision='allow',outcome='ok'"), 6.0),
        (format!("{call},upstream='crm',decision='deny',outcome='refused',reason='read_only'"), 1.0),
        (format!("{call},upstream='crm',decision='allow',outcome='invalid',reason='unknown_name'"), 1.0),
        (format!("{call},decision='deny',outcome='refused',reason='not_granted'"), 2.0),
        (format!("{call},decision='deny',outcome='refused',reason='missing_key'"), 1.0),
        ("method='other',decision='deny',outcome='invalid',reason='unknown_method'".into(), 1.0),
        (
            format!(
                "{call},upstream='crm',decision='allow',outcome='failed',reason='upstream_rate_limited',fault='rate_limit'"
            ),
            1.0,
        ),
    ] {
        assert_eq!(scrape.get(&format!("toolweir_requests_total{{{labels}}}")), count, "{labels}");
    }
    assert!(!scrape.mentions("invented") && !scrape.mentions("reader"), "{scrape:#?}");
    let [total, upstream, gateway] = ["call", "upstream", "gateway"].map(|part| {
        let name = format!("toolweir_{part}_duration_seconds");
        assert_eq!(scrape.get(&format!("{name}_count{{upstream='crm'}}")), 7.0);
        assert_eq!(scrape.get(&format!("{name}_bucket{{upstream='crm',le='300'}}")), 7.0);
        assert_eq!(scrape.get(&format!("{name}_bucket{{upstream='crm',le='+Inf'}}")), 7.0);
        scrape.get(&format!("{name}_sum{{upstream='crm'}}"))
    });
    assert!(upstream > 0.0 && (total - upstream - gateway).abs() < 1e-5, "{total} {upstream} {gateway}");
    assert_eq!(scrape.get("toolweir_faults_active"), 1.0);
    assert_eq!(scrape.get(&format!("toolweir_build_info{{version='{}'}}", env!("CARGO_PKG_VERSION"))), 1.0);
    if cfg!(target_os = "linux") {
        assert!(scrape.get("process_resident_memory_bytes") > 1e6 && scrape.get("process_open_fds") > 3.0);
        assert!(scrape.get("process_cpu_seconds_total") < 600.0);
    }
    Request::get(&rig.url("/metrics")).await.expect_status(404);
}

#[tokio::test]
async fn gauges_follow_upstreams_and_the_configuration() {
    let crm = Mock::builder(Era::Modern).tool("find").start();
    let wiki = Mock::builder(Era::Modern).tool("find").start();
    let rig = Rig::builder().upstream("crm", &crm).upstream("wiki", &wiki).standard_keys().start().await;
    let becomes =
        async |series: &str, value: f64| until(series, async || Scrape::of(&rig).await.get(series) == value).await;
    let client = rig.client(Era::Modern, "reader").await;
    client.call("wiki__find", json!({})).await.result();
    let _stream = client.listen(&[]).await;
    becomes("toolweir_streams", 1.0).await;
    becomes("toolweir_upstream_up{upstream='crm'}", 1.0).await;
    becomes("toolweir_audit_backlog_rows", 0.0).await;

    crm.stop().await;
    until("the outage", async || {
        client.call("crm__find", json!({})).await;
        Scrape::of(&rig).await.get("toolweir_upstream_status{upstream='crm',status='unreachable'}") == 1.0
    })
    .await;
    assert!(Scrape::of(&rig).await.mentions("wiki"));
    rig.reconfigure(|setup| setup.remove("upstreams.wiki"));
    until("wiki's series to go", async || !Scrape::of(&rig).await.mentions("wiki")).await;
    rig.write_config("[server");
    becomes("toolweir_config_error", 1.0).await;
}

#[tokio::test]
async fn server_timing_names_the_upstream_and_agrees_with_the_row() {
    let slow = |call: Call| async move {
        sleep_ms(30).await;
        call.text("done").await;
    };
    let crm = Mock::builder(Era::Modern).tool("slow").on_call("slow", slow).write_tool("delete").start();
    let rig = Rig::builder().upstream("crm", &crm).standard_keys().start().await;
    for era in Era::BOTH {
        let client = rig.client(era, "reader").await;
        let reply = client.call("crm__slow", json!({})).await;
        let timing = reply.header("server-timing").unwrap().strip_prefix("upstream;desc=\"crm\";dur=").unwrap();
        let micros = <[_; 2]>::from(timing.split_once(", gateway;dur=").unwrap())
            .map(|millis| (millis.parse::<f64>().unwrap() * 1000.0).round() as u64);
        let row = rig.audit_row(&format!("tool=slow&protocol={}", era.revision())).await;
        assert!(micros[0] >= 30_000 && row["upstream_us"] == micros[0], "{timing} {row}");
        assert!(micros[1].abs_diff(row["gateway_us"].as_u64().unwrap()) <= 1, "{timing} {row}");
        // A refusal must not tell that the upstream exists.
        assert_eq!(client.call("crm__delete", json!({})).await.header("server-timing"), None);
    }
}

#[tokio::test]
async fn on_loopback_only_the_gateways_own_names_get_the_metrics() {
    let names = "public_url = 'https://mcp.example.com/mcp'\nallowed_hosts = ['inner']";
    let rig = Rig::builder().set("server", names).start().await;
    for (host, status) in [
        ("localhost:8801", 200),
        ("[::1]:8801", 200),
        ("MCP.example.com", 200),
        ("inner:8801", 200),
        ("rebound.example:8801", 403),
        ("localhost.rebound.example", 403),
    ] {
        let reply = Request::get(&rig.admin_url("/metrics")).header("host", host).await;
        assert_eq!((reply.status, reply.body().contains("toolweir_ready")), (status, status == 200), "{host}");
    }
}
