//! A tool's arguments on the command line.

use serde_json::value::RawValue;

/// Reads a JSON object, `@FILE` that holds one, or `-` for standard input. The JSON keeps its bytes.
pub fn parse(given: &str) -> Result<Box<RawValue>, String> {
    let text = match (given, given.strip_prefix('@')) {
        ("-" | "@-", _) => std::io::read_to_string(std::io::stdin()),
        (_, Some(path)) => std::fs::read_to_string(path),
        (_, None) => Ok(given.into()),
    };
    let text = text.map_err(|error| format!("cannot read it: {error}"))?;
    let expected = r#"expected a JSON object, such as '{"name": "Ada"}'"#;
    let json: Box<RawValue> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| format!("{expected}: {error}"))?;
    if json.get().starts_with('{') { Ok(json) } else { Err(expected.into()) }
}
