//! `toolweir.toml`: parsing, validation and editing, with the secrets that it names.
//!
//! This crate knows nothing about requests.

pub mod clients;
mod condition;
mod deny_list;
mod edit;
mod entry;
mod error;
mod files;
mod globs;
mod key;
mod locate;
mod lock_file;
mod login_store;
mod model;
mod names;
mod parse;
mod paths;
mod salvage;
mod secret;
mod secret_store;
mod store;
pub mod tls;
mod units;
mod watch;

pub use condition::Condition;
pub use deny_list::DenyList;
pub use edit::{Checked, Draft, Staged, edit, init, parse_expiry, preview};
pub use entry::{Settings, parse_setting};
pub use error::{Diagnostic, Error, Excerpt, Place, Severity, closest};
pub use files::{create_data_dir, read_text};
pub use globs::{GlobError, Globs};
pub use key::{KeyHash, generate as generate_secret, generate_key};
pub use locate::{FILE_NAME, locate, user_path};
pub use lock_file::LockFile;
pub use login_store::{Login, LoginLock, LoginStore, Tokens};
pub use model::*;
pub use names::{MAX_UPSTREAM_NAME, RESERVED_NAMES};
pub use parse::{Secrets, report::Report};
pub use salvage::Salvage;
pub use secret::Secret;
pub use secret_store::SecretStore;
pub use units::{Rate, format_duration, parse_duration, parse_size, parse_time};
pub use watch::Watch;
