use std::collections::BTreeMap;

use proptest::prelude::*;

use super::seeded;
use crate::{Collision, expose, exposed_name};

fn plain(upstream: &str, name: &str) -> String {
    exposed_name(upstream, &BTreeMap::new(), name)
}

/// Agents' saved permissions hold these names. They must not change between releases.
#[test]
fn names_are_pinned() {
    let long = "list_every_open_pull_request_with_its_review_comments";
    assert_eq!(
        [
            plain("a", "get__item"),
            plain("fs", "files.read"),
            plain("fs", "读"),
            plain("company-internal-code-host", long)
        ],
        ["a__get__item", "fs__files_read_pnfsxv", "fs____8391op", "company-internal-code-host__list_every__pukfp3"]
    );
    assert_eq!(plain("a", &"x".repeat(61)).len(), 64);
    assert_eq!(plain("a", &"x".repeat(62)).len(), 46);
}

#[test]
fn a_collision_withholds_both_and_is_reported() {
    let aliases = [("find".into(), "search".into()), ("a.very.odd.name".into(), "odd".into())].into();
    let exposed = expose("up", &aliases, ["search", "a.very.odd.name", "find", "twice", "twice"]);
    let names: Vec<_> = exposed.names.iter().map(Option::as_deref).collect();
    assert_eq!(names, [None, Some("up__odd"), None, Some("up__twice"), Some("up__twice")]);
    let originals = vec!["find".into(), "search".into()];
    assert_eq!(exposed.collisions, [Collision { exposed: "up__search".into(), originals }]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn names_are_valid_distinct_and_independent(
        upstream in "[a-z][a-z-]{0,63}",
        stem in "[a-z]{0,70}",
        ends in prop::collection::btree_set("[a._/é ]{0,3}", 1..12),
    ) {
        let names: Vec<_> = ends.iter().map(|end| format!("{stem}{end}")).collect();
        let exposed = expose(&upstream, &BTreeMap::new(), names.iter().map(String::as_str));
        prop_assert_eq!(exposed.collisions, []);
        for (name, exposed) in names.iter().zip(exposed.names) {
            let exposed = exposed.unwrap();
            prop_assert!(exposed.len() <= 64 && exposed.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)));
            prop_assert_eq!(exposed, plain(&upstream, name));
        }
    }
}
