//! Behaviour tests in plain language.

mod cases;
mod mistakes;
mod runs;
mod statements;

use super::*;

/// `toolweir check` on a file with this text, with the rig's keys under their own names.
fn command(dir: &Path, text: &str, args: &[&str]) -> Command {
    std::fs::write(dir.join("test.mcpr"), text).unwrap();
    let patience: &[&str] = if text.contains("Default timeout") { &[] } else { &["--timeout", "40s"] };
    let mut command = toolweir(dir, &[&["check", "test.mcpr", "--json"], patience, args].concat());
    command.env("TOOLWEIR_KEY_WRITER", secret("writer")).env("TOOLWEIR_KEY_READER", secret("reader"));
    command
}

async fn check(dir: &Path, text: &str, args: &[&str]) -> Report {
    Report::of(run(command(dir, text, args)).await)
}
