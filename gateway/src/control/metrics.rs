//! `/metrics`, in Prometheus's text format.

use std::{collections::BTreeMap, fmt::Write, time::SystemTime};

use config::Name;
use mcp::Method;
use policy::FaultKind;

use super::status::{Status, UpstreamStatus};
use crate::{
    cluster::ClusterStatus,
    inbox::{Event, Inbox},
    telemetry::{BOUNDS, Histogram, Tally, process},
};

/// The content type of `/metrics`.
pub const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn page(status: &Status, inbox: &Inbox, mut tallies: Tallies, started: SystemTime) -> String {
    // `rate()` misses a series' first step, so histograms start at zero.
    status.upstreams.iter().for_each(|upstream| _ = tallies.entry(Some(upstream.name.clone())).or_default());
    let mut page = Page::default();
    page.requests(&tallies);
    page.durations(&tallies);
    page.redactions(&tallies);
    page.upstreams(&status.upstreams);
    page.audit(&status.audit);
    page.gateway(status);
    page.approvals(inbox, status.load.held);
    status.cluster.iter().for_each(|cluster| page.cluster(cluster));
    status.store.iter().for_each(|store| page.store(store, status.stored_key_problems.len()));
    page.process(started.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_secs_f64()));
    page.text
}

type Tallies = BTreeMap<Option<Name>, Tally>;
/// A family's name and help, and where to find its value in a `T`.
type Family<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn requests(&mut self, tallies: &Tallies) {
        self.family("toolweir_requests_total", "counter", "Requests that have ended, allowed or not.");
        for (upstream, tally) in tallies {
            for (labels, count) in &tally.requests {
                let labels = [
                    ("method", labels.method.map_or("other", Method::as_str)),
                    ("upstream", upstream.as_deref().unwrap_or_default()),
                    ("decision", labels.decision.name()),
                    ("outcome", labels.outcome.name()),
                    ("reason", labels.reason),
                    ("fault", labels.fault.map_or("", FaultKind::as_str)),
                ];
                self.sample("", &labels, *count as f64);
            }
        }
    }

    fn redactions(&mut self, tallies: &Tallies) {
        self.family("toolweir_redactions_total", "counter", "Matches that became a marker in what calls sent back.");
        for (upstream, tally) in tallies {
            for (kind, count) in tally.redacted.iter() {
                self.sample("", &[("upstream", upstream.as_deref().unwrap_or_default()), ("kind", kind)], count as f64);
            }
        }
    }

    fn durations(&mut self, tallies: &Tallies) {
        self.histograms("toolweir_call_duration_seconds", "Whole time of forwarded calls.", tallies, |t| &t.total);
        self.histograms("toolweir_upstream_duration_seconds", "The upstream's part of it.", tallies, |t| &t.upstream);
        self.histograms("toolweir_gateway_duration_seconds", "The gateway's part of it.", tallies, |t| &t.gateway);
    }

    fn histograms(&mut self, name: &'static str, help: &str, tallies: &Tallies, part: fn(&Tally) -> &Histogram) {
        self.family(name, "histogram", help);
        for (upstream, tally) in tallies {
            let Some(upstream) = upstream.as_deref().map(|name| ("upstream", name)) else { continue };
            let bounds = BOUNDS.iter().map(|micros| seconds(*micros).to_string()).chain(["+Inf".to_owned()]);
            let mut count = 0;
            for (bound, within) in bounds.zip(part(tally).buckets) {
                count += within;
                self.sample("_bucket", &[upstream, ("le", &bound)], count as f64);
            }
            self.sample("_sum", &[upstream], seconds(part(tally).sum_micros));
            self.sample("_count", &[upstream], count as f64);
        }
    }

    fn upstreams(&mut self, upstreams: &[UpstreamStatus]) {
        use upstream::Status::{Connecting, Ready, Unauthorized, Unreachable};
        let families: [Family<UpstreamStatus, usize>; 5] = [
            ("toolweir_upstream_up", "Whether the upstream is ready.", |it| (it.status == Ready).into()),
            ("toolweir_upstream_tools", "Tools in the catalog.", |it| it.tools),
            ("toolweir_upstream_calls", "Calls in flight at the upstream.", |it| it.calls),
            ("toolweir_upstream_queued", "Calls waiting for their turn.", |it| it.queued),
            ("toolweir_upstream_sessions", "Callers' own sessions or child processes.", |it| it.sessions),
        ];
        for (name, help, value) in families {
            self.family(name, "gauge", help);
            upstreams.iter().for_each(|it| self.sample("", &[("upstream", &it.name)], value(it) as f64));
        }
        self.family("toolweir_upstream_status", "gauge", "1 for the upstream's present status.");
        for upstream in upstreams {
            for status in [Connecting, Ready, Unreachable, Unauthorized] {
                let labels = [("upstream", &*upstream.name), ("status", status.as_str())];
                self.sample("", &labels, (upstream.status == status).into());
            }
        }
    }

    fn audit(&mut self, audit: &audit::Status) {
        self.gauge("toolweir_audit_backlog_rows", "Rows not yet in the store.", audit.backlog_rows as f64);
        self.gauge("toolweir_audit_backlog_bytes", "Journal not yet in the store.", audit.backlog_bytes as f64);
        self.gauge("toolweir_audit_backlog_limit_bytes", "audit.max_journal.", audit.max_backlog_bytes as f64);
        let free = audit.free_disk_bytes.map(|bytes| bytes as f64);
        self.gauge("toolweir_audit_disk_free_bytes", "Free space on the journal's disk.", free);
        self.flag("toolweir_audit_disk_low", "Whether that is under 1 GiB.", audit.disk_low);
        self.flag("toolweir_audit_store_up", "Whether rows reach the store.", audit.store_error.is_none());
        self.flag("toolweir_audit_refusing", "Whether calls cannot be recorded.", audit.refusing.is_some());
        self.family("toolweir_audit_damaged_total", "counter", "Stretches of journal that were set aside.");
        self.sample("", &[], audit.damaged as f64);
        self.family("toolweir_audit_incidents_total", "counter", "Times that its files were removed or overwritten.");
        self.sample("", &[], audit.incidents as f64);
        let is_in_force = audit.retention_error.is_none();
        self.flag("toolweir_audit_retention_in_force", "Whether the store follows audit.retention.", is_in_force);
        if let Some(push) = &audit.push {
            self.flag("toolweir_audit_push_up", "Whether rows reach the receiver.", push.error.is_none());
            self.gauge("toolweir_audit_push_waiting_rows", "Stored rows not yet pushed.", push.waiting_rows as f64);
            self.gauge("toolweir_audit_push_lag_seconds", "How long the first has waited.", push.lag_seconds as f64);
            self.family("toolweir_audit_push_skipped_total", "counter", "Rows that were gone, or were rejected.");
            self.sample("", &[], push.skipped_rows as f64);
        }
    }

    fn gateway(&mut self, status: &Status) {
        let load = &status.load;
        self.flag("toolweir_ready", "Whether /readyz says yes.", status.ready);
        self.gauge("toolweir_faults_active", "Injected faults in force.", status.faults as f64);
        self.gauge("toolweir_connections", "Open client connections.", load.connections as f64);
        self.gauge("toolweir_calls_in_flight", "Forwarded calls that have not ended.", load.calls as f64);
        self.gauge("toolweir_calls_parked", "Calls that wait for a client's input.", load.parked as f64);
        self.gauge("toolweir_streams", "Open notification streams.", load.streams as f64);
        self.gauge("toolweir_buffered_bytes", "Large bodies held in memory.", load.buffered_bytes as f64);
        self.flag("toolweir_config_error", "Whether the last reload was refused.", status.config_error.is_some());
        self.family("toolweir_config_info", "gauge", "The configuration in force.");
        self.sample("", &[("digest", &status.config_digest)], 1.0);
        self.family("toolweir_build_info", "gauge", "The running release.");
        self.sample("", &[("version", &status.version)], 1.0);
    }

    fn approvals(&mut self, inbox: &Inbox, held: usize) {
        self.gauge("toolweir_calls_held", "Calls that wait for a person's approval.", held as f64);
        let pending = inbox.approvals.pending() as f64;
        self.gauge("toolweir_approvals_pending", "Requests that wait for a decision, on all replicas.", pending);
        self.family("toolweir_approval_events_total", "counter", "What became of requests on this replica.");
        Event::ALL
            .into_iter()
            .for_each(|(event, name)| self.sample("", &[("event", name)], inbox.counted(event) as f64));
    }

    fn cluster(&mut self, cluster: &ClusterStatus) {
        let replicas = cluster.replicas.len() as f64;
        let skewed = cluster.skewed().count() as f64;
        self.flag("toolweir_cluster_connected", "Whether Valkey answers in time.", cluster.connected);
        self.gauge("toolweir_cluster_replicas", "Replicas that are heard from, this one included.", replicas);
        self.gauge("toolweir_cluster_config_skew", "Replicas whose configuration differs from this one's.", skewed);
    }

    fn store(&mut self, store: &store::Status, key_problems: usize) {
        self.flag("toolweir_store_up", "Whether the store's database answers.", store.error.is_none());
        self.gauge("toolweir_store_records", "The store's records that are kept in memory.", store.records as f64);
        self.gauge("toolweir_store_unreadable_records", "Those that no configured key opens.", store.unreadable as f64);
        self.gauge(
            "toolweir_store_key_problems",
            "Stored keys that are not in force, or only in part.",
            key_problems as f64,
        );
    }

    fn process(&mut self, started: Option<f64>) {
        if let Some(seconds) = process::cpu_seconds() {
            self.family("process_cpu_seconds_total", "counter", "User and system CPU time.");
            self.sample("", &[], seconds);
        }
        self.gauge("process_resident_memory_bytes", "Resident memory.", process::resident_bytes());
        self.gauge("process_open_fds", "Open file descriptors.", process::open_descriptors());
        self.gauge("process_max_fds", "The limit on file descriptors.", process::max_descriptors());
        self.gauge("process_start_time_seconds", "When the gateway started, since the Unix epoch.", started);
    }

    fn flag(&mut self, name: &'static str, help: &str, value: bool) {
        self.gauge(name, help, f64::from(value));
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.family(name, "gauge", help);
            self.sample("", &[], value);
        }
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        self.text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
    }

    /// Values are our own words or validated names, so none needs escaping. An empty one means the same as none.
    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        self.text.extend([self.family, suffix]);
        let mut before = "{";
        for (name, value) in labels.iter().filter(|(_, value)| !value.is_empty()) {
            self.text.extend([std::mem::replace(&mut before, ","), name, "=\"", value, "\""]);
        }
        let _ = writeln!(self.text, "{} {value}", if before == "," { "}" } else { "" });
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
