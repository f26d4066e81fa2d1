//! The gateway's own tools.

use config::Access;

pub(crate) const LIST_TOOLSETS: &str = "list_toolsets";
pub(crate) const SEARCH_TOOLS: &str = "search_tools";

pub(super) const LIST_TOOLSETS_DEFINITION: &str = concat!(
    r#"{"name":"list_toolsets","title":"List toolsets","description":"Names each server behind this gateway that you "#,
    r#"have access to, whether it is reachable, how many of its tools you can use and how many are withheld from you. "#,
    r#"Call it when a tool that you expect is missing or failing.","inputSchema":{"type":"object","properties":{}},"#,
    r#""annotations":{"readOnlyHint":true,"openWorldHint":false}}"#,
);

const SEARCH_TOOLS_DEFINITION: &str = concat!(
    r#"{"name":"search_tools","title":"Search tools","description":"Finds the tools that you can use, on all the "#,
    r#"servers behind this gateway. Search before you conclude that something cannot be done. Gives each tool's "#,
    r#"definition, best first, and in `call_with` the tool that runs it. Search for one action at a time, and try "#,
    r#"other words if nothing fits.","inputSchema":{"type":"object","properties":{"#,
    r#""query":{"type":"string","maxLength":1000,"description":"A few keywords for the action and its object, such "#,
    r#"as \"create issue\", or a tool's exact name. Empty to browse."},"#,
    r#""limit":{"type":"integer","minimum":1,"maximum":50,"default":5},"#,
    r#""upstream":{"type":"string","description":"Search only this server, as list_toolsets names it."}},"#,
    r#""required":["query"]},"outputSchema":{"type":"object","properties":{"tools":{"type":"array","items":"#,
    r#"{"type":"object"}},"note":{"type":"string"}},"required":["tools"]},"#,
    r#""annotations":{"readOnlyHint":true,"openWorldHint":false}}"#,
);

const CALL_SCHEMA: &str = concat!(
    r#""inputSchema":{"type":"object","properties":{"#,
    r#""name":{"type":"string","description":"The tool's name, exactly as search_tools gave it."},"#,
    r#""arguments":{"type":"object","additionalProperties":true,"description":"The arguments, as that tool's "#,
    r#"inputSchema describes them. An object, not a string."}},"required":["name"]}"#,
);

/// The tool on `/mcp/_search` through which tools of this class are called. There are two, so that a client can be set
/// to ask its user only about writes.
pub(crate) const fn call_tool(access: Access) -> &'static str {
    match access {
        Access::Read => "call_read_tool",
        Access::Write => "call_write_tool",
    }
}

/// All that `/mcp/_search` lists, as an array. It is the same for every caller.
pub(super) fn search_list() -> String {
    let (read, write) = (call_tool(Access::Read), call_tool(Access::Write));
    let read = format!(
        r#"{{"name":"{read}","title":"Call a read tool","description":"Runs a tool that only reads: one whose `call_with` in search_tools is {read}.",{CALL_SCHEMA},"annotations":{{"readOnlyHint":true}}}}"#
    );
    let write = format!(
        r#"{{"name":"{write}","title":"Call a write tool","description":"Runs a tool that may create, change or delete something: one whose `call_with` in search_tools is {write}.",{CALL_SCHEMA},"annotations":{{"readOnlyHint":false,"destructiveHint":true}}}}"#
    );
    format!("[{SEARCH_TOOLS_DEFINITION},{read},{write},{LIST_TOOLSETS_DEFINITION}]")
}
