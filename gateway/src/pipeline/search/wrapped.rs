//! Takes the real call out of a call of `call_read_tool` or `call_write_tool`.

use config::Access;
use mcp::{Edits, Kind, Malformed, Message, Method, Node};

use crate::{
    admission::Request,
    answer::{Reason, Refusal, in_quotes},
    exit::call_tool,
    pipeline::results::as_tool_error,
};

const MEMBERS: &[&str; 2] = &["name", "arguments"];

/// A call of one of the call tools.
pub(in crate::pipeline) struct Wrapped {
    /// What that call tool may run.
    access: Access,
    /// The same request, with the real tool's name and arguments in place of the call tool's. All else keeps its bytes.
    pub inner: Result<Message, Refusal>,
}

impl Wrapped {
    /// `None` for any other message.
    pub fn read(outer: &Message) -> Option<Box<Self>> {
        let is_call = outer.kind() == Kind::Request && outer.method() == Some(Method::CallTool);
        let name = outer.subject().filter(|_| is_call)?;
        let called = name.as_str()?;
        let access = [Access::Read, Access::Write].into_iter().find(|access| call_tool(*access) == called)?;
        Some(Box::new(Self { access, inner: unwrap(outer, name, &called) }))
    }

    /// Notes in the request how it came, or refuses it if no call could be taken out.
    pub fn mark<'a>(&self, request: Request<'a>) -> Result<Request<'a>, Refusal> {
        match &self.inner {
            Ok(_) => Ok(Request { wrapper: Some(self.access), ..request }),
            Err(refusal) if refusal.reason == Reason::InvalidArguments => Err(as_tool_error(&request, refusal.clone())),
            Err(refusal) => Err(refusal.clone()),
        }
    }
}

fn unwrap(outer: &Message, outer_name: Node<'_>, called: &str) -> Result<Message, Refusal> {
    let invalid = |problem: &str| {
        let message = format!(
            r#"Invalid arguments for {called}: {problem}. No tool ran. Send {{"name": "<a name from search_tools>", "arguments": {{…}}}}."#
        );
        Refusal::new(Reason::InvalidArguments, "The arguments do not match the tool's input schema.").reworded(message)
    };
    let wrapper =
        outer.param("arguments").filter(|it| it.is_object()).ok_or_else(|| invalid("they must be an object"))?;
    if let Some(member) = wrapper.ambiguous_member(MEMBERS) {
        return Err(Malformed::Ambiguous(member.name().into()).into());
    }
    let name = wrapper.get("name").filter(|it| it.as_str().is_some_and(|name| !name.is_empty()));
    let name = name.ok_or_else(|| invalid("`name` must be the name of a tool"))?;
    // To drop it would run the tool with less than the model meant.
    if let Some(stray) = wrapper.children().find(|member| !MEMBERS.contains(&&*member.name())) {
        return Err(invalid(&format!("{} is unknown; the tool's own go inside `arguments`", in_quotes(&stray.name()))));
    }
    let arguments = match wrapper.get("arguments").filter(|it| !it.is_null()) {
        None => "{}",
        Some(arguments) if arguments.is_object() => arguments.raw(),
        Some(text) if text.is_string() => {
            return Err(invalid("`arguments` must be a JSON object, not a string that holds one"));
        }
        Some(_) => return Err(invalid("`arguments` must be an object")),
    };
    let mut edits = Edits::new();
    edits.replace(outer_name, name.raw());
    edits.replace(wrapper, arguments);
    Ok(Message::parse(outer.edited(edits))?)
}
