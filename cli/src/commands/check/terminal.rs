//! The report for a terminal: a line for each group, and the evidence of what did not pass.

use std::io;

use rollout::check::{Check, Group, Report, Status};

use crate::{
    human,
    output::{self, Colour, Painter},
};

/// How many of a failed check's last events are shown. The other reports hold them all.
const EVENTS_SHOWN: usize = 6;
const LONGEST_EVENT: usize = 200;
const LONGEST_DETAIL: usize = 600;

pub fn print(report: &Report, verbose: bool) -> anyhow::Result<()> {
    output::styled(Colour::Bold, &format!("{}: {}", report.name, report.endpoint))?;
    for section in &report.sections {
        output::styled(Colour::Bold, &format!("\n{} (owner: {})", section.title, section.owner))?;
        section.groups.iter().try_for_each(|group| print_group(group, verbose))?;
    }
    let took = human::micros((report.duration_ms * 1000.0) as u64);
    let colour = colour(report.totals.status());
    output::styled(colour, &format!("\n{}: {} in {took}.", report.verdict(), report.totals))?;
    let owners = report.sections.iter().filter(|section| section.totals().status().needs_attention());
    let owners: Vec<_> = owners.map(|section| format!("{} ({})", section.owner, section.title)).collect();
    if owners.is_empty() { Ok(()) } else { output::line(format_args!("To look into it: {}.", owners.join(", "))) }
}

fn print_group(group: &Group, verbose: bool) -> anyhow::Result<()> {
    let totals = group.totals();
    if let Some(Check { status: Status::NotRun, detail, .. }) = group.checks.first()
        && !verbose
        && group.checks.iter().all(|check| check.status == Status::NotRun && check.detail == *detail)
    {
        return print_line("  ", Status::NotRun, &group.name, detail);
    }
    print_line("  ", totals.status(), &group.name, &totals.to_string())?;
    for check in group.checks.iter().filter(|check| verbose || check.status != Status::Passed) {
        print_line("    ", check.status, &check.name, &check.detail)?;
        let first = check.events.len().saturating_sub(EVENTS_SHOWN);
        for event in check.events[first..].iter().filter(|_| check.status == Status::Failed) {
            let text = human::shortened(&event.text, LONGEST_EVENT);
            output::styled(Colour::Dim, &format!("{:13}#{} {} {text}", "", event.number, event.kind))?;
        }
    }
    Ok(())
}

fn print_line(indent: &str, status: Status, name: &str, detail: &str) -> anyhow::Result<()> {
    let label = if status == Status::Failed { "FAILED" } else { status.label() };
    let label = Painter::of(&io::stdout()).apply(colour(status), &format!("{label:7}"));
    let colon = if detail.is_empty() { "" } else { ": " };
    let detail = human::shortened(detail, LONGEST_DETAIL);
    output::write_safe(&format!("{indent}{label}  {}{colon}{}\n", output::plain(name), output::plain(&detail)))
}

fn colour(status: Status) -> Colour {
    match status {
        Status::Passed => Colour::Green,
        Status::Failed => Colour::Red,
        Status::NotRun => Colour::Yellow,
        Status::Skipped => Colour::Dim,
    }
}
