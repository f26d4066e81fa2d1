//! What is asked, apart from the message that carries it.
//!
//! A call that comes wrapped in another is unwrapped into a [`Request`] with the inner message and the outer row.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use config::Access;
use mcp::{ListKind, Message, Method, Node};

use super::hold::Approval;
use crate::{
    answer::{Reason, Refusal},
    catalog::{List, uri},
    client::{Client, Session, SessionId, Task, Tasks},
    record::Draft,
    snapshot::Snapshot,
    web::UNCOUNTED,
};

/// One message from a known caller, in a known revision.
pub(crate) struct Request<'a> {
    pub snapshot: &'a Snapshot,
    pub client: &'a Client<'a>,
    pub session: Option<&'a Session>,
    pub message: &'a Message,
    /// Set if the message came inside a call of a call tool: what that one may run.
    pub wrapper: Option<Access>,
    pub row: &'a Draft<'a>,
}

impl<'a> Request<'a> {
    /// The request's raw id.
    pub fn id(&self) -> &'a str {
        self.message.id().map_or("null", Node::raw)
    }

    pub fn param(&self, name: &str) -> Result<Node<'a>, Refusal> {
        self.message.param(name).ok_or_else(|| Refusal::invalid_param(name, "given"))
    }

    pub fn required_session(&self) -> Result<SessionId, Refusal> {
        let missing = || Refusal::new(Reason::InvalidRequest, "This needs the Mcp-Session-Id that `initialize` gave.");
        self.session.map(|session| session.id).ok_or_else(missing)
    }
}

/// One use of a tool, prompt, resource or task.
pub(crate) struct Ask<'a> {
    pub method: Method,
    /// The name, URI or task id, as the caller wrote it.
    pub name: Cow<'a, str>,
    pub object: Object,
    pub arguments: Option<Node<'a>>,
    /// The `requestState` of a call that goes on from an earlier round.
    pub state: Option<Node<'a>>,
    /// Set for a call in flight, which a subscription is not: the bytes that it holds beyond those of its body.
    pub memory: Option<usize>,
    /// As in the [`Request`].
    pub wrapper: Option<Access>,
    /// Set once a person's approval has been used for it.
    pub approval: OnceLock<Box<Approval>>,
    /// Keeps the caller's own list alive, if routing finds the name in one. Before it stands the upstream's count of
    /// changes to such lists at that time.
    pub(super) own_list: OnceLock<(u64, Option<Arc<List>>)>,
}

pub(crate) enum Object {
    /// A tool or a prompt.
    Listed(ListKind),
    /// The upstream's name and its own URI. `None` if the URI names no upstream.
    Resource(Option<Box<(String, String)>>),
    Task(Box<Task>),
}

impl<'a> Ask<'a> {
    /// What a request that is forwarded as it stands asks for.
    pub fn of(request: &Request<'a>, method: Method, tasks: &Tasks) -> Result<Self, Refusal> {
        let Request { message, client, .. } = *request;
        let ask = match method {
            Method::CallTool => Self::named(method, ListKind::Tools, request.param("name")?)?,
            Method::GetPrompt => Self::named(method, ListKind::Prompts, request.param("name")?)?,
            Method::ReadResource => Self::resource(method, request.param("uri")?, client)?,
            Method::Complete => {
                let to = request.param("ref")?;
                match (to.text_of("type").as_deref(), to.get("name"), to.get("uri")) {
                    (Some("ref/prompt"), Some(name), None) => Self::named(method, ListKind::Prompts, name)?,
                    (Some("ref/resource"), None, Some(uri)) => Self::resource(method, uri, client)?,
                    _ => {
                        return Err(Refusal::invalid_param(
                            "ref",
                            "a ref/prompt with a name, or a ref/resource with a uri",
                        ));
                    }
                }
            }
            _ => Self::task(method, text(request.param("taskId")?)?, client, tasks)?,
        };
        // A body of tiny values has an outline of twelve times its size.
        let outline = message.outline_bytes();
        let outline = if outline > message.text().len().max(UNCOUNTED) { outline } else { 0 };
        let copy = request.wrapper.map(|_| message.text().len()).filter(|copy| *copy > UNCOUNTED);
        Ok(Self {
            wrapper: request.wrapper,
            arguments: message.param("arguments"),
            state: message.param("requestState").filter(|state| !state.is_null()),
            memory: Some(outline + copy.unwrap_or(0)),
            ..ask
        })
    }

    fn named(method: Method, list: ListKind, name: Node<'a>) -> Result<Self, Refusal> {
        Ok(Self::new(method, text(name)?, Object::Listed(list)))
    }

    pub fn resource(method: Method, uri: Node<'a>, client: &Client<'_>) -> Result<Self, Refusal> {
        let uri = text(uri)?;
        let own = client.endpoint.map(|upstream| (upstream, Cow::Borrowed(&*uri))).or_else(|| uri::resolve(&uri));
        let own = own.map(|(upstream, uri)| Box::new((upstream.to_owned(), uri.into_owned())));
        Ok(Self::new(method, uri, Object::Resource(own)))
    }

    pub fn task(method: Method, token: Cow<'a, str>, client: &Client<'_>, tasks: &Tasks) -> Result<Self, Refusal> {
        let task = tasks.open(&client.caller.id, &token)?;
        Ok(Self::new(method, token, Object::Task(Box::new(task))))
    }

    pub fn as_task(&self) -> Option<&Task> {
        if let Object::Task(task) = &self.object { Some(task) } else { None }
    }

    fn new(method: Method, name: Cow<'a, str>, object: Object) -> Self {
        Self {
            method,
            name,
            object,
            arguments: None,
            state: None,
            memory: None,
            wrapper: None,
            approval: OnceLock::new(),
            own_list: OnceLock::new(),
        }
    }
}

fn text(node: Node<'_>) -> Result<Cow<'_, str>, Refusal> {
    node.as_str().ok_or_else(|| Refusal::invalid_param(&node.name(), "a string"))
}
