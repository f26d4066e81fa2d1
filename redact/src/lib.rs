//! Recognizes credentials and masks them. It does no I/O, and knows neither the configuration nor the protocol.
//!
//! There are three ways to recognize a credential, and each is written once, here:
//!
//! - By the name that holds it: [`names`] has the word list. [`mask_members`] and [`mask_assignments`] apply such a
//!   test to JSON and to free text.
//! - By its look: [`shapes`] has the token formats, [`words`] tells a generated string from a name, and `logins` finds
//!   a URL's password.
//! - By its value, when we hold it ourselves: [`Masker`] for text, and [`JsonMasker`] for JSON, which must stay valid.
//!
//! A [`Setting`] is judged by name and look together. A caller chooses what to search, how sure it must be, and which
//! marker takes a credential's place.

mod assignments;
mod json;
mod json_masker;
mod logins;
mod masker;
pub mod names;
mod prefilter;
mod settings;
pub mod shapes;
pub mod words;

pub use assignments::mask_assignments;
pub use json::mask_members;
pub use json_masker::JsonMasker;
pub use logins::has_password;
pub use masker::Masker;
pub use settings::{Origin, Setting, mask_uris};

/// What callers, rows and logs show in a credential's place.
pub const HIDDEN: &str = "[hidden]";

fn compile(pattern: &str) -> regex::Regex {
    regex::Regex::new(pattern).expect("the built-in patterns are valid")
}
