//! Properties of the lock and the diff, on seeded random definitions.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Manifest, Tool, diff};

const SEEDS: u64 = 200;
const WORDS: [&str; 12] = [
    "type",
    "properties",
    "required",
    "enum",
    "items",
    "$ref",
    "#",
    "",
    "a\"\\\n",
    "é\u{200b}",
    "\u{e0041}\u{2028}",
    "\n<<<<<<< ours",
];

fn value(rng: &mut Rng, depth: usize) -> Value {
    let word = |rng: &mut Rng| WORDS[rng.usize(..WORDS.len())];
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => json!(rng.choice([None, Some(true), Some(false)])),
        1 => rng.i64(..).into(),
        2 => rng.f64().into(),
        3 => word(rng).into(),
        4 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..5)).map(|_| (word(rng), value(rng, depth - 1))).collect(),
    }
}

fn definitions(rng: &mut Rng) -> Vec<Value> {
    let tool = |name: &&str| json!({"name": format!("t{name}"), "inputSchema": value(rng, 4), "_meta": value(rng, 2)});
    WORDS.iter().map(tool).collect()
}

/// With its members in a random order.
fn spell(value: &Value, rng: &mut Rng) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(|it| spell(it, rng))).join(",")),
        Value::Object(members) => {
            let mut members =
                Vec::from_iter(members.iter().map(|(name, it)| format!("{} :{}", json!(name), spell(it, rng))));
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(",\r\n"))
        }
        _ => value.to_string(),
    }
}

fn manifest(definitions: &[Value], rng: &mut Rng) -> Manifest {
    let mut manifest = Manifest::default();
    for (definition, upstream) in definitions.iter().zip(["a", "b"].into_iter().cycle()) {
        manifest.insert(upstream, Tool::parse(&spell(definition, rng)).unwrap());
    }
    manifest
}

#[test]
fn a_lock_round_trips() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let lock = manifest(&definitions(rng), rng);
        assert_eq!(Manifest::parse(&lock.render()), Ok(lock), "seed {seed}");
    }
}

#[test]
fn a_diff_names_exactly_the_tools_that_differ_however_they_are_spelled() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let old = definitions(rng);
        let new = definitions(rng);
        let lock = manifest(&old, rng);
        let reordered = manifest(&old, rng);
        assert!(diff(&lock, &lock).is_empty() && diff(&lock, &reordered).is_empty(), "seed {seed}");
        assert_eq!(lock.render(), reordered.render(), "seed {seed}");
        let differing = old.iter().zip(&new).filter(|(old, new)| old != new).count();
        assert_eq!(diff(&lock, &manifest(&new, rng)).len(), differing, "seed {seed}");
    }
}
