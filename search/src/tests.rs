use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::{Builder, Hit, Index, Part, Query, Tool, query::is_one_slip, words::each_word};

/// A name and a description.
type Described = (String, String);

fn index<'a>(tools: impl IntoIterator<Item = &'a Described>) -> Index {
    let mut builder = Builder::default();
    for (name, description) in tools {
        let definition = format!(r#"{{"description":{}}}"#, mcp::json::quote(description));
        builder.add(&Tool { upstream: "up", name, exposed: &format!("up__{name}"), definition: &definition });
    }
    builder.finish()
}

fn names(parts: &[Part<'_>], hits: Vec<Hit>) -> Vec<String> {
    hits.iter().map(|hit| parts[hit.part].index.names_of(hit.tool)[1].into()).collect()
}

fn found(query: &str, tools: &[(&str, &str)]) -> Vec<String> {
    let tools: Vec<Described> = tools.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    let parts = [Part { index: &index(&tools), visible: &vec![true; tools.len()] }];
    names(&parts, Query::new(query).search(&parts, 10))
}

#[test]
fn identifiers_and_other_scripts_are_split_into_words() {
    for (text, expected) in [
        ("repos/get-content_v2", "repos get content v 2 v2"),
        ("parseHTTPServerURLs", "parse http server urls parsehttpserverurls"),
        ("GitHub", "git hub github"),
        ("Größe, ÉTÉ et e\u{301}te\u{301} ＡＢＣ", "große ete et ete abc"),
        ("查天气api", "查 天 查天 气 天气 api"),
    ] {
        let mut words = Vec::new();
        each_word(text, |word| words.push(word.to_owned()));
        assert_eq!(words.join(" "), expected);
    }
}

#[test]
fn near_words_match_and_the_word_itself_comes_first() {
    let tools = [
        ("removeBranch", ""),
        ("deleteBranch", ""),
        ("show_configuration", ""),
        ("merge", "Merges a pull request."),
        ("tune", "Provides helpful information."),
    ];
    assert_eq!(found("deleting", &tools), ["deleteBranch", "removeBranch"]);
    assert_eq!(found("remove branches", &tools), ["removeBranch", "deleteBranch"]);
    assert_eq!(found("config", &tools), ["show_configuration"]);
    assert_eq!(found("brnach", &tools), ["removeBranch", "deleteBranch"]);
    assert_eq!(found("PR", &tools), ["merge"]);
    assert_eq!(found("Please provide the configuration", &tools), ["show_configuration", "tune"]);
}

/// Few letters, so that words often match, start each other, or differ by a slip.
const WORDS: &str = "([bcd]{2,6} |create |add ){1,5}";

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn neither_hidden_tools_nor_the_cut_into_indexes_change_a_result(
        tools in prop::collection::vec(((WORDS, WORDS), any::<bool>()), 0..30),
        cut in any::<prop::sample::Index>(),
        query in WORDS,
    ) {
        let (all, visible): (Vec<Described>, Vec<bool>) = tools.iter().cloned().unzip();
        let cut = cut.index(all.len() + 1);
        let (before, after) = (index(&all[..cut]), index(&all[cut..]));
        let with_hidden = [Part { index: &before, visible: &visible[..cut] }, Part { index: &after, visible: &visible[cut..] }];
        let shown = index(tools.iter().filter(|(_, is_visible)| *is_visible).map(|(tool, _)| tool));
        let without = [Part { index: &shown, visible: &vec![true; shown.len()] }];
        let query = Query::new(&query);
        for rank in [Query::search, Query::nearest_names] {
            prop_assert_eq!(names(&with_hidden, rank(&query, &with_hidden, 7)), names(&without, rank(&query, &without, 7)));
        }
    }

    #[test]
    fn any_name_comes_first_whatever_the_descriptions_say(name in r"\w\PC{0,40}\w", text in r"\PC{0,300}") {
        let loud = format!("{name} {name} {text}");
        let tools = [(&*loud, &*loud), (&*name, &*text)];
        prop_assert_eq!(&found(&name, &tools)[0], &name);
        prop_assert_eq!(&found(&format!("up__{name}"), &tools)[0], &name);
    }

    #[test]
    fn a_slip_is_an_edit_distance_of_one(a in "[abc]{0,4}", b in "[abc]{0,4}") {
        prop_assert_eq!(is_one_slip(a.as_bytes(), b.as_bytes()), strsim::osa_distance(&a, &b) <= 1);
    }
}
