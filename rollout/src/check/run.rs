//! Runs the sections in their order, and holds what they share.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    fmt::Display,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use audit::{Field, Filter, Query, Row};
use config::format_duration;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use upstream::ClientOptions;

use super::{
    Check, Checklist, Group, Report, Section, SectionReport, Target,
    catalog::Catalog,
    connection::{Connection, possible_secrets},
    evidence::{EvidenceLog, Stop, Verdict, millis},
    file::{Call, DEFAULT_CLIENT, NO_KEY, Outcome},
    judge::Reply,
    redact::Redactor,
    sections::{agents, behaviour, compliance, discovery, drills, matrix, sources, trust},
};

/// A name that no server has, for requests that are meant to find nothing.
pub(super) const MISSING_NAME: &str = "toolweir-check-missing";
const ROW_POLL: Duration = Duration::from_millis(50);
/// The least time to wait for an audit row. Storing one takes up to a second, however short the file's timeout is.
const MIN_ROW_TIMEOUT: Duration = Duration::from_secs(5);
/// Lets the audit store look at recent rows only, with room for clocks that differ.
const ROW_SEARCH_WINDOW: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct Options {
    /// The sections to run. If it is empty, all run.
    pub only: Vec<Section>,
    /// Whether the run can pass though some checks could not run.
    pub allow_not_run: bool,
}

/// Runs the checklist against `target`. When `interrupt` resolves, faults are removed, clean-up steps run, and what is
/// left is reported as not run.
pub async fn run(list: &Checklist, target: &Target, options: &Options, interrupt: impl Future<Output = ()>) -> Report {
    let run = Run::new(list, target);
    let time = Timestamp::now();
    let started = Instant::now();
    let mut work = pin!(run.sections(options));
    let (sections, interrupted) = tokio::select! {
        // Nothing is begun if the interrupt came before the run.
        biased;
        () = interrupt => {
            run.halt("the run was interrupted");
            (work.await, true)
        }
        sections = &mut work => (sections, false),
    };
    run.close().await;
    let mut report = Report {
        name: run.redactor.clean(list.name.as_deref().unwrap_or("Rollout check")),
        endpoint: run.redactor.clean(&target.endpoint.to_string()),
        time,
        duration_ms: millis(started.elapsed()),
        interrupted,
        allow_not_run: options.allow_not_run,
        sections,
        ..Report::default()
    };
    report.texts().for_each(|text| run.redactor.hide_learned(text));
    report.finalize();
    report
}

/// What the checks of one run share: connections, cached answers, and the signal to stop.
pub(super) struct Run<'a> {
    pub list: &'a Checklist,
    pub target: &'a Target,
    redactor: Redactor,
    halted: CancellationToken,
    why_halted: OnceCell<&'static str>,
    /// The open connections, by key and client profile.
    connections: RefCell<HashMap<(String, String), Rc<Connection>>>,
    pub catalog: Catalog,
}

impl<'a> Run<'a> {
    pub fn new(list: &'a Checklist, target: &'a Target) -> Self {
        let hidden = list.hidden_values();
        let keys = list.secrets.iter().chain(&list.named_secrets).map(|(_, secret)| secret.expose());
        let keys = keys.chain(hidden.iter().map(String::as_str));
        let headers = possible_secrets(list.header_values().flat_map(str::split_whitespace));
        let settings = list.agents.iter().flat_map(|agent| agent.env.values().map(String::as_str));
        Self {
            list,
            target,
            redactor: Redactor::new(
                keys.chain(headers).chain(possible_secrets(settings)).chain(target.endpoint.secrets()),
            ),
            halted: CancellationToken::new(),
            why_halted: OnceCell::new(),
            connections: RefCell::default(),
            catalog: Catalog::default(),
        }
    }

    async fn sections(&self, options: &Options) -> Vec<SectionReport> {
        let section = async |section: Section| {
            // A plain-language file sends only what it says.
            let is_usual = !self.list.is_plain || section == Section::Behaviour;
            let wanted = (options.only.is_empty() && is_usual) || options.only.contains(&section);
            let mut groups = match section {
                Section::Connection => vec![self.group("The endpoint", vec![self.connect().await])],
                _ if !wanted => Vec::new(),
                Section::Discovery => discovery::check(self).await,
                Section::Compliance => compliance::check(self).await,
                Section::Matrix => matrix::check(self).await,
                Section::Trust => trust::check(self).await,
                Section::Sources => sources::check(self).await,
                Section::Drills => drills::check(self).await,
                Section::Behaviour => behaviour::check(self).await,
                Section::Agents => agents::check(self).await,
            };
            let (name, title, owner) = section.metadata();
            if groups.is_empty() && options.only.contains(&section) {
                let absent = Stop::NotRun(format!("the checklist has nothing under `{name}`"));
                groups.push(self.group(title, vec![self.log().conclude("it was asked for", Err(absent))]));
            }
            let owner = self.redactor.clean(self.list.owners.get(&section).map_or(owner, |owner| owner));
            SectionReport { section, title: title.into(), owner, endpoint: None, groups }
        };
        // Only discovery and compliance run at the same time, since they only read. The others write, measure, or break
        // things.
        let stages: [&[Section]; 8] = [
            &[Section::Connection],
            &[Section::Discovery, Section::Compliance],
            &[Section::Matrix],
            &[Section::Trust],
            &[Section::Sources],
            &[Section::Drills],
            &[Section::Behaviour],
            &[Section::Agents],
        ];
        let mut reports = Vec::new();
        for stage in stages {
            reports.extend(join_all(stage.iter().map(|it| section(*it))).await);
        }
        reports.retain(|report| !report.groups.is_empty());
        reports
    }

    /// The first check. If the endpoint is dead or hangs it halts the run, so that this costs one deadline and not one
    /// for each check.
    async fn connect(&self) -> Check {
        let key = self.list.opening_key();
        let handshake = async |log: &EvidenceLog<'_>| {
            let handshake_reply = async { self.connection(key, DEFAULT_CLIENT)?.handshake(self, log).await }.await;
            let handshake_reply = handshake_reply.inspect_err(|_| self.halt("the endpoint does not answer"))?;
            if !self.list.has_keys() && key == NO_KEY && handshake_reply.is(Outcome::Code(401)) {
                let help = "give a key with --key-file or TOOLWEIR_KEY, or under `keys` in a checklist";
                return Err(Stop::Failed(format!("got {handshake_reply}: {help}")));
            }
            handshake_reply.result()?;
            let revision = self.connection(key, DEFAULT_CLIENT)?.client.revision();
            Ok(revision.map(|revision| format!("it speaks {revision}")).unwrap_or_default())
        };
        self.check(format_args!("accepts the key `{key}`"), handshake).await
    }

    /// Runs `body` as one check with its own evidence, unless the run has been halted.
    pub async fn check(&self, name: impl Display, body: impl AsyncFnOnce(&EvidenceLog<'_>) -> Verdict) -> Check {
        let log = self.log();
        let verdict = match self.ensure_running() {
            Ok(()) => body(&log).await,
            Err(stop) => Err(stop),
        };
        log.conclude(name, verdict)
    }

    /// Makes outside text fit for the report: one line, with the run's secrets hidden.
    pub fn clean(&self, text: &str) -> String {
        self.redactor.clean(text)
    }

    /// Hides secrets that turned up during the run, all through its report.
    pub fn hide(&self, secrets: &[String]) {
        self.redactor.learn(secrets);
    }

    pub fn log(&self) -> EvidenceLog<'_> {
        EvidenceLog::new(&self.redactor)
    }

    pub fn group(&self, name: impl Display, checks: Vec<Check>) -> Group {
        Group { name: self.redactor.clean(&name.to_string()), checks }
    }

    pub fn timeout(&self) -> Duration {
        self.list.timeout()
    }

    fn halt(&self, why: &'static str) {
        self.why_halted.get_or_init(|| why);
        self.halted.cancel();
    }

    /// Fails as "not run" once the run has been halted.
    pub fn ensure_running(&self) -> Result<(), Stop> {
        self.why_halted.get().map_or(Ok(()), |why| Err(Stop::NotRun((*why).into())))
    }

    /// Ends `work` at its deadline, or when the run is halted.
    pub async fn bounded<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<T, Stop> {
        let outcome = self.halted.run_until_cancelled(within(limit, work)).await;
        outcome.unwrap_or_else(|| Err(Stop::NotRun(self.why_halted.get().copied().unwrap_or_default().into())))
    }

    /// The connection that all checks with this key and client use.
    pub fn connection(&self, key: &str, client: &str) -> Result<Rc<Connection>, Stop> {
        let name = (key.to_owned(), client.to_owned());
        if let Some(connection) = self.connections.borrow().get(&name) {
            return Ok(connection.clone());
        }
        let connection = Rc::new(Connection::new(self, key, client, ClientOptions::default())?);
        self.connections.borrow_mut().insert(name, connection.clone());
        Ok(connection)
    }

    pub fn default_connection(&self) -> Result<Rc<Connection>, Stop> {
        self.connection(self.list.default_key(), DEFAULT_CLIENT)
    }

    /// Makes one of the file's calls, under its own key or the default one.
    pub async fn call(&self, log: &EvidenceLog<'_>, call: &Call) -> Result<Reply, Stop> {
        self.connection(self.list.key_or_default(&call.key), DEFAULT_CLIENT)?
            .call(self, log, &call.call, &call.args)
            .await
    }

    /// The admin API's client. Without one, the check that needs it is reported as not run.
    pub fn admin(&self) -> Result<&admin::Client, Stop> {
        let needed = || Stop::NotRun("this needs the gateway's admin API: give --admin-url and its token".into());
        self.target.admin.as_ref().ok_or_else(needed)
    }

    /// Waits for the audit row of the request that got `reply`.
    pub async fn row(&self, log: &EvidenceLog<'_>, reply: &Reply) -> Result<Row, Stop> {
        let admin = self.admin()?;
        let mut filter = Filter::default();
        // A refusal names its row, which may stand for many requests and then has no trace id.
        let id = reply.root()["data"]["audit_id"].as_str().and_then(|id| id.parse().ok());
        filter.since = Timestamp::now().checked_sub(ROW_SEARCH_WINDOW).ok();
        let query = Query::from(filter.with(Field::TraceId, &reply.trace));
        let find = async {
            loop {
                let row = match id {
                    Some(id) => admin.audit_row(id).await?,
                    None => admin.audit(&query).await?.items.pop(),
                };
                match row.filter(|row| row.outcome != Row::RUNNING) {
                    Some(row) => return Ok(row),
                    None => sleep(ROW_POLL).await,
                }
            }
        };
        let limit = self.timeout().max(MIN_ROW_TIMEOUT);
        let row = self.bounded(limit, find).await.map_err(|stop| match stop {
            Stop::Failed(_) => Stop::Failed(format!("the request has no audit row after {}", format_duration(limit))),
            halted => halted,
        })?;
        let row = row.map_err(unavailable)?;
        note_row(log, &row);
        Ok(row)
    }

    pub async fn close(&self) {
        let connections = self.connections.take();
        tokio::join!(join_all(connections.values().map(|connection| connection.close())), self.catalog.close());
    }
}

/// Ends `work` at its deadline only: for clean-up, which an interrupt must not cut short.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Stop> {
    timeout(limit, work).await.map_err(|_| Stop::Failed(format!("no answer within {}", format_duration(limit))))
}

pub(super) fn unavailable(error: admin::ClientError) -> Stop {
    Stop::NotRun(error.to_string())
}

pub(super) fn note_row(log: &EvidenceLog<'_>, row: &Row) {
    let fields =
        [Field::Key, Field::Upstream, Field::Tool, Field::Decision, Field::Reason, Field::Outcome, Field::Fault];
    let told = fields.into_iter().filter_map(|field| Some(format!(" {}={}", field.name(), row.text(field)?)));
    log.note("audit", format_args!("{}{}", row.id, told.collect::<String>()));
}
