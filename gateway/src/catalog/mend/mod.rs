//! Mends definitions that the official clients would refuse. They check a list as a whole, so on `/mcp` one bad
//! definition would cost every upstream's.
//!
//! A mend removes what is invalid, or supplies what is implied. It adds no text of the upstream's, and never makes a
//! tool claim more than it did. The lock and the saved catalog keep the original.

mod output_schema;
mod pattern;
mod shape;
mod surrogates;

use mcp::{Document, Edits, ListKind, MAX_DEPTH, Node, json};

use self::shape::Shape;

/// How many places of one definition are named in a report, and how many characters of each.
const REPORTED_PLACES: usize = 4;
const REPORTED_CHARACTERS: usize = 80;

/// A definition as clients are given it.
pub(super) struct Mended {
    pub text: String,
    /// Where it differs from the original, safe to show.
    pub places: String,
}

/// `None` if the definition needs no mending. The error says why it cannot be mended.
pub(super) fn mend(kind: ListKind, definition: &str) -> Result<Option<Mended>, &'static str> {
    let mut mender = Mender::default();
    let whole_characters = surrogates::without_lone(definition);
    if whole_characters.is_some() {
        mender.places.push("half a character".into());
    }
    // Python's parser gives up on a list that nests 200 deep.
    let document = Document::parse(whole_characters.as_deref().unwrap_or(definition), |depth, _| depth < 100);
    let document = document.ok().filter(|document| document.depth() <= MAX_DEPTH).ok_or("nests too deep")?;
    let root = document.root();
    mender.members(root, shape::members_of(kind));
    match kind {
        ListKind::Tools => mender.tool(root)?,
        ListKind::Resources => mender.resource(root, "uri"),
        ListKind::Templates => mender.resource(root, "uriTemplate"),
        ListKind::Prompts => {}
    }
    let Mender { edits, mut places, .. } = mender;
    if places.is_empty() {
        return Ok(None);
    }
    places.dedup();
    if places.len() > REPORTED_PLACES {
        places.truncate(REPORTED_PLACES);
        places.push("and more".into());
    }
    Ok(Some(Mended { text: edits.apply(root), places: places.join(", ") }))
}

#[derive(Default)]
struct Mender<'a> {
    edits: Edits<'a>,
    /// The members that lead to the value being looked at.
    path: Vec<Node<'a>>,
    places: Vec<String>,
}

impl<'a> Mender<'a> {
    /// Removes the known members that are not of their shape. A repeated member is checked each time.
    fn members(&mut self, object: Node<'a>, known: &[(&str, Shape)]) {
        for member in object.children() {
            if let Some((_, shape)) = known.iter().find(|(name, _)| member.name() == *name) {
                self.value(member, shape);
            }
        }
    }

    fn value(&mut self, value: Node<'a>, shape: &Shape) {
        if !shape.fits(value) {
            return self.remove(value);
        }
        self.path.push(value);
        match shape {
            Shape::List(element) => value.children().for_each(|child| self.value(child, element)),
            Shape::Object(known) | Shape::Keyed(_, known) => self.members(value, known),
            Shape::Properties => value.children().for_each(|property| self.property(property)),
            _ => {}
        }
        self.path.pop();
    }

    /// Version 1 of the TypeScript client takes only objects for the schemas of top-level properties.
    fn property(&mut self, schema: Node<'a>) {
        if !schema.is_object() {
            self.edits.replace(schema, if schema.raw() == "false" { r#"{"not":{}}"# } else { "{}" });
            self.note(&schema.name());
        }
    }

    fn tool(&mut self, tool: Node<'a>) -> Result<(), &'static str> {
        let input = tool.get("inputSchema").filter(|input| input.is_object()).ok_or("has no inputSchema object")?;
        self.input_type(input)?;
        let outputs = tool.children().filter(|member| member.name() == "outputSchema" && member.is_object());
        outputs.filter(|output| !output_schema::compiles(*output)).for_each(|output| self.remove(output));
        Ok(())
    }

    /// Arguments are always an object, so saying so changes the meaning of no schema that allows one.
    fn input_type(&mut self, input: Node<'a>) -> Result<(), &'static str> {
        const OBJECT: &str = r#""object""#;
        let is_object = |name: Node<'_>| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("object"));
        if input.get("type").is_none() {
            self.edits.set(input, "type", OBJECT);
            self.note("inputSchema.type");
        }
        for stated in input.children().filter(|member| member.name() == "type") {
            if stated.as_str().is_some_and(|name| name == "object") {
                continue;
            }
            if !(stated.is_null() || is_object(stated) || (stated.is_array() && stated.children().any(is_object))) {
                return Err("has an inputSchema that allows no object");
            }
            self.edits.replace(stated, OBJECT);
            self.note("inputSchema.type");
        }
        Ok(())
    }

    /// A resource or template without a name is given its address, the member `key`, for one.
    fn resource(&mut self, resource: Node<'a>, key: &str) {
        let address = || json::quote(&resource.text_of(key).unwrap_or_default());
        if resource.get("name").is_none() {
            self.edits.set(resource, "name", address());
            self.note("name");
        }
        for name in resource.children().filter(|member| member.name() == "name" && !member.is_string()) {
            self.edits.replace(name, address());
            self.note("name");
        }
    }

    fn remove(&mut self, value: Node<'a>) {
        self.edits.remove(value);
        self.note(&value.name());
    }

    fn note(&mut self, member: &str) {
        let names = self.path.iter().map(|node| node.name()).chain([member.into()]).filter(|name| !name.is_empty());
        let place = names.collect::<Vec<_>>().join(".");
        self.places.push(place.escape_default().take(REPORTED_CHARACTERS).collect());
    }
}
