//! Turns a path such as `content[0].text` into the JSON path that finds the same value in a step's reply.

use std::fmt::Write;

use serde_json::Value;

use super::{Mistake, form};
use crate::check::file::{Action, Step};

pub struct Path {
    pub json: String,
    /// It begins with `error`, and so says that the reply is one.
    pub is_of_error: bool,
    /// It is about the progress notifications, and not about the reply itself.
    pub is_of_progress: bool,
}

#[derive(PartialEq)]
enum Part<'a> {
    Member(&'a str),
    Index(&'a str),
}

pub fn translate(text: &str, step: &Step) -> Result<Path, Mistake> {
    let from_root = text.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    let unreadable = || Mistake::new("this path cannot be read", "write it as content[0].text, or _meta['a.b/c']");
    let mut parts = parts(from_root.unwrap_or(text)).ok_or_else(unreadable)?;
    let is_of_error = from_root.is_none() && parts.first() == Some(&Part::Member("error"));
    // A completed task has the tool's result under `result`.
    let is_of_task =
        step.task.is_some() && matches!(parts.get(1), Some(Part::Member("content" | "structuredContent" | "isError")));
    if is_of_error || (from_root.is_none() && !is_of_task && parts.first() == Some(&Part::Member("result"))) {
        parts.remove(0);
    }
    match (parts.first_mut(), step.action()) {
        (Some(first @ Part::Member("items")), Ok(Action::List(kind))) => *first = Part::Member(kind.member()),
        // MCP Rigor puts the result beside the progress, where we put the progress into the result.
        (Some(Part::Member("result")), _) if step.with_progress => drop(parts.remove(0)),
        _ => {}
    }
    let mut json = String::from("$");
    for part in &parts {
        _ = match part {
            Part::Index(index) => write!(json, "[{index}]"),
            Part::Member(name) if name.parse::<u32>().is_ok_and(|it| it.to_string() == *name) => {
                write!(json, "[{name},'{name}']")
            }
            Part::Member(name) if is_identifier(name) => write!(json, ".{name}"),
            Part::Member(name) => write!(json, "[{}]", Value::from(*name)),
        };
    }
    let is_of_progress = step.with_progress && parts.first() == Some(&Part::Member("progress"));
    Ok(Path { json, is_of_error, is_of_progress })
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

fn parts(mut rest: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    loop {
        rest = rest.strip_prefix('.').unwrap_or(rest);
        let (part, after) = match rest.strip_prefix('[') {
            None if rest.is_empty() => return Some(parts),
            None => {
                let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                // `*` and `..` would be taken for names, and `does not exist` would then always hold.
                if matches!(name, "" | "*") {
                    return None;
                }
                (Part::Member(name), after)
            }
            Some(inside) => match form::quoted(inside) {
                Some((name, after)) => (Part::Member(name), after.strip_prefix(']')?),
                None => {
                    let (index, after) = inside.split_once(']').filter(|(index, _)| index.parse::<u32>().is_ok())?;
                    (Part::Index(index), after)
                }
            },
        };
        parts.push(part);
        rest = after;
    }
}
