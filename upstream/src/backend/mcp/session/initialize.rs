//! The first request in either era, and what its answer says of the server.

use std::{pin::pin, sync::Arc, time::Duration};

use mcp::{Document, Message, Method, Node, Revision, meta, rpc};

use super::{Session, context::ClientIdentity, internal::InternalRequest};
use crate::{
    common::{Failure, FailureKind},
    model::Description,
};

/// How long a child may be silent about `server/discover` before it is also sent `initialize`.
const DISCOVER_WAIT: Duration = Duration::from_secs(2);

impl Description {
    fn read(revision: Revision, result: Node<'_>, inspects: bool) -> Self {
        let object = |node: Option<Node<'_>>| node.filter(|node| node.is_object()).map(|node| node.raw().to_owned());
        Self {
            revision,
            capabilities: object(result.get("capabilities")).unwrap_or_else(|| "{}".into()),
            server_info: object(result.at(&["_meta", meta::SERVER_INFO]).or_else(|| result.get("serverInfo"))),
            instructions: result.text_of("instructions").map(Into::into),
            verbatim: inspects.then(|| result.raw().into()),
        }
    }

    /// For a modern server without `server/discover`. The lists that it lacks come back empty.
    pub(crate) fn assumed() -> Self {
        let capabilities = r#"{"tools":{},"prompts":{},"resources":{}}"#.into();
        Self { revision: Revision::MODERN, capabilities, server_info: None, instructions: None, verbatim: None }
    }
}

/// The revision that a server means by `name`. 2024-10-07 is what the first SDKs called 2024-11-05.
fn revision_named(name: &str) -> Option<Revision> {
    if name == "2024-10-07" { Some(Revision::V2024_11_05) } else { name.parse().ok() }
}

/// The revision to offer next to a server that has refused `initialize` for `offered`. `None` if there is none left, or
/// if the refusal seems to be about something else.
pub(crate) fn step_down(offered: Revision, refusal: &Failure) -> Option<Revision> {
    let mut older = Revision::ALL.into_iter().filter(|revision| *revision < offered);
    let error = refusal.reply.as_deref().and_then(Message::error);
    let listed = |name| error?.at(&["data", name]).filter(|supported| supported.is_array());
    if let Some(supported) = listed("supported").or_else(|| listed("supportedVersions")) {
        return older.rfind(|revision| supported.raw().contains(revision.as_str()));
    }
    let message = error.and_then(|error| error.text_of("message")).unwrap_or_default().to_ascii_lowercase();
    let may_be_about_revision = refusal.status == Some(400)
        || matches!(refusal.code(), Some(rpc::INVALID_PARAMS | rpc::UNSUPPORTED_VERSION))
        || message.contains("version");
    older.next_back().filter(|_| may_be_about_revision)
}

impl Session {
    /// Asks a child in both eras. `None` if it accepted both, which leaves it in neither for sure.
    pub(crate) async fn detect(self: &Arc<Self>) -> Result<Option<Description>, Failure> {
        let mut discover = pin!(self.discover());
        match tokio::time::timeout(DISCOVER_WAIT, &mut discover).await {
            Ok(Ok(description)) => return Ok(Some(description)),
            Ok(Err(_)) => return self.initialize(Revision::LEGACY).await.map(Some),
            Err(_) => {}
        }
        // It is either slow to start, and will answer both in order, or ignores what it does not know.
        let mut initialize = pin!(self.initialize(Revision::LEGACY));
        tokio::select! {
            biased;
            discovered = &mut discover => match (discovered, initialize.await) {
                (Ok(modern), Err(failure)) if failure.is_refusal() => Ok(Some(modern)),
                (Ok(_), _) => Ok(None),
                (Err(_), legacy) => legacy.map(Some),
            },
            initialized = &mut initialize => match initialized {
                Ok(legacy) => Ok(Some(legacy)),
                Err(failure) => match tokio::time::timeout(DISCOVER_WAIT, discover).await {
                    Ok(Ok(modern)) => Ok(Some(modern)),
                    _ => Err(failure),
                },
            },
        }
    }

    pub(crate) async fn discover(self: &Arc<Self>) -> Result<Description, Failure> {
        let internal =
            InternalRequest { revision: Some(Revision::MODERN), ..self.internal_request(Method::Discover, "{}") };
        let offers_ours = |versions: Option<Node<'_>>| {
            let versions = versions.and_then(|versions| Document::shallow(versions.raw()).ok());
            let ours = |version: Node<'_>| version.as_str().is_some_and(|it| it == Revision::MODERN.as_str());
            versions.is_some_and(|versions| versions.root().children().any(ours))
        };
        let supported = |reply: &Message| offers_ours(reply.root().at(&["error", "data", "supported"]));
        let response = match self.run(internal).await {
            // As from one server of a fleet that is being upgraded.
            Err(failure) if failure.reply.as_deref().is_some_and(supported) => self.run(internal).await?,
            outcome => outcome?,
        };
        let inspects = self.context.inspects();
        let is_garbled = |versions: Option<Node<'_>>| {
            versions.is_some_and(|versions| !Revision::ALL.iter().any(|known| versions.raw().contains(known.as_str())))
        };
        let usable = |versions| offers_ours(versions) || (inspects && is_garbled(versions));
        let result = response.result().filter(|result| usable(result.get("supportedVersions")));
        let unsupported = || Failure::new(FailureKind::Error, format!("it does not speak {}", Revision::MODERN), "");
        Ok(Description::read(Revision::MODERN, result.ok_or_else(unsupported)?, inspects))
    }

    pub(crate) async fn initialize(self: &Arc<Self>, wanted: Revision) -> Result<Description, Failure> {
        let ClientIdentity { capabilities, info } = &self.identity;
        let params = format!(r#"{{"protocolVersion":"{wanted}","capabilities":{capabilities},"clientInfo":{info}}}"#);
        let response = self.run(self.internal_request(Method::Initialize, &params)).await?;
        let result = response.result().ok_or_else(Failure::stopped)?;
        let offered = result.text_of("protocolVersion").unwrap_or_default();
        let inspects = self.context.inspects();
        let revision = revision_named(&offered).or(inspects.then_some(wanted)).ok_or_else(|| {
            Failure::invalid(format!(
                "it offers the unknown revision {:?}",
                self.context.credentials.clean(offered.as_bytes())
            ))
        })?;
        Ok(Description::read(revision.min(Revision::LEGACY), result, inspects))
    }

    pub(crate) fn agree(&self, description: Description) {
        _ = self.description.set(Arc::new(description));
    }

    pub(crate) async fn confirm(&self, description: Description) -> Result<(), Failure> {
        self.agree(description);
        if self.is_modern() {
            return Ok(());
        }
        match self.post(rpc::notification(Method::Initialized, "{}")).await {
            // Many servers have no use for it. One that has will say so at the next request.
            Err(failure) if failure.kind == FailureKind::Error => Ok(()),
            outcome => outcome,
        }
    }
}
