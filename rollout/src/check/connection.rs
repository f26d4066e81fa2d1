//! One client of the endpoint under test, which records all that it sends and receives as evidence.

use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use config::{Secret, Transport};
use http::{HeaderMap, HeaderValue, Uri, header};
use mcp::{ListKind, Message, meta};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use upstream::{Client, ClientOptions, Failure, Handler, HttpQuirks};

use super::{
    evidence::{EvidenceLog, Stop, require},
    file::{Checklist, Profile},
    judge::{Answer, Reply},
    run::Run,
};

const MAX_PAGES: usize = 10_000;
/// In a URL or a header, anything this long may be a credential.
const MIN_SECRET_LEN: usize = 16;
/// Given to the client for its own timeouts, to take them out of the way: every step has a deadline of its own.
const NO_TIMEOUT: Duration = Duration::from_hours(24);

/// What is checked, and the gateway behind it.
pub struct Target {
    pub endpoint: Endpoint,
    pub ca: Option<PathBuf>,
    pub admin: Option<admin::Client>,
}

/// How the server under test is reached.
#[derive(Clone)]
pub enum Endpoint {
    Url(Uri),
    /// A stdio server.
    Command {
        words: Vec<String>,
        cwd: PathBuf,
    },
}

impl Endpoint {
    /// Parses an HTTP endpoint. The error does not repeat the text, which may hold a secret.
    pub fn url(text: &str) -> Result<Self, &'static str> {
        let url = config::clients::parse_endpoint(text).map(Self::Url);
        url.map_err(|_| "the URL must look like http://127.0.0.1:8800/mcp, with no password")
    }

    /// The parts of a URL that may be a credential.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let target = match self {
            Self::Url(url) => url.path_and_query().map_or("", |it| it.as_str()),
            Self::Command { .. } => "",
        };
        possible_secrets(target.split(['/', '?', '&', '=']))
    }
}

pub(super) fn possible_secrets<'a>(parts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    parts.filter(|part| part.len() >= MIN_SECRET_LEN)
}

/// A command is shown without its arguments, as any of them may be a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Command { words, .. } => write!(f, "{} (stdio)", words.first().map_or("", |program| program)),
        }
    }
}

/// The settings for a program that runs in `cwd`, in our environment less toolweir's own variables.
pub(super) fn stdio_upstream(words: &[String], cwd: &Path) -> config::Upstream {
    let (program, args) = words.split_first().map_or(("", &[][..]), |(program, args)| (program, args));
    let mut server = Client::command(program, args.to_vec());
    if let Transport::Stdio(stdio) = &mut server.transport {
        stdio.cwd = cwd.into();
    }
    server
}

pub(super) struct Connection {
    pub client: Client,
}

/// The pages of a list, joined.
#[derive(Default)]
pub(super) struct Listing {
    pub items: Vec<Value>,
    pub pages: usize,
}

impl Listing {
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.items.iter().map(name_of)
    }
}

pub(super) fn name_of(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

pub(super) fn has_read_only_hint(tool: &Value) -> bool {
    tool["annotations"]["readOnlyHint"] == true
}

pub(super) fn call_params(tool: &str, args: &Map<String, Value>) -> Value {
    json!({"name": tool, "arguments": args})
}

impl Connection {
    /// Prepares a client with the checklist's `key` and `client` profile, and sends nothing yet. `options` holds the
    /// settings that do not follow from the profile.
    pub fn new(run: &Run<'_>, key: &str, client: &str, options: ClientOptions) -> Result<Self, Stop> {
        let profile = run.list.profile(client);
        let mut server = match &run.target.endpoint {
            Endpoint::Url(url) => Client::url(url.clone(), headers(run.list, &profile, run.list.secret(key))?),
            Endpoint::Command { words, cwd } => stdio_upstream(words, cwd),
        };
        match &mut server.transport {
            Transport::Http(http) => http.tls.ca.clone_from(&run.target.ca),
            Transport::Stdio(stdio) => {
                stdio.env.extend(run.list.env.iter().map(|(name, value)| (name.value.clone(), Secret::new(value))));
            }
        }
        server.timeout = NO_TIMEOUT;
        server.deadline = NO_TIMEOUT;
        server.start_timeout = NO_TIMEOUT;
        server.protocol = profile.protocol.map(|it| it.0);
        let options = ClientOptions {
            info: Some(json!({"name": "toolweir-check", "version": env!("CARGO_PKG_VERSION")}).to_string()),
            quirks: HttpQuirks {
                accept: profile.accept.map(|it| it.0),
                omits_version: profile.version_header == Some(false),
            },
            inspects: true,
            ..options
        };
        Ok(Self { client: Client::new(server, options).map_err(|error| Stop::NotRun(error.to_string()))? })
    }

    /// Opens the connection. The reply is the server's answer to `initialize` or `server/discover`, or its refusal.
    pub async fn handshake(&self, run: &Run<'_>, log: &EvidenceLog<'_>) -> Result<Reply, Stop> {
        let handshake_reply = async {
            let description = Box::pin(self.client.describe()).await?;
            Ok(description.verbatim.clone().unwrap_or_else(|| "null".into()))
        };
        log.note("sent", "the opening request");
        run.bounded(run.list.start_timeout(), record_reply(log, handshake_reply)).await?
    }

    pub fn is_modern(&self) -> bool {
        self.client.revision().is_some_and(mcp::Revision::is_modern)
    }

    pub async fn call(
        &self,
        run: &Run<'_>,
        log: &EvidenceLog<'_>,
        tool: &str,
        args: &Map<String, Value>,
    ) -> Result<Reply, Stop> {
        self.request(run, log, "tools/call", call_params(tool, args)).await
    }

    /// Sends a request, and fails the check if no reply comes within the checklist's timeout.
    pub async fn request(
        &self,
        run: &Run<'_>,
        log: &EvidenceLog<'_>,
        method: &str,
        params: Value,
    ) -> Result<Reply, Stop> {
        run.bounded(run.timeout(), self.exchange(log, method, params, &mut ())).await?
    }

    /// Sends a request with no deadline, and gives `handler` what the server sends meanwhile. Dropping the future
    /// cancels the request.
    pub async fn exchange(
        &self,
        log: &EvidenceLog<'_>,
        method: &str,
        mut params: Value,
        handler: &mut impl Handler,
    ) -> Result<Reply, Stop> {
        log.note("sent", format_args!("{method} {params}"));
        require!(params["_meta"].is_null() || params["_meta"].is_object(), "`_meta` must be an object");
        // A fresh trace id lets us find the request's audit row later.
        let trace = format!("{:032x}", fastrand::u128(1..));
        params["_meta"][meta::TRACEPARENT] = format!("00-{trace}-{:016x}-00", fastrand::u64(1..)).into();
        if method == "tools/call" {
            params["_meta"][meta::PROGRESS_TOKEN] = 1.into();
        }
        // The handshake is done first, so that it does not count toward the request's time.
        if let Err(failure) = Box::pin(self.client.describe()).await {
            return record_reply(log, async { Err(failure) }).await;
        }
        let mut recorder = RecordingHandler { log, handler, progress: Vec::new() };
        let params = params.to_string();
        // The client's futures are large, and every check that awaits this one would hold copies of them on the stack.
        let reply = record_reply(log, Box::pin(self.client.request_with(method, &params, &mut recorder))).await?;
        Ok(Reply { trace, progress: recorder.progress, ..reply })
    }

    /// Follows a list's cursors to its end, with no deadline. A repeated cursor fails the check.
    pub async fn pages(&self, log: &EvidenceLog<'_>, kind: ListKind) -> Result<Listing, Stop> {
        self.pages_or_error(log, kind).await?.map_err(|reply| Stop::Failed(format!("got {reply}")))
    }

    /// As [`Connection::pages`], but a page that is answered with an error gives that reply.
    pub async fn pages_or_error(&self, log: &EvidenceLog<'_>, kind: ListKind) -> Result<Result<Listing, Reply>, Stop> {
        let mut listed = Listing::default();
        let mut params = json!({});
        let mut cursors = HashSet::new();
        while listed.pages < MAX_PAGES {
            let mut reply = self.exchange(log, kind.method().as_str(), params, &mut ()).await?;
            let Answer::Result(page) = &reply.answer else { return Ok(Err(reply)) };
            let items = page.get(kind.member()).filter(|items| items.is_array() || items.is_null());
            require!(items.is_some(), "the result has no list `{}`", kind.member());
            if let Answer::Result(page) = &mut reply.answer
                && let Value::Array(items) = &mut page[kind.member()]
            {
                listed.items.append(items);
            }
            listed.pages += 1;
            let Some(cursor) = reply.root()["nextCursor"].as_str() else { return Ok(Ok(listed)) };
            require!(cursors.insert(cursor.to_owned()), "page {} repeats the cursor {cursor:?}", listed.pages);
            params = json!({"cursor": cursor});
        }
        Err(Stop::Failed(format!("the list has over {MAX_PAGES} pages")))
    }

    /// Like [`Connection::pages`], within the checklist's timeout.
    pub async fn list(&self, run: &Run<'_>, log: &EvidenceLog<'_>, kind: ListKind) -> Result<Listing, Stop> {
        run.bounded(run.timeout(), self.pages(log, kind)).await?
    }

    /// Ends the session or the child, by force if the server does not go along.
    pub async fn close(&self) {
        const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
        if tokio::time::timeout(CLOSE_TIMEOUT, self.client.close()).await.is_err() {
            self.client.abort();
            _ = tokio::time::timeout(CLOSE_TIMEOUT, self.client.close()).await;
        }
    }
}

fn headers(list: &Checklist, profile: &Profile, key: Option<&Secret>) -> Result<HeaderMap, Stop> {
    let own = profile.headers.iter().filter_map(|(name, value)| Some((name.value.parse().ok()?, value.0.clone())));
    let shared = list.headers.iter().filter_map(|(name, value)| Some((name.value.parse().ok()?, value.parse().ok()?)));
    let mut headers: HeaderMap = shared.collect::<Vec<(http::HeaderName, _)>>().into_iter().collect();
    headers.extend(own.collect::<Vec<(http::HeaderName, _)>>().into_iter().collect::<HeaderMap>());
    // Nobody approves a checklist's calls, so the gateway is asked not to hold them.
    headers.entry("prefer").or_insert(HeaderValue::from_static("wait=0"));
    if let Some(key) = key {
        let (name, prefix) = profile.key_header.clone().map_or((header::AUTHORIZATION, "Bearer "), |it| (it.0, ""));
        let value = HeaderValue::try_from([prefix, key.expose()].concat());
        headers.insert(name, value.map_err(|_| Stop::NotRun("the key must be one line of text".into()))?);
    }
    Ok(headers)
}

/// Awaits `request` and records its outcome. A result or an error from the server is a reply, to be judged. A transport
/// failure fails the check, whatever it expected.
pub(super) async fn record_reply(
    log: &EvidenceLog<'_>,
    request: impl Future<Output = Result<String, Failure>>,
) -> Result<Reply, Stop> {
    let started = Instant::now();
    let answer = match request.await {
        Ok(result) => {
            log.note("result", &result);
            let unreadable = |error| Stop::Failed(format!("the result cannot be read: {error}"));
            Answer::Result(serde_json::from_str(&result).map_err(unreadable)?)
        }
        Err(failure) => {
            let error_json = failure.reply.as_ref().and_then(|reply| reply.error()).map(|error| error.raw());
            let status = failure.status.filter(|status| *status >= 400);
            let http = status.map(|status| format!("HTTP {status} ")).unwrap_or_default();
            if error_json.is_none() && status.is_none() {
                log.note("failure", &failure);
                return Err(Stop::Failed(format!("no reply from the endpoint: {failure}")));
            }
            log.note("error", format_args!("{http}{}", error_json.unwrap_or_default()));
            Answer::Error { status, error: error_json.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default() }
        }
    };
    Ok(Reply { took: started.elapsed(), ..Reply::new(answer) })
}

/// Writes down what the server says during a request, and passes it on.
struct RecordingHandler<'a, H> {
    log: &'a EvidenceLog<'a>,
    handler: &'a mut H,
    progress: Vec<f64>,
}

impl<H: Handler> Handler for RecordingHandler<'_, H> {
    fn notification(&mut self, notification: &Message) {
        self.log.note("notified", notification.text());
        if notification.method() == Some(mcp::Method::Progress) {
            self.progress.push(notification.param("progress").and_then(|it| it.raw().parse().ok()).unwrap_or(f64::NAN));
        }
        self.handler.notification(notification);
    }

    fn question(&mut self, method: &str, params: &str) -> Option<String> {
        self.log.note("asked", format_args!("{method} {params}"));
        let answer = self.handler.question(method, params);
        self.log.note("answered", answer.as_deref().unwrap_or("nothing: the checklist has no answer for it"));
        answer
    }
}
