//! Recognizes credentials and masks them. It does no I/O, and knows neither the configuration nor the protocol.
//!
//! There are three ways to recognize a credential, and each is written once, here:
//!
//! - By the name that holds it: [`names`] has the word list. [`mask_members`] and [`mask_assignments`] apply such a
//!   test to JSON and to free text.
//! - By its look: `detect` has the formats and checksums, [`shapes`] adds guesses to them, [`words`] tells a generated
//!   string from a name, and `logins` finds a URL's password.
//! - By its value, when we hold it ourselves: [`Masker`] for text, and [`JsonMasker`] for JSON, which must stay valid.
//!
//! A [`Setting`] is judged by name and look together. A caller chooses what to search, how sure it must be, and which
//! marker takes a credential's place. [`Rules`] put markers in place of what `detect` or an operator's [`Pattern`] finds,
//! which may also be personal data.

mod assignments;
mod detect;
mod escapes;
mod json;
mod json_masker;
mod logins;
mod masker;
pub mod names;
mod pattern;
mod prefilter;
mod rules;
mod settings;
pub mod shapes;
pub mod words;

pub use assignments::mask_assignments;
pub use detect::Detector;
pub use json::mask_members;
pub use json_masker::JsonMasker;
pub use logins::has_password;
pub use masker::Masker;
pub use pattern::Pattern;
pub use rules::{Counts, Form, Rules};
pub use settings::{Origin, Setting, mask_uris};

/// What callers, rows and logs show in a credential's place.
pub const HIDDEN: &str = "[hidden]";

fn compile(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the built-in patterns are valid")
}
