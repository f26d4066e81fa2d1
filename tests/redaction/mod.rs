//! An upstream's `redact` and `redact_arguments`.

mod arguments;
mod detectors;
mod replies;
pub mod samples;
mod settings;

use self::samples::{marker, one};
use crate::rig::*;

const EVERYTHING: &str =
    r"redact = ['secrets', 'cards', 'iban', 'ssn', 'email', { name = 'employee', pattern = 'EMP-\d{6}' }]";
const CAPTURE: &str = "capture = { arguments = true, results = true }";

fn crm(era: Era) -> MockBuilder {
    Mock::builder(era).tool("find").describe("capabilities", json!({"tools": {}, "resources": {}, "prompts": {}}))
}

async fn start(mock: &Mock, settings: &[&str]) -> Rig {
    Rig::builder().upstream("crm", mock).set("upstreams.crm", &settings.join("\n")).standard_keys().start().await
}

/// Looks in the journal, the audit log and the gateway's own log.
#[track_caller]
fn assert_not_kept(rig: &Rig, samples: &[&str]) {
    let files = files_under(&rig.dir().join(".toolweir")).into_iter().filter_map(|file| std::fs::read(file).ok());
    let kept = files.chain([rig.log().into_bytes()]).collect::<Vec<_>>().concat();
    let holds = |text: &str| memchr::memmem::find(&kept, text.as_bytes()).is_some();
    assert!(holds("writer@example.com"), "no row was found");
    for sample in samples {
        assert!(!holds(sample), "{sample} is kept");
    }
}
