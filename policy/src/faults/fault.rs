//! A checked fault: whom it selects, how often, and what it does.

use std::{sync::Arc, time::Duration};

use config::Globs;

use super::{FaultKind, FaultSpec};

const DEFAULT_TTL: Duration = Duration::from_mins(10);
const MAX_DURATION: Duration = Duration::from_hours(24);
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FaultError {
    #[error("`{field}` {problem}")]
    Invalid { field: &'static str, problem: String },
    #[error("there are already {0} faults: remove some first")]
    TooMany(usize),
}

/// What the upstream seems to do to one request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Timeout,
    RateLimit {
        retry_after: Duration,
    },
    Drop,
    /// Jitter is included.
    Latency {
        delay: Duration,
    },
    Status {
        status: u16,
        retry_after: Option<Duration>,
    },
    Revoke,
    ToolError {
        message: Arc<str>,
    },
    LoseReply,
    /// `None` cuts after the reply's first notification.
    CutStream {
        after_bytes: Option<usize>,
    },
    /// Waits `delay` before every `bytes` of the reply.
    SlowStream {
        delay: Duration,
        bytes: usize,
    },
    Corrupt,
    ForgetSession,
    /// The called tool is one that [`super::Faults::hides`].
    HideTool,
}

/// A request on its way to an upstream.
#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    pub upstream: &'a str,
    pub method: &'a str,
    /// The upstream's own name for the tool, prompt or resource, if the request has one.
    pub tool: Option<&'a str>,
    pub key: Option<&'a str>,
}

#[derive(Debug, Clone)]
pub struct Fault {
    spec: FaultSpec,
    effect: Effect,
    upstream: Selector,
    tool: Selector,
    key: Selector,
    method: Selector,
}

impl Fault {
    /// The requests that wait for an upstream's answer.
    pub const METHODS: [&str; 9] = [
        "tools/call",
        "prompts/get",
        "resources/read",
        "resources/subscribe",
        "completion/complete",
        "tasks/get",
        "tasks/update",
        "tasks/cancel",
        "tasks/result",
    ];

    /// Checks `spec`. Without a seed it gets a random one, so that any run can be repeated.
    pub fn new(mut spec: FaultSpec) -> Result<Self, FaultError> {
        check_options(&spec)?;
        check_ranges(&spec)?;
        spec.ttl.get_or_insert(DEFAULT_TTL);
        if spec.probability.is_some() || spec.jitter.is_some() {
            spec.seed.get_or_insert_with(|| fastrand::u32(..).into());
        }
        let fault = Self {
            upstream: Selector::new("upstream", &spec.upstream)?,
            tool: Selector::new("tool", &spec.tool)?,
            key: Selector::new("key", &spec.key)?,
            method: Selector::new("method", &spec.method)?,
            effect: effect(&mut spec),
            spec,
        };
        fault.check_method()?;
        Ok(fault)
    }

    /// A fault that could never strike would pass for one that was survived.
    fn check_method(&self) -> Result<(), FaultError> {
        let possible = self.possible_methods();
        if possible.iter().any(|method| self.method.matches(Some(method))) {
            return Ok(());
        }
        let kind = self.spec.kind;
        let possible = possible.join(", ");
        let problem = format!(
            "matches no request that `{kind}` can strike: {possible}. The gateway answers lists and handshakes itself"
        );
        Err(invalid("method", problem))
    }

    fn possible_methods(&self) -> &'static [&'static str] {
        match self.spec.kind {
            FaultKind::ToolError | FaultKind::HideTool => &["tools/call"],
            _ => &Self::METHODS,
        }
    }

    /// With its defaults filled in.
    pub fn spec(&self) -> &FaultSpec {
        &self.spec
    }

    pub(super) fn ttl(&self) -> Duration {
        self.spec.ttl.unwrap_or(DEFAULT_TTL)
    }

    pub(super) fn selects(&self, request: Selection<'_>) -> bool {
        self.upstream.matches(Some(request.upstream))
            && self.key.matches(request.key)
            && self.tool.matches(request.tool)
            && self.method.matches(Some(request.method))
            && self.possible_methods().contains(&request.method)
    }

    /// Whether it drops every request to the upstreams that it selects, for as long as it lives.
    pub(super) fn is_outage(&self) -> bool {
        self.effect == Effect::Drop
            && self.spec.count.is_none()
            && self.spec.probability.is_none_or(|probability| probability >= 1.0)
            && [&self.tool, &self.key, &self.method].iter().all(|selector| selector.0.is_none())
    }

    /// What happens to the `turn`th request that it selects. It depends on the seed and `turn` alone.
    pub(super) fn roll(&self, turn: u64) -> Option<Effect> {
        let stream = fastrand::Rng::with_seed(self.spec.seed.unwrap_or_default()).u64(..);
        let mut dice = fastrand::Rng::with_seed(stream ^ fastrand::Rng::with_seed(turn).u64(..));
        if dice.f64() >= self.spec.probability.unwrap_or(1.0) {
            return None;
        }
        Some(match (&self.effect, self.spec.jitter) {
            (Effect::Latency { delay }, Some(jitter)) => Effect::Latency { delay: *delay + jitter.mul_f64(dice.f64()) },
            (effect, _) => effect.clone(),
        })
    }
}

/// `None` selects everything, even a request that lacks the field.
#[derive(Debug, Clone)]
struct Selector(Option<Globs>);

impl Selector {
    fn new(field: &'static str, pattern: &Option<String>) -> Result<Self, FaultError> {
        let Some(pattern) = pattern.as_deref().filter(|pattern| *pattern != "*") else { return Ok(Self(None)) };
        if pattern.is_empty() || pattern.len() > MAX_TEXT_BYTES {
            return Err(invalid(field, format!("must have 1 to {MAX_TEXT_BYTES} bytes; leave it out to select all")));
        }
        Globs::new([pattern])
            .map(|globs| Self(Some(globs)))
            .map_err(|error| invalid(field, format!("is wrong: {error}")))
    }

    fn matches(&self, value: Option<&str>) -> bool {
        self.0.as_ref().is_none_or(|globs| value.is_some_and(|value| globs.matches(value)))
    }
}

fn invalid(field: &'static str, problem: impl Into<String>) -> FaultError {
    FaultError::Invalid { field, problem: problem.into() }
}

/// An option that would do nothing is a mistake.
fn check_options(spec: &FaultSpec) -> Result<(), FaultError> {
    let FaultSpec { delay, jitter, status, retry_after, message, bytes, .. } = spec;
    let given = [
        delay.is_some(),
        jitter.is_some(),
        status.is_some(),
        retry_after.is_some(),
        message.is_some(),
        bytes.is_some(),
    ];
    let mut options = FaultKind::OPTIONS.into_iter().zip(given);
    if let Some(((field, kinds), _)) = options.find(|((_, kinds), given)| *given && !kinds.contains(&spec.kind)) {
        let kinds: Vec<_> = kinds.iter().map(|kind| format!("`{kind}`")).collect();
        return Err(invalid(field, format!("is an option of {}, not of `{}`", kinds.join(" and "), spec.kind)));
    }
    let per_request = [
        ("probability", spec.probability.is_some_and(|probability| probability != 1.0)),
        ("count", spec.count.is_some()),
        ("method", spec.method.is_some()),
    ];
    match per_request.iter().find(|(_, given)| *given && spec.kind == FaultKind::HideTool) {
        Some((field, _)) => Err(invalid(field, "does not apply to `hide_tool`, which hides for its whole `ttl`")),
        None => Ok(()),
    }
}

fn check_ranges(spec: &FaultSpec) -> Result<(), FaultError> {
    let too_long = |duration: Option<Duration>| duration > Some(MAX_DURATION);
    let checks = [
        ("probability", spec.probability.is_some_and(|it| !(0.0..=1.0).contains(&it)), "must be from 0 to 1"),
        ("count", spec.count == Some(0), "must be at least 1"),
        ("ttl", spec.ttl == Some(Duration::ZERO), "must be above zero"),
        ("ttl", too_long(spec.ttl), "can be at most 24h"),
        ("delay", too_long(spec.delay), "can be at most 24h"),
        ("jitter", too_long(spec.jitter), "can be at most 24h"),
        ("retry_after", too_long(spec.retry_after), "can be at most 24h"),
        ("status", spec.status.is_some_and(|it| !(400..600).contains(&it)), "must be an HTTP error, from 400 to 599"),
        ("message", spec.message.as_ref().is_some_and(|it| it.len() > MAX_TEXT_BYTES), "can be at most 4096 bytes"),
        ("bytes", spec.kind == FaultKind::SlowStream && spec.bytes == Some(0), "must be at least 1"),
    ];
    checks.into_iter().find(|(_, wrong, _)| *wrong).map_or(Ok(()), |(field, _, problem)| Err(invalid(field, problem)))
}

/// Also writes the kind's defaults into `spec`.
fn effect(spec: &mut FaultSpec) -> Effect {
    const SECOND: Duration = Duration::from_secs(1);
    match spec.kind {
        FaultKind::Timeout => Effect::Timeout,
        FaultKind::RateLimit => Effect::RateLimit { retry_after: *spec.retry_after.get_or_insert(SECOND) },
        FaultKind::Drop => Effect::Drop,
        FaultKind::Latency => Effect::Latency { delay: *spec.delay.get_or_insert(SECOND) },
        FaultKind::Status => Effect::Status { status: *spec.status.get_or_insert(500), retry_after: spec.retry_after },
        FaultKind::Revoke => Effect::Revoke,
        FaultKind::ToolError => {
            Effect::ToolError { message: spec.message.get_or_insert_with(|| "The tool failed.".into()).as_str().into() }
        }
        FaultKind::LoseReply => Effect::LoseReply,
        FaultKind::CutStream => Effect::CutStream { after_bytes: spec.bytes },
        FaultKind::SlowStream => {
            Effect::SlowStream { delay: *spec.delay.get_or_insert(SECOND / 10), bytes: *spec.bytes.get_or_insert(16) }
        }
        FaultKind::Corrupt => Effect::Corrupt,
        FaultKind::ForgetSession => Effect::ForgetSession,
        FaultKind::HideTool => Effect::HideTool,
    }
}
