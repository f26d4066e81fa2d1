//! JSON-RPC's error codes, and the text of messages that we write ourselves. Ids, params, results and data are raw JSON.

use std::borrow::Cow;

use crate::{Method, Node, json};

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
/// Only legacy revisions have this code; modern ones use [`INVALID_PARAMS`].
pub const RESOURCE_NOT_FOUND: i64 = -32002;
/// Only revision 2025-11-25 has this code.
pub const URL_ELICITATION_REQUIRED: i64 = -32042;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// Whether a value can be a request id or a progress token.
pub fn is_id(value: Node<'_>) -> bool {
    let raw = value.raw();
    value.is_string() || raw.strip_prefix('-').unwrap_or(raw).bytes().all(|byte| byte.is_ascii_digit())
}

/// One spelling for an id, whatever escapes it was written with. `1` and `"1"` stay apart.
pub fn canonical_id(id: Node<'_>) -> Cow<'_, str> {
    match id.as_str() {
        Some(Cow::Owned(unescaped)) => Cow::Owned(json::quote(&unescaped)),
        _ => Cow::Borrowed(id.raw()),
    }
}

pub fn request(id: &str, method: Method, params: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","method":""#, method.as_str(), r#"","params":"#, params, "}"].concat()
}

pub fn notification(method: Method, params: &str) -> String {
    [r#"{"jsonrpc":"2.0","method":""#, method.as_str(), r#"","params":"#, params, "}"].concat()
}

pub fn result(id: &str, result: &str) -> String {
    [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#, result, "}"].concat()
}

/// An error response around an [`error_object`]. It has no `id` when the request's was unreadable.
pub fn error(id: Option<&str>, error: &str) -> String {
    match id {
        Some(id) => [r#"{"jsonrpc":"2.0","id":"#, id, r#","error":"#, error, "}"].concat(),
        None => [r#"{"jsonrpc":"2.0","error":"#, error, "}"].concat(),
    }
}

/// The `error` member of a response. `message` is plain text, and is quoted here.
pub fn error_object(code: i64, message: &str, data: Option<&str>) -> String {
    let message = json::quote(message);
    match data {
        Some(data) => format!(r#"{{"code":{code},"message":{message},"data":{data}}}"#),
        None => format!(r#"{{"code":{code},"message":{message}}}"#),
    }
}
