use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use config::Anonymous;
use jiff::Timestamp;

use super::*;
use crate::Reason;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn limited(name: &str, rate: &str) -> Key {
    Key { rate_limit: Some(rate.parse().unwrap()), ..key(name, &[]) }
}

fn admitted(policy: &Policy, name: &str, now: Instant) -> usize {
    (0..100).filter(|_| policy.key(name).unwrap().count(now).is_ok()).count()
}

#[test]
fn credentials_are_judged_and_dead_keys_are_named() {
    let mut config = config([], [key("good", &[]), Key { expires: Some(at(100)), ..key("old", &[]) }, key("bad", &[])]);
    config.revoked = [KeyHash::of("bad"), KeyHash::of("gone")].into();
    let policy = Policy::new(&config, None);
    for (credential, now, expected, name) in [
        (Some("good"), 0, "ok", Some("good")),
        (Some("old"), 99, "ok", Some("old")),
        (Some("old"), 100, "expired_key", Some("old")),
        (Some("bad"), 0, "revoked_key", Some("bad")),
        (Some("gone"), 0, "revoked_key", None),
        (Some("Good"), 0, "unknown_key", None),
        (Some(""), 0, "unknown_key", None),
        (None, 0, "missing_key", None),
    ] {
        let found = match policy.authenticate(credential.map(str::as_bytes), at(now)) {
            Ok(caller) => ("ok", caller.key.clone(), caller.actor.clone()),
            Err(denial) => (denial.reason.as_str(), denial.key, denial.actor),
        };
        assert_eq!(found, (expected, name.map(Into::into), name.map(|name| format!("{name}@example.com").into())));
    }
}

#[test]
fn a_wrong_key_is_never_anonymous() {
    let anonymous = Some(Anonymous { grants: vec!["g".into()], rate_limit: None });
    let policy = Policy::new(&Config { anonymous, ..config([grant("g")], []) }, None);
    assert!(policy.authenticate(None, at(0)).unwrap().reaches("up"));
    for wrong in ["wrong", ""] {
        assert_eq!(policy.authenticate(Some(wrong.as_bytes()), at(0)).unwrap_err().reason, Reason::UnknownKey);
    }
}

#[test]
fn identity_survives_new_grants_but_not_a_new_secret() {
    let before = Policy::new(&config([], [key("bot", &[])]), None);
    let bot = before.key("bot").unwrap();

    let widened = Policy::new(&config([grant("g")], [key("bot", &["g"])]), Some(&before));
    assert!(widened.refresh(bot, at(0)).unwrap().reaches("up"));

    let remade = Policy::new(&config([], [Key { hash: KeyHash::of("new"), ..key("bot", &[]) }]), Some(&before));
    assert_ne!(remade.key("bot").unwrap().id, bot.id);
    assert_eq!(remade.refresh(bot, at(0)).unwrap_err().reason, Reason::UnknownKey);

    let revoked = Config { revoked: [KeyHash::of("bot")].into(), ..config([], [key("bot", &[])]) };
    assert_eq!(Policy::new(&revoked, None).refresh(bot, at(0)).unwrap_err().reason, Reason::RevokedKey);
}

#[test]
fn a_view_follows_what_the_grants_say() {
    let keys = || [key("ab", &["a", "b"]), key("ba", &["b", "a", "b"]), key("a", &["a"])];
    let view = |policy: &Policy, name| policy.key(name).unwrap().view();
    let before = Policy::new(&config([grant("a"), grant("b")], keys()), None);
    assert_eq!(view(&before, "ab"), view(&before, "ba"));
    assert_ne!(view(&before, "ab"), view(&before, "a"));
    for changed in [
        Grant { except: globs(&["x"]), ..grant("b") },
        Grant { tools: globs(&["x"]), ..grant("b") },
        Grant { access: Access::Write, ..grant("b") },
        when("b", "true"),
    ] {
        let after = Policy::new(&config([grant("a"), changed], keys()), None);
        assert_eq!(view(&after, "a"), view(&before, "a"));
        assert_ne!(view(&after, "ab"), view(&before, "ab"));
    }
}

#[test]
fn ten_thousand_keys_share_their_views() {
    let keys = (0..10_000).map(|n| key(&format!("k{n}"), if n % 2 == 0 { &["a"] } else { &["a", "b"] }));
    let policy = Policy::new(&config([grant("a"), when("b", "args.n > 1")], keys), None);
    let view = |n| policy.authenticate(Some(format!("k{n}").as_bytes()), at(0)).unwrap().view();
    assert_eq!((0..10_000).map(view).collect::<HashSet<_>>().len(), 2);
}

#[test]
fn a_whole_period_may_come_at_once_and_then_refills_evenly() {
    let policy = Policy::new(&config([], [limited("a", "6/m"), limited("b", "6/m"), key("free", &[])]), None);
    let start = Instant::now();
    let after = |seconds| start + Duration::from_secs(seconds);
    assert_eq!(admitted(&policy, "a", start), 6);
    let denial = policy.key("a").unwrap().count(after(4)).unwrap_err();
    assert_eq!((denial.reason, denial.retry_after), (Reason::RateLimited, Some(Duration::from_secs(6))));
    assert_eq!(admitted(&policy, "a", after(10)), 1);
    assert_eq!(admitted(&policy, "a", after(3600)), 6);
    assert_eq!(admitted(&policy, "a", start), 0);
    assert_eq!((admitted(&policy, "b", start), admitted(&policy, "free", start)), (6, 100));
}

#[test]
fn a_reload_resets_only_the_limits_that_changed() {
    let now = Instant::now();
    let before = Policy::new(&config([], [limited("same", "3/h"), limited("raised", "3/h")]), None);
    assert_eq!((admitted(&before, "same", now), admitted(&before, "raised", now)), (3, 3));
    let after = Policy::new(&config([], [limited("same", "3/h"), limited("raised", "5/h")]), Some(&before));
    assert_eq!((admitted(&after, "same", now), admitted(&after, "raised", now)), (0, 5));
}

#[test]
fn a_look_at_the_limit_counts_nothing_and_agrees_with_the_count() {
    let policy = Policy::new(&config([], [limited("a", "2/h")]), None);
    let caller = policy.key("a").unwrap();
    let now = Instant::now();
    for _ in 0..2 {
        assert!((0..10).all(|_| caller.past_limit(now).is_none()));
        caller.count(now).unwrap();
    }
    assert_eq!(caller.past_limit(now), Some(caller.count(now).unwrap_err()));
}

#[test]
fn threads_share_one_limit() {
    let policy = Policy::new(&config([], [limited("a", "150/h")]), None);
    let now = Instant::now();
    let total: usize = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| admitted(&policy, "a", now))).map(|thread| thread.join().unwrap()).iter().sum()
    });
    assert_eq!(total, 150);
}
