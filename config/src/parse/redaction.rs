//! An upstream's `redact` and `redact_arguments`.

use redact::{Detector, Pattern, Rules};

use super::field::{Field, Section};
use crate::Upstream;

pub(super) fn read(table: &Section, upstream: &mut Upstream) {
    table.set("redact", &mut upstream.redact, |field| Some(rules(field)));
    let same = upstream.redact.clone();
    table.set("redact_arguments", &mut upstream.redact_arguments, |field| {
        Some(match field.value.and_then(|value| value.as_bool()) {
            Some(true) if same.is_empty() => {
                field.error_with("is true, but `redact` names nothing", || {
                    r#"list the kinds, as in ["secrets"]"#.into()
                });
                same
            }
            Some(true) => same,
            Some(false) => Rules::default(),
            None => rules(field),
        })
    });
}

fn rules(field: &Field) -> Rules {
    if field.value.is_none() && !field.is_table() {
        field.error_with("cannot be written in double brackets", || {
            r#"write one list, as in ["secrets", { name = "employee", pattern = 'EMP-\d{6}' }]"#.into()
        });
        return Rules::default();
    }
    let mut detectors = Vec::new();
    let mut patterns = Vec::new();
    let mut names = Vec::new();
    for element in field.elements() {
        if element.is_table() {
            patterns.extend(element.table(|table| pattern(table, &mut names)).flatten());
        } else {
            detectors.extend(element.choice(&Detector::ALL.map(|detector| (detector.name(), detector))));
        }
    }
    if patterns.len() > Rules::MAX_PATTERNS {
        field.error(format_args!("has more than {} patterns", Rules::MAX_PATTERNS));
    }
    Rules::new(&detectors, patterns)
}

fn pattern(table: &Section, names: &mut Vec<String>) -> Option<Pattern> {
    let name = table.require("name", r#""employee""#).and_then(|field| {
        field.parsed(|name: &str| {
            let is_taken = names.iter().any(|it| it == name);
            if is_taken {
                Err("another pattern has it".into())
            } else {
                Pattern::check_name(name).map(|()| name.to_owned())
            }
        })
    });
    let source = table.require("pattern", r"'EMP-\d{6}'");
    names.extend(name.clone());
    let name = name?;
    let source = source?;
    source.check(Pattern::new(&name, source.text()?))
}
