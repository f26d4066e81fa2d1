//! Seeded property tests.

use std::{num::NonZeroU32, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use toolweir_config::{Draft, Globs, KeyHash, PartialConfig, Rate, Secrets, format_duration, parse_duration, preview};

use crate::Folder;

const SAMPLE: &str = r#"[server]
listen = "127.0.0.1:1" # é
[upstreams.a]
url = "http://a"
headers = { A = "Mark3r", B = { file = "toolweir.toml", prefix = "é" } }
[grants.g]
upstreams = ["a*", "é"]
when = 'args.a == "é"'
"#;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn durations_and_rates_read_back(millis in 1..3_000_000_000u64, count in 1..1_000_000u32) {
        let per = Duration::from_millis(millis);
        prop_assert_eq!(parse_duration(&format_duration(per)), Ok(per));
        let rate = Rate { count: NonZeroU32::new(count).unwrap(), per };
        prop_assert_eq!(rate.to_string().parse(), Ok(rate));
    }

    #[test]
    fn a_slip_of_the_keyboard_neither_panics_nor_shows_the_secret(at in 0..SAMPLE.len(), cut in 0..4usize, typed in r#"[\[\]{}"'=,.#\n\r\\éa1 ]{0,2}"#) {
        let [start, end] = [at, at + cut].map(|offset| SAMPLE.floor_char_boundary(offset));
        let folder = Folder::with(&[&SAMPLE[..start], &typed, &SAMPLE[end..]].concat());
        let shown = folder.load().map_or_else(|report| report.to_string(), |config| format!("{config:?}"));
        prop_assert!(!shown.contains("Mark3r"), "{shown}");
        prop_assert!(PartialConfig::read(folder.file()).unwrap().data_dir().is_ok());
    }

    #[test]
    fn patterns_on_one_line_come_apart_as_they_were_typed(
        patterns in prop::collection::vec(r"([a-cé_*?]|\{a,b\}|\[[, ]\]){1,4}", 1..5),
        between in " ?[,;|] ?| ",
    ) {
        let line = patterns.join(&between);
        prop_assert_eq!(Globs::split(&line, "tools"), patterns);
    }

    #[test]
    fn splitting_loses_only_separators(line in r"[aé,;| :/{}\[\]\\\t]{0,12}", setting in "tools|resources") {
        let kept = |text: &str| text.replace([',', ';', '|', ' ', '\t'], "");
        prop_assert_eq!(kept(&Globs::split(&line, &setting).concat()), kept(&line));
    }

    #[test]
    fn an_actor_stays_text(actor in r#"a[\[\]"'=#\n\\\x00\x1b é]{0,12}z"#) {
        let entry = serde_json::json!({"hash": KeyHash::of("k").to_string(), "actor": actor});
        let add = |draft: &mut Draft| draft.set("keys", "k", entry.as_object().unwrap());
        let config = preview(Folder::with("").file(), Secrets::Required, add).unwrap();
        prop_assert_eq!(config.keys["k"].actor.as_deref(), Some(&*actor));
    }
}
