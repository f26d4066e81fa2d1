//! One operation as a tool: its plan and its definition.

use http::{HeaderValue, Method};
use mcp::{Node, json::quote};

use super::{
    Listed,
    body::BodyReader,
    input::{Input, Shape},
    names::{self, Taken},
    parameters::{self, Reserved},
    prose,
    schema::{Definitions, Detail, Object},
    source::{Reason, Source, is_set},
    template,
};
use crate::plan::{Argument, Format, Operation, Place, Plan};

const MAX_TITLE: usize = 120;
const MAX_DESCRIPTION: usize = 1000;
const MAX_ARGUMENTS: usize = 2000;
/// A larger schema is written again, without the descriptions inside its arguments.
const DESCRIBED_SCHEMA: usize = 32 << 10;
const MAX_SCHEMA: usize = 512 << 10;

pub(super) struct ToolReader<'s, 'a> {
    pub source: &'s Source<'a>,
    pub definitions: Definitions<'s, 'a>,
    pub reserved: &'s Reserved,
    pub base_path: &'s str,
}

impl<'a> ToolReader<'_, 'a> {
    pub fn read(&mut self, listed: &Listed<'a>) -> Result<Operation, Reason> {
        let source = self.source;
        let Listed { name, method, path, item, operation, .. } = listed;
        if method == Method::TRACE {
            return Err("TRACE would answer with the credential".into());
        }
        let parameters = parameters::declared(source, [*item, *operation])?;
        let declared = parameters.iter().filter_map(|parameter| parameter.input(source, self.reserved).transpose());
        let declared = declared.collect::<Result<Vec<_>, _>>()?;
        let mut body = BodyReader { source, operation: *operation, method }.read(&parameters)?;
        let mut members = body.as_mut().map(|body| std::mem::take(&mut body.inputs)).unwrap_or_default();
        if declared.len() + members.len() > MAX_ARGUMENTS {
            return Err(format!("it has over {MAX_ARGUMENTS} arguments"));
        }
        // Many servers read a form's fields and the query as one.
        let is_form = body.as_ref().is_some_and(|it| matches!(it.body.format, Format::Form | Format::Multipart));
        members.retain(|it| !(is_form && it.place == Place::Member && self.reserved.has_query(&it.wire_name)));
        let (in_path, others) = declared.into_iter().partition(|input| matches!(input.place, Place::Path { .. }));
        let ([path_pieces, query], mut inputs) = template::read(path, in_path)?;
        inputs.extend(others);
        let is_optional = body.as_ref().is_some_and(|body| !body.is_required);
        let always_required = inputs.len() + if is_optional { 0 } else { members.len() };
        inputs.extend(members);

        let arguments = named(&inputs)?;
        let (required, with_body) = arguments.split_at(always_required);
        let names_of = |arguments: &[Argument], write: fn(&str) -> String| -> Vec<_> {
            arguments.iter().filter(|it| it.is_required).map(|it| write(&it.name)).collect()
        };
        let mut schema = self.schema(&inputs, &arguments, &names_of(required, quote), Detail::Described);
        if schema.size() > DESCRIBED_SCHEMA {
            schema = self.schema(&inputs, &arguments, &names_of(required, quote), Detail::Bare);
        }
        if schema.size() > MAX_SCHEMA {
            return Err(format!("its input schema is larger than {} KiB", MAX_SCHEMA >> 10));
        }
        let needs = names_of(with_body, str::to_owned);
        let route = template::split(path).0.into();
        let plan = Plan {
            route,
            path: path_pieces,
            query,
            arguments,
            body: body.map(|it| it.body),
            accept: self.accept(*operation),
        };
        let definition = self.definition(listed, &schema, &needs, &plan).text().into();
        Ok(Operation { name: name.as_str().into(), method: method.clone(), definition, plan })
    }

    fn schema(&mut self, inputs: &[Input<'a>], arguments: &[Argument], required: &[String], detail: Detail) -> Object {
        let mut writer = self.definitions.writer(detail);
        let mut properties = Object::default();
        for (input, argument) in inputs.iter().zip(arguments) {
            let mut schema = match input.shape {
                Shape::Schema(schema) => writer.schema(schema, input.description.is_some()),
                Shape::Anything => Object::default(),
                Shape::Object => typed("object"),
                Shape::Text { is_list } => listed(typed("string"), is_list),
                Shape::Base64 { is_list } => {
                    let mut file = typed("string");
                    file.set_text("contentEncoding", "base64");
                    listed(file, is_list)
                }
            };
            let mut description = input.description.as_deref().map(prose::of_argument).unwrap_or_default();
            if matches!(input.shape, Shape::Base64 { .. }) {
                description.insert_str(0, "In base64. ");
            }
            schema.set_text("description", description.trim_end());
            properties.set(&argument.name, &schema.text());
            if properties.size() > MAX_SCHEMA {
                return properties;
            }
        }
        let mut schema = typed("object");
        schema.set("properties", &properties.text());
        schema.set_list("required", required);
        schema.set("additionalProperties", "false");
        schema.set_object("$defs", &writer.finish());
        schema
    }

    /// `needs` are the arguments that are required only once another goes into the body.
    fn definition(&self, listed: &Listed<'a>, schema: &Object, needs: &[String], plan: &Plan) -> Object {
        let Listed { name, method, path, item, operation, .. } = listed;
        let said = |keyword, limit| {
            let text = self.source.text(*operation, keyword).or_else(|| self.source.text(*item, keyword));
            text.map(|text| prose::for_model(&text, limit)).unwrap_or_default()
        };
        let (summary, details) = (said("summary", MAX_DESCRIPTION), said("description", MAX_DESCRIPTION));
        let paragraphs = [
            if is_set(*operation, "deprecated") { "Deprecated." } else { "" },
            if details.starts_with(&summary) { "" } else { &summary },
            &details,
            &if needs.is_empty() { String::new() } else { format!("A body needs: {}.", needs.join(", ")) },
            &format!("{method} {path}"),
        ];
        let mut tool = Object::default();
        tool.set_text("name", name);
        tool.set_text("title", &prose::shortened(summary.lines().next().unwrap_or_default(), MAX_TITLE));
        let paragraphs: Vec<_> = paragraphs.into_iter().filter(|text| !text.is_empty()).collect();
        tool.set_text("description", &paragraphs.join("\n\n"));
        tool.set("inputSchema", &schema.text());
        let hints = match *method {
            Method::GET | Method::HEAD => r#"{"readOnlyHint":true}"#,
            Method::DELETE => r#"{"readOnlyHint":false,"destructiveHint":true,"idempotentHint":true}"#,
            Method::PUT => r#"{"readOnlyHint":false,"idempotentHint":true}"#,
            _ => r#"{"readOnlyHint":false}"#,
        };
        tool.set("annotations", hints);
        // The lock sees only the definition, and must notice when the same arguments would go elsewhere.
        tool.set("_meta", &format!(r#"{{"toolweir/request":"{}"}}"#, plan.fingerprint(self.base_path)));
        tool
    }

    /// The operation's kind of JSON, if it answers in one.
    fn accept(&self, operation: Node<'a>) -> HeaderValue {
        let source = self.source;
        let successes = source.within(operation, "responses").filter(|it| source.name(*it).starts_with('2'));
        let contents = successes.filter_map(|it| source.resolve(it).ok()).flat_map(|it| source.within(it, "content"));
        let holder = if operation.get("produces").is_some() { Some(operation) } else { source.visit(source.root) };
        let produced =
            holder.into_iter().flat_map(|it| source.within(it, "produces")).filter_map(|it| source.scalar(it));
        let offered = contents.map(|it| source.name(it)).chain(produced);
        let json = offered.filter(|it| Format::of(it) == Format::Json && !it.contains('*') && it.len() < 200);
        let json = json.min_by_key(|it| it != "application/json");
        json.and_then(|it| HeaderValue::from_str(&it).ok()).unwrap_or(HeaderValue::from_static("*/*"))
    }
}

fn typed(name: &str) -> Object {
    let mut schema = Object::default();
    schema.set_text("type", name);
    schema
}

fn listed(item: Object, is_list: bool) -> Object {
    if !is_list {
        return item;
    }
    let mut list = typed("array");
    list.set_object("items", &item);
    list
}

/// Gives each input its name as an argument. One whose own name will do has the first claim to it.
fn named(inputs: &[Input<'_>]) -> Result<Vec<Argument>, Reason> {
    let wish = |input: &Input<'_>| match input.place {
        Place::FileName => names::of_argument(&format!("{}_filename", input.wire_name)),
        _ => names::of_argument(&input.wire_name),
    };
    let mut wishes: Vec<_> = inputs.iter().map(wish).enumerate().collect();
    wishes.sort_by_key(|(index, wish)| inputs[*index].wire_name != *wish);
    let mut taken = Taken::default();
    let mut arguments = Vec::with_capacity(inputs.len());
    for (index, wish) in wishes {
        let Input { wire_name, place, style, is_required, .. } = &inputs[index];
        let name = taken.take(wish, place.word(), wire_name).ok_or("its arguments cannot be told apart")?.into();
        let wire_name = (&**wire_name).into();
        arguments.push((
            index,
            Argument { name, wire_name, place: place.clone(), style: *style, is_required: *is_required },
        ));
    }
    arguments.sort_by_key(|(index, _)| *index);
    Ok(arguments.into_iter().map(|(_, argument)| argument).collect())
}
