//! One option for each of the audit log's filters, so that the command line and the API cannot drift apart.

use audit::{Field, Filter};
use clap::{Arg, ArgAction, ArgMatches, Command, error::ErrorKind};

/// Names, their values' placeholders, and help.
const CONDITIONS: [(&str, &str, &str); 6] = [
    ("since", "WHEN", "How long ago, such as 2h, or a time, such as 'yesterday 15:00'"),
    ("until", "WHEN", "Likewise; rows from before it"),
    ("tz", "ZONE", "The time zone in which to read and show times, such as Europe/Berlin or local [default: UTC]"),
    ("slower_than", "DURATION", "Requests that took longer, such as 500ms"),
    ("faulted", "BOOL", "Only (true) or without (false) injected faults"),
    ("id", "ID", "The row with this id"),
];

pub struct Filters(pub Filter);

/// The short help of a field's option. `None` for a field that `-h` leaves out and only `--help` lists.
fn help(field: Field) -> Option<&'static str> {
    Some(match field {
        Field::Key => "The key's name",
        Field::Actor => "Who answers for the key",
        Field::Method => "Such as tools/call",
        Field::Upstream => "The upstream's name",
        Field::Tool => "The tool or prompt as agents see it (UPSTREAM__NAME), or the upstream's own name or URI",
        Field::Grant => "The grant that allowed it, or came closest",
        Field::Decision => "allow or deny",
        Field::Reason => "Why it was refused or failed, such as read_only",
        Field::Outcome => "ok, tool_error, invalid, failed, cancelled, refused, input_required or unknown",
        Field::Fault => "The kind of injected fault",
        Field::FaultId => "The id of an injected fault",
        Field::Approval => "The id of a request for approval",
        Field::Redacted => "Matches by kind, such as '*cards=*'",
        _ => return None,
    })
}

fn option(name: &'static str) -> Arg {
    let long: &'static str = name.replace('_', "-").leak();
    let option = Arg::new(name).long(long).action(ArgAction::Append);
    option.help_heading("Filters (in a GLOB, * is any text; repeat one for alternatives)")
}

impl clap::Args for Filters {
    fn augment_args(command: Command) -> Command {
        let conditions = CONDITIONS.map(|(name, value, help)| {
            let option = option(name).value_name(value).help(help);
            if name == "faulted" { option.num_args(0..=1).default_missing_value("true") } else { option }
        });
        let fields = Field::ALL.map(|field| {
            let option = option(field.name()).value_name("GLOB").hide_short_help(help(field).is_none());
            option.help(help(field).map_or_else(|| format!("The row's {}", field.name()), str::to_owned))
        });
        command.args(conditions).args(fields)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Filters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let names = CONDITIONS.map(|(name, ..)| name).into_iter().chain(Field::ALL.map(Field::name));
        let values = |name| matches.get_many::<String>(name).into_iter().flatten().map(move |value| (name, value));
        let pairs: Vec<_> = names.flat_map(values).collect();
        let wrong = |why: String| clap::Error::raw(ErrorKind::InvalidValue, why);
        // An empty value may come from an unset shell variable. Ignoring it would widen the answer to everyone's rows.
        if let Some((name, _)) = pairs.iter().find(|(_, value)| value.trim().is_empty()) {
            return Err(wrong(format!("`{name}`: the value is empty")));
        }
        Filter::from_pairs(pairs).map(Self).map_err(|error| wrong(error.to_string()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|filters| *self = filters)
    }
}
