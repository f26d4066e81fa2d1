//! Seeded property tests of the promises that the whole gateway rests on.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

use crate::{
    ClientInfo, Document, Edits, LineDecoder, Malformed, Message, Method, Revision, headers, json, push_line, sse,
    translate::{self, Outbound, RevisionPair},
};

pub(crate) fn config() -> ProptestConfig {
    ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// JSON text as serializers never write it: odd spacing, escapes, and numbers that no machine type holds.
pub(crate) fn json_text() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "true|false|null|-0|1e999|1\\.10|9007199254740993|184467440737095516160",
        r#""(\\u0041|\\ud800|\\"|\\\\|\\/|[a-z{}\[\],: é😀]){0,6}""#,
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            (prop::collection::vec(inner.clone(), 0..4), "[ \n\t]{0,2}")
                .prop_map(|(items, gap)| format!("[{gap}{}{gap}]", items.join(&format!("{gap},")))),
            object_of(inner),
        ]
    })
}

fn object_of(values: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (prop::collection::btree_map("[a-e]{1,2}|content|_meta|id", values, 0..5), "[ \r\n]{0,2}").prop_map(
        |(members, gap)| {
            let members: Vec<_> =
                members.iter().map(|(name, value)| format!("{gap}\"{name}\"{gap}:{gap}{value}")).collect();
            format!("{{{}{gap}}}", members.join(","))
        },
    )
}

fn revision() -> impl Strategy<Value = Revision> {
    prop::sample::select(&Revision::ALL[..])
}

fn pieces<'a>(bytes: &'a [u8], cuts: &[prop::sample::Index]) -> Vec<&'a [u8]> {
    let mut at: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    at.sort_unstable();
    at.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()
}

fn depth(node: crate::Node<'_>) -> usize {
    let container = node.is_object() || node.is_array();
    usize::from(container) + node.children().map(depth).max().unwrap_or(0)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn arguments_reach_any_revision_with_their_bytes(arguments in object_of(json_text()), revision in revision()) {
        let sent = format!(r#"{{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{{"name":"x__y","arguments":{arguments}}}}}"#);
        let sent = Message::parse(sent).unwrap();
        let mut edits = Edits::new();
        edits.replace(sent.subject().unwrap(), r#""y""#);
        let to = Outbound { revision, id: 5, client: ClientInfo::default() };
        let arrived = Message::parse(translate::request(&sent, edits, to)).unwrap();
        prop_assert_eq!(arrived.param("arguments").unwrap().raw(), arguments);
        prop_assert_eq!((arrived.id().unwrap().raw(), arrived.subject().unwrap().raw()), ("5", r#""y""#));
        prop_assert_eq!(arrived.meta(crate::meta::PROTOCOL_VERSION).is_some(), revision.is_modern());
    }

    #[test]
    fn results_reach_any_revision_with_their_bytes(
        structured in object_of(json_text()), unknown in json_text(), server in revision(), client in revision(),
    ) {
        let sent = format!(r#"{{"jsonrpc":"2.0","id":5,"result":{{"x":{unknown},"content":[],"structuredContent":{structured}}}}}"#);
        let sent = Message::parse(sent).unwrap();
        let mut edits = Edits::new();
        translate::response(&sent, Method::CallTool, RevisionPair { server, client }, &mut edits);
        let arrived = Message::parse(sent.edited(edits)).unwrap();
        let result = arrived.result().unwrap();
        prop_assert_eq!(result.get("structuredContent").unwrap().raw(), structured);
        prop_assert_eq!(result.get("x").unwrap().raw(), unknown);
    }

    #[test]
    fn edits_agree_with_a_parsed_tree(text in object_of("[0-9]|\\{ \\}|\\[1 ,2\\]"), fates in prop::collection::vec(0..3, 5), add: bool) {
        let document = Document::whole(text.as_str()).unwrap();
        let mut expected: Value = serde_json::from_str(&text).unwrap();
        let members = expected.as_object_mut().unwrap();
        let mut edits = Edits::new();
        for (member, fate) in document.root().children().zip(fates) {
            if fate == 1 {
                edits.remove(member);
                members.remove(&*member.name());
            } else if fate == 2 {
                edits.replace(member, "null");
                members.insert(member.name().into_owned(), Value::Null);
            }
        }
        if add {
            edits.set(document.root(), "new", "7");
            members.insert("new".into(), 7.into());
        }
        prop_assert_eq!(serde_json::from_str::<Value>(&edits.apply(document.root())).unwrap(), expected);
    }

    #[test]
    fn depth_is_counted_outside_strings(text in json_text()) {
        let document = Document::whole(text.as_str()).unwrap();
        prop_assert_eq!(document.root().raw(), &text);
        prop_assert_eq!(Document::shallow(text.as_str()).unwrap().depth(), depth(document.root()));
    }

    #[test]
    fn repeated_and_disguised_names_are_found(names in prop::collection::vec(r"[sSſk]{1,2}|\\u0073|n[0-9]{3}", 0..40)) {
        let text = format!("{{{}}}", names.iter().map(|name| format!("\"{name}\":0")).collect::<Vec<_>>().join(","));
        let document = Document::shallow(text).unwrap();
        let root = document.root();
        let names = || document.root().children().map(|member| member.name());
        let earlier = |at, name: &str| names().take(at).any(|earlier| json::same_folded(&earlier, name));
        let repeated = names().enumerate().find(|(at, name)| earlier(*at, name));
        prop_assert_eq!(root.repeated_member().map(|member| member.name()), repeated.map(|(_, name)| name));
        let disguised = names().enumerate().find(|(at, name)| json::same_folded(name, "s") && (name != "s" || earlier(*at, name)));
        prop_assert_eq!(root.ambiguous_member(&["x", "s"]).map(|member| member.name()), disguised.map(|(_, name)| name));
    }

    #[test]
    fn sse_gives_the_same_events_however_it_is_cut(
        data in prop::collection::vec("[a-zé😀{}:]{1,8}(\n[a-z]{1,3})?", 0..5), end in "\n|\r\n|\r", cuts: Vec<prop::sample::Index>,
    ) {
        let mut stream = "\u{feff}id: 0\ndata:\n\n: comment\n".to_owned();
        for (id, data) in data.iter().enumerate() {
            stream += &format!("id: {}\nevent: message\ndata: {}\n\n", id + 1, data.replace('\n', "\ndata:"));
        }
        let stream = (stream + "id: 99\ndata: never ended\n").replace('\n', &end);
        let mut decoder = sse::Decoder::new(64);
        let mut seen = Vec::new();
        for piece in pieces(stream.as_bytes(), &cuts) {
            decoder.push(piece);
            while let Some(event) = decoder.next_event().unwrap() {
                seen.push(String::from_utf8(event.data).unwrap());
            }
        }
        prop_assert_eq!(decoder.last_event_id().unwrap(), data.len().to_string().into_bytes());
        prop_assert_eq!(seen, data);
        prop_assert!(decoder.is_mid_event());
    }

    #[test]
    fn stdio_gives_one_line_per_message_however_it_is_cut(texts in prop::collection::vec(json_text(), 0..5), cuts: Vec<prop::sample::Index>) {
        let mut stream = Vec::new();
        texts.iter().for_each(|text| push_line(&mut stream, text));
        let mut decoder = LineDecoder::new(1 << 20);
        let mut seen = Vec::new();
        for piece in pieces(&stream, &cuts) {
            decoder.push(piece);
            while let Some(line) = decoder.next_line().unwrap() {
                seen.push(String::from_utf8(line.to_vec()).unwrap());
            }
        }
        prop_assert_eq!(seen, texts.iter().map(|text| text.replace(['\r', '\n'], " ")).collect::<Vec<_>>());
    }

    #[test]
    fn header_values_round_trip(text in "[ a-z=?é\n\t]{0,8}|=\\?base64\\?[a-z]{0,4}\\?=") {
        let sent = http::HeaderMap::from_iter([(headers::NAME, headers::encode(&text))]);
        prop_assert_eq!(headers::decoded(&sent, &headers::NAME).unwrap().unwrap(), text);
    }
}

#[test]
fn what_two_parsers_could_read_differently_is_refused() {
    let check = |members: &str| {
        let text = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{members}}}"#);
        Message::parse(text).and_then(|message| message.check_unambiguous())
    };
    for members in [
        r#""method":"ping""#,
        r#""Method":"ping""#,
        r#""params":{"name":"a"},"paramſ":{"name":"b"}"#,
        r#""params":{"name":"a","n\u0061me":"b"}"#,
        r#""params":{"name":"a","Arguments":{}}"#,
        r#""params":{"x":1,"X":2}"#,
        r#""params":{"ref":{"name":"a","NAME":"b"}}"#,
    ] {
        assert!(matches!(check(members), Err(Malformed::Ambiguous(_))), "{members}");
    }
    assert!(check(r#""params":{"name":"a","arguments":{"x":1,"X":2}}"#).is_ok());
}

#[test]
fn a_line_that_never_ends_is_refused() {
    let mut decoder = sse::Decoder::new(16);
    decoder.push(b"data: 0123456789abcdef");
    assert_eq!(decoder.next_event(), Ok(None));
    decoder.push(b"g");
    assert_eq!(decoder.next_event(), Err(crate::TooLong { limit: 16 }));
}

#[test]
fn a_long_event_keeps_its_bytes_and_its_neighbours() {
    let long = format!("[{}0]", "1234567,".repeat(LineDecoder::LONG_LINE / 8));
    let expected = ["1", &long, &format!("{long}\n2"), "3"].map(String::from);
    for (end, piece) in [("\n", 4093), ("\r\n", 1 << 22), ("\r", 65_536)] {
        let stream = format!("data: 1\n\ndata:{long}\n\ndata: {long}\ndata: 2\n\ndata: 3\n\n").replace('\n', end);
        let mut decoder = sse::Decoder::new(1 << 22);
        let mut seen = Vec::new();
        for piece in stream.as_bytes().chunks(piece) {
            decoder.push(piece);
            while let Some(event) = decoder.next_event().unwrap() {
                seen.push(String::from_utf8(event.data).unwrap());
            }
        }
        assert!(seen == expected, "with {end:?}");
    }
}
