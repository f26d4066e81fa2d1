//! A REST API behind the seam. Its OpenAPI description gives the tools, and each call is one HTTP request.
//!
//! `endpoint` says where requests go, `source` fetches the description, `described` keeps it current, and `call` makes
//! one request. All that is about OpenAPI itself is in the `openapi` crate.

mod call;
mod described;
mod endpoint;
mod source;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method};
use mcp::{ListKind, Revision};
use openapi::Api;
use serde_json::{json, value::RawValue};
use tokio::time::sleep;

pub(crate) use self::call::RestCall;
use self::{described::Described, endpoint::Endpoint};
use crate::{
    common::{Failure, ReplyLimits, SetupError},
    credentials::Credentials,
    guards::HealthMonitor,
    model::{Description, Listing, Notice, NoticeSink},
    net::Origin,
};

/// However many calls fail, checks come no closer than this.
const CHECK_GAP: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct RestApi {
    pub origins: Vec<Arc<Origin>>,
    endpoints: Vec<Endpoint>,
    config: Arc<config::Upstream>,
    settings: config::Rest,
    /// The headers and the names in the query that the gateway sets.
    reserved: Arc<[Vec<String>; 2]>,
    described: Described,
    limits: ReplyLimits,
    credentials: Arc<Credentials>,
    health: Arc<HealthMonitor>,
    on_notice: NoticeSink,
}

impl RestApi {
    pub fn new(
        config: &Arc<config::Upstream>,
        (http, settings): (&config::Http, &config::Rest),
        limits: ReplyLimits,
        credentials: &Arc<Credentials>,
        health: &Arc<HealthMonitor>,
        on_notice: &NoticeSink,
    ) -> Result<Arc<Self>, SetupError> {
        let origins = Origin::all(http, config.connect_timeout)?;
        let endpoints: Vec<_> = origins.iter().map(|origin| Endpoint::new(origin, settings)).collect();
        let fixed = origins.iter().flat_map(|origin| origin.headers.keys());
        let headers = fixed.chain(http.caller_headers.iter().map(|it| &it.name)).map(ToString::to_string).collect();
        let query = endpoints.iter().flat_map(Endpoint::names_in_query).collect();
        Ok(Arc::new(Self {
            origins,
            endpoints,
            config: config.clone(),
            settings: settings.clone(),
            reserved: Arc::new([headers, query]),
            described: Described::default(),
            limits,
            credentials: credentials.clone(),
            health: health.clone(),
            on_notice: on_notice.clone(),
        }))
    }

    /// Results are written in the legacy form, to which translation adds what a modern client needs.
    pub async fn describe(&self) -> Result<Arc<Description>, Failure> {
        let api = self.api().await?;
        let name = api.title.as_deref().unwrap_or(&self.config.name);
        Ok(Arc::new(Description {
            revision: Revision::LEGACY,
            capabilities: r#"{"tools":{"listChanged":true}}"#.into(),
            server_info: Some(json!({"name": name, "version": api.version.as_deref().unwrap_or("0")}).to_string()),
            instructions: None,
            verbatim: None,
        }))
    }

    pub async fn list(&self, kind: ListKind) -> Result<Listing, Failure> {
        if kind != ListKind::Tools {
            return Ok(Listing::default());
        }
        let api = self.api().await?;
        let items = api.operations.iter().filter_map(|it| RawValue::from_string(it.definition.to_string()).ok());
        Ok(Listing { items: items.collect(), ttl: None, is_advertised: true, is_announced: true })
    }

    /// Checks the API and follows its description, until it is dropped.
    pub async fn supervise(&self) {
        tokio::join!(self.keep_checking(), self.keep_current());
    }

    async fn keep_checking(&self) {
        let mut is_in_doubt = true;
        loop {
            // An answered call is as good as a check.
            if !self.health.take_answered() || is_in_doubt || !self.health.is_up() {
                self.health.set_outage(self.check().await.err().map(Failure::into_outage));
            }
            sleep(CHECK_GAP).await;
            let pause = if self.health.is_up() { self.config.health_interval } else { RETRY_AFTER };
            is_in_doubt = self.health.wait_for_check(pause).await;
        }
    }

    /// No operation is known to be harmless and free, so a check sends no request.
    async fn check(&self) -> Result<(), Failure> {
        self.api().await?;
        Origin::reach_any(&self.origins).await?;
        self.check_credential(None).await
    }

    /// Whether there is a credential to send for `caller`, or else for all callers.
    pub async fn check_credential(&self, caller: Option<&str>) -> Result<(), Failure> {
        if caller.is_some() || !self.config.is_personal() {
            self.credentials.of(caller)?.present(&Method::GET, &mut HeaderMap::new()).await?;
        }
        Ok(())
    }

    fn announce(&self) {
        (self.on_notice)(Notice::Announced { owner: None, kind: ListKind::Tools });
        (self.on_notice)(Notice::Stale { owner: None });
    }
}

/// What a description says of its API, before there is an upstream for it.
#[derive(Debug)]
pub struct Survey {
    pub title: Option<String>,
    /// Where it says that it is served. Only a person can say that a credential may go there.
    pub url: Option<String>,
    /// Whether `url` has the origin that the description was fetched from.
    pub is_at_source: bool,
}

/// Reads a description, without any credential.
pub async fn survey(openapi: &config::OpenApi) -> Result<Survey, Failure> {
    let fetched = source::fetch(openapi, &source::Access::default(), None).await?;
    let bytes = fetched.map(|fetched| fetched.bytes).unwrap_or_default();
    let read = move || Api::read(&bytes, &openapi::Options { chooses: &|_| false, ..Default::default() });
    let api = described::on_own_thread(read).await?;
    let from = openapi.url().and_then(|url| url::Url::parse(&url.to_string()).ok());
    let url = url::Url::options().base_url(from.as_ref()).parse(api.server.as_deref().unwrap_or("/")).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(Survey {
        title: api.title,
        is_at_source: url.as_ref().zip(from).is_some_and(|(url, from)| url.origin() == from.origin()),
        url: url.map(|url| url[..url::Position::AfterPath].to_owned()),
    })
}
