use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::seeded;
use crate::{Effect, Fault, FaultError, FaultKind, FaultSpec, Faults, Selection};

const CALL: Selection<'static> =
    Selection { upstream: "github", method: "tools/call", tool: Some("search_code"), key: Some("bot") };
const SECOND: Duration = Duration::from_secs(1);

fn board(specs: impl IntoIterator<Item = Value>) -> (Faults, Instant) {
    let faults = Faults::new();
    let now = Instant::now();
    for spec in specs {
        faults.add(serde_json::from_value(spec).unwrap(), now).unwrap();
    }
    (faults, now)
}

fn effects(spec: Value, calls: usize) -> Vec<Option<Effect>> {
    let (faults, now) = board([spec]);
    (0..calls).map(|_| faults.pick(CALL, now).map(|hit| hit.effect)).collect()
}

#[test]
fn every_kind_needs_only_its_name_and_round_trips() {
    for kind in FaultKind::ALL {
        let (faults, now) = board([json!({"kind": kind.as_str()})]);
        assert_eq!(faults.pick(CALL, now).unwrap().kind, kind);
        let listed = faults.list(now).remove(0);
        assert_eq!((listed.hits, listed.time_left), (1, SECOND * 600));
        let written = serde_json::to_value(&listed.spec).unwrap();
        assert_eq!(written["ttl"], "10m");
        assert_eq!(Fault::new(serde_json::from_value(written).unwrap()).unwrap().spec(), &listed.spec);
    }
    assert_eq!("Rate-Limit".parse(), Ok(FaultKind::RateLimit));
}

#[test]
fn options_shape_the_effect() {
    for (spec, effect) in [
        (json!({"kind": "rate_limit", "retry_after": "7s"}), Effect::RateLimit { retry_after: SECOND * 7 }),
        (json!({"kind": "status", "ttl": null}), Effect::Status { status: 500, retry_after: None }),
        (
            json!({"kind": "status", "status": 503, "retry_after": "1s"}),
            Effect::Status { status: 503, retry_after: Some(SECOND) },
        ),
        (json!({"kind": "latency", "delay": "250ms"}), Effect::Latency { delay: SECOND / 4 }),
        (json!({"kind": "tool_error", "message": "no"}), Effect::ToolError { message: "no".into() }),
        (json!({"kind": "cut_stream", "bytes": 0}), Effect::CutStream { after_bytes: Some(0) }),
        (json!({"kind": "slow_stream", "delay": "1s", "bytes": 1}), Effect::SlowStream { delay: SECOND, bytes: 1 }),
    ] {
        assert_eq!(effects(spec, 1), [Some(effect)]);
    }
}

#[test]
fn mistakes_are_named() {
    for (spec, expected) in [
        (json!({}), "missing field `kind`"),
        (json!({"kind": "timout"}), "expected one of `timeout`"),
        (json!({"kind": "drop", "upsteam": "a"}), "unknown field `upsteam`"),
        (json!({"kind": "drop", "ttl": 600}), "expected a duration with its unit"),
        (json!({"kind": "drop", "ttl": "soon"}), "expected a duration"),
        (json!({"kind": "drop", "ttl": "25h"}), "`ttl` can be at most 24h"),
        (json!({"kind": "drop", "ttl": "0s"}), "`ttl` must be above zero"),
        (json!({"kind": "drop", "probability": 20}), "`probability` must be from 0 to 1"),
        (json!({"kind": "drop", "count": 0}), "`count` must be at least 1"),
        (json!({"kind": "drop", "tool": "[a"}), "`tool` is wrong"),
        (json!({"kind": "drop", "key": ""}), "leave it out to select all"),
        (json!({"kind": "drop", "delay": "1s"}), "`delay` is an option of `latency` and `slow_stream`, not of `drop`"),
        (
            json!({"kind": "drop", "method": "*/list"}),
            "`method` matches no request that `drop` can strike: tools/call, ",
        ),
        (json!({"kind": "tool_error", "method": "prompts/get"}), "that `tool_error` can strike: tools/call."),
        (json!({"kind": "status", "status": 200}), "from 400 to 599"),
        (json!({"kind": "slow_stream", "bytes": 0}), "`bytes` must be at least 1"),
        (json!({"kind": "hide_tool", "count": 1}), "`count` does not apply to `hide_tool`"),
    ] {
        let error = match serde_json::from_value(spec) {
            Ok(spec) => Fault::new(spec).unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_selector_must_match() {
    let (faults, now) =
        board([json!({"kind": "drop", "upstream": "git*", "tool": "search_*", "key": "b?t", "method": "tools/*"})]);
    for other in [
        Selection { upstream: "crm", ..CALL },
        Selection { tool: Some("get"), ..CALL },
        Selection { tool: None, ..CALL },
        Selection { key: Some("other"), ..CALL },
        Selection { key: None, ..CALL },
        Selection { method: "prompts/get", ..CALL },
    ] {
        assert_eq!(faults.pick(other, now), None, "{other:?}");
    }
    assert!(faults.pick(CALL, now).is_some());
    assert_eq!(faults.list(now)[0].hits, 1);
}

#[test]
fn the_newest_strikes_first_but_an_outage_stays_one() {
    let (faults, now) = board([json!({"kind": "latency"}), json!({"kind": "timeout", "count": 1})]);
    assert_eq!([(); 2].map(|()| faults.pick(CALL, now).unwrap().kind), [FaultKind::Timeout, FaultKind::Latency]);
    let (faults, now) = board([json!({"kind": "drop"}), json!({"kind": "latency"})]);
    assert_eq!(faults.pick(CALL, now).unwrap().kind, FaultKind::Drop);
}

#[test]
fn only_a_certain_drop_for_everyone_is_an_outage() {
    for (spec, outage) in [
        (json!({"kind": "drop"}), true),
        (json!({"kind": "drop", "upstream": "git*", "key": "*", "tool": "*", "probability": 1}), true),
        (json!({"kind": "drop", "upstream": "crm"}), false),
        (json!({"kind": "drop", "key": "bot"}), false),
        (json!({"kind": "drop", "tool": "a"}), false),
        (json!({"kind": "drop", "method": "tools/call"}), false),
        (json!({"kind": "drop", "probability": 0.9}), false),
        (json!({"kind": "drop", "count": 9}), false),
        (json!({"kind": "timeout"}), false),
    ] {
        let (faults, now) = board([spec.clone()]);
        assert_eq!(faults.outage_since("github", now).is_some(), outage, "{spec}");
        assert!(faults.outage_since("github", now + SECOND * 600).is_none());
    }
}

#[test]
fn a_tool_is_hidden_from_the_selected_key_until_the_ttl_ends() {
    let (faults, now) =
        board([json!({"kind": "hide_tool", "tool": "a", "key": "bot", "ttl": "1s"}), json!({"kind": "timeout"})]);
    assert!(faults.hides(Some("bot"), "github", "a", now));
    assert!(!faults.hides(Some("other"), "github", "a", now) && !faults.hides(Some("bot"), "github", "b", now));
    assert!(!faults.hides(Some("bot"), "github", "a", now + SECOND));
}

#[test]
fn the_generation_follows_the_live_set() {
    let (faults, now) = board([]);
    let mut last = faults.generation();
    let mut moved = || std::mem::replace(&mut last, faults.generation()) != last;
    let add = |ttl, count| {
        faults.add(FaultSpec { ttl: Some(ttl), count, ..FaultSpec::new(FaultKind::Timeout) }, now).unwrap()
    };
    _ = add(SECOND, None);
    let kept = add(SECOND * 9, None);
    let removed = add(SECOND * 9, None);
    assert!(moved() && faults.pick(CALL, now).is_some() && !moved());
    assert!(faults.remove(&removed.id, now).is_some() && moved());
    assert!(faults.remove(&removed.id, now).is_none() && !moved());
    add(SECOND * 9, Some(1));
    assert!(moved() && faults.pick(CALL, now).is_some() && moved());
    faults.expire(now + SECOND);
    assert!(moved());
    assert_eq!(faults.clear(now).iter().map(|fault| &fault.id).collect::<Vec<_>>(), [&kept.id]);
    assert!(moved() && faults.is_empty());
}

#[test]
fn the_board_has_a_limit() {
    let (faults, now) = board(std::iter::repeat_n(json!({"kind": "drop"}), 1000));
    assert_eq!(faults.add(FaultSpec::new(FaultKind::Drop), now), Err(FaultError::TooMany(1000)));
    assert!(faults.add(FaultSpec::new(FaultKind::Drop), now + SECOND * 600).is_ok());
}

#[test]
fn count_is_exact_across_threads() {
    let (faults, now) = board([json!({"kind": "timeout", "count": 1234, "probability": 0.5, "seed": 1})]);
    let hits = || (0..2000).filter_map(|_| faults.pick(CALL, now)).count();
    let total: usize = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(hits)).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(total, 1234);
    assert!(faults.is_empty());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_seed_fixes_the_faults_and_their_jitter(seed in 0..1000u64, probability in 0.1..0.9f64) {
        let spec = |seed| json!({"kind": "latency", "jitter": "1s", "probability": probability, "seed": seed});
        let run = effects(spec(seed), 400);
        prop_assert_eq!(&run, &effects(spec(seed), 400));
        prop_assert_ne!(&run, &effects(spec(seed + 1), 400));
        prop_assert!((run.iter().flatten().count() as f64 / 400.0 - probability).abs() < 0.12);
        let in_range = |effect: &Effect| matches!(effect, Effect::Latency { delay } if (SECOND..=SECOND * 2).contains(delay));
        prop_assert!(run.iter().flatten().all(in_range));
    }
}
