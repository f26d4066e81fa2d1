//! The description in force: read off the threads that serve calls, and read again when it changes.

use std::{
    hash::BuildHasher,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use arc_swap::ArcSwapOption;
use config::{OpenApi, Transport};
use foldhash::quality::RandomState;
use openapi::{Api, Candidate, LeftOut, Unreadable};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    RestApi,
    source::{self, Access, Fetched, Version, unreadable},
};
use crate::common::Failure;

const FILE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a failure answers for everyone who asks.
const FAILURE_LASTS: Duration = Duration::from_millis(900);
/// A description that has to be fetched whole is fetched once in a `health_interval` for each this many bytes.
const BYTES_PER_INTERVAL: usize = 1 << 20;
const MAX_REPORTED: usize = 1000;
const MAX_LOGGED: usize = 20;

#[derive(Default)]
pub(super) struct Described {
    pub api: ArcSwapOption<Api>,
    /// Held while the description is fetched and read.
    seen: tokio::sync::Mutex<Seen>,
    /// Why the description as it stands is not the one in force, and since when that is known.
    failure: Mutex<Option<(Failure, Instant)>>,
}

/// The bytes that were fetched last.
#[derive(Default)]
struct Seen {
    version: Option<Version>,
    hasher: RandomState,
    hash: Option<u64>,
    size: usize,
    /// Why they cannot be read.
    defect: Option<Failure>,
}

/// Reading takes up to seconds, and more stack than a runtime's threads have.
pub(super) async fn on_own_thread(
    read: impl FnOnce() -> Result<Api, Unreadable> + Send + 'static,
) -> Result<Api, Failure> {
    let (sender, outcome) = oneshot::channel();
    let reader = thread::Builder::new().name("openapi".into()).stack_size(openapi::STACK_BYTES);
    reader.spawn(move || sender.send(read()).is_ok()).map_err(|error| unreadable(error.to_string()))?;
    let api = outcome.await.map_err(|_| unreadable("the reader of the description gave up"))?;
    api.map_err(|error| unreadable(format!("the description is unusable: {error}")))
}

impl RestApi {
    /// The description in force, which is read now if there is none yet.
    pub async fn api(&self) -> Result<Arc<Api>, Failure> {
        let Described { api, seen, failure } = &self.described;
        if let Some(api) = api.load_full() {
            return Ok(api);
        }
        let mut seen = seen.lock().await;
        let has_just_failed = failure.lock().as_ref().is_some_and(|(_, at)| at.elapsed() < FAILURE_LASTS);
        if api.load().is_none() && !has_just_failed {
            self.refresh(&mut seen).await;
        }
        api.load_full().ok_or_else(|| failure.lock().clone().map_or_else(Failure::stopped, |(failure, _)| failure))
    }

    pub fn is_described(&self) -> bool {
        self.described.api.load().is_some()
    }

    /// Follows changes for as long as it is polled.
    pub(super) async fn keep_current(&self) {
        let mut pause = FILE_INTERVAL;
        loop {
            sleep(pause).await;
            let mut seen = self.described.seen.lock().await;
            if let OpenApi::Url(_) = self.settings.openapi {
                let is_whole = matches!(&seen.version, Some(Version::Url(conditions)) if conditions.is_empty());
                let intervals = if is_whole { 1 + seen.size / BYTES_PER_INTERVAL } else { 1 };
                let due = self.config.health_interval.saturating_mul(intervals as u32);
                if std::mem::replace(&mut pause, due) != due {
                    continue;
                }
            }
            // Until there is one, the health check asks for it.
            if self.is_described() && self.refresh(&mut seen).await {
                tracing::info!(upstream = &*self.config.name, "its OpenAPI description has changed");
                self.announce();
            }
        }
    }

    /// Returns whether another description is now in force. One that cannot be read leaves the last in force.
    async fn refresh(&self, seen: &mut Seen) -> bool {
        let outcome = self.read_if_changed(seen).await;
        let failure = outcome.as_ref().err().or(seen.defect.as_ref()).cloned();
        let failure = failure.map(|it| Failure { cause: self.credentials.clean(it.cause.as_bytes()), ..it });
        let cause = failure.as_ref().map(|failure| failure.cause.clone());
        let before = std::mem::replace(&mut *self.described.failure.lock(), failure.map(|it| (it, Instant::now())));
        if let Some(cause) = cause.filter(|now| self.is_described() && before.is_none_or(|(it, _)| it.cause != *now)) {
            tracing::warn!(upstream = &*self.config.name, cause, "the last good OpenAPI description stays in force");
        }
        outcome.unwrap_or(false)
    }

    async fn read_if_changed(&self, seen: &mut Seen) -> Result<bool, Failure> {
        let ca = if let Transport::Http(http) = &self.config.transport { http.tls.ca.as_deref() } else { None };
        let access = Access { endpoints: &self.endpoints, credential: self.credentials.of(None).ok(), ca };
        let fetched = source::fetch(&self.settings.openapi, &access, seen.version.as_ref()).await?;
        let Some(Fetched { bytes, version }) = fetched else { return Ok(false) };
        let (hash, size) = (Some(seen.hasher.hash_one(&bytes)), bytes.len());
        let is_new = seen.hash != hash;
        if is_new {
            let (settings, reserved) = (self.settings.clone(), self.reserved.clone());
            let read = on_own_thread(move || {
                let chooses = |it: &Candidate<'_>| settings.chooses([it.name].into_iter().chain(it.id), it.tags);
                let [reserved_headers, reserved_query] = &*reserved;
                Api::read(&bytes, &openapi::Options { chooses: &chooses, reserved_headers, reserved_query })
            });
            seen.defect = read.await.map(|api| self.described.api.store(Some(Arc::new(api)))).err();
            if seen.defect.is_none() && !self.health.is_muted.load(Relaxed) {
                let upstream = &*self.config.name;
                self.left_out().iter().take(MAX_LOGGED).for_each(|why| tracing::warn!(upstream, "{why}"));
            }
        }
        (seen.version, seen.hash, seen.size) = (Some(version), hash, size);
        Ok(is_new && seen.defect.is_none())
    }

    /// Why the description in force is not the newest.
    pub fn obstacle(&self) -> Option<String> {
        let failure = self.described.failure.lock();
        let failure = failure.as_ref().filter(|_| self.is_described());
        failure.map(|(failure, _)| format!("{}; the last good one stays in force", failure.cause))
    }

    /// A note if requests go to the root although the description names a path, which is more often a slip than meant.
    pub fn unused_base(&self) -> Option<String> {
        let api = self.described.api.load_full()?;
        let endpoint = self.endpoints.iter().find(|endpoint| endpoint.base(&api).is_empty())?;
        let server = url::Url::parse(&endpoint.origin.label).ok()?.join(api.server.as_deref()?).ok()?;
        let path = Some(server.path().trim_end_matches('/')).filter(|path| !path.is_empty())?;
        let note = format!("the description's base path {path}: requests go to `/` unless you add it to `url`");
        Some(self.credentials.clean(note.as_bytes()))
    }

    /// The operations that are chosen and not served, each with its reason.
    pub fn left_out(&self) -> Vec<String> {
        let Some(api) = self.described.api.load_full() else { return Vec::new() };
        let line = |LeftOut { name, route, reason }: &LeftOut| {
            self.credentials.clean(format!("{name} ({route}) is not served: {reason}").as_bytes())
        };
        let mut lines: Vec<_> = api.left_out.iter().take(MAX_REPORTED).map(line).collect();
        let more = api.left_out.len() - lines.len();
        lines.extend((more > 0).then(|| format!("{more} more operations are not served")));
        if api.operations.is_empty() && lines.is_empty() {
            let has_none = self.settings.operations.is_none();
            lines.push(
                if has_none { "the description has no operation" } else { "`operations` matches nothing" }.into(),
            );
        }
        lines
    }
}
