//! `toolweir.toml`: parsing, validation and editing, with the secrets that it names.
//!
//! Every crate but `mcp` and `redact` builds on this one, which knows nothing about requests.
//!
//! - Reading: `locate` finds the file, `parse` turns it into the [`Config`] of `model`, `watch` notices changes, and
//!   `partial` gets what it can from a broken one. `writers` tells whether a file is still being written.
//! - Changing: `edit` replaces the file under a lock, and `entry` reads and sets one entry as JSON.
//! - Kept beside it: `secret_store`, `deny_list`, `login_file` and `imported` in `data_dir` (all on `store`), and `lock_file`.
//! - `stored_keys` joins the keys in the replicas' database to the file's.
//! - Values: `units`, `globs`, `condition`, `key`, `secret` and `names`. `descriptors` shares out the open files.
//! - `values` has the settings as an audit row may show them.
//! - `inherited` has the variables that a child gets.
//! - [`clients`] imports and writes the server lists of agent clients.

mod backup_list;
pub mod clients;
mod condition;
mod deny_list;
mod descriptors;
mod edit;
mod entry;
mod error;
mod files;
mod globs;
mod imported;
mod inherited;
mod key;
mod locate;
mod lock_file;
mod login_file;
mod model;
mod names;
mod parse;
mod partial;
mod paths;
mod secret;
mod secret_store;
mod store;
mod stored_keys;
mod units;
mod values;
mod watch;
mod writers;

pub use backup_list::BackupList;
pub use condition::Condition;
pub use deny_list::DenyList;
pub use descriptors::DescriptorLimit;
pub use edit::{Draft, LockedEdit, ValidatedEdit, edit, init, preview};
pub use entry::{Settings, parse_setting};
pub use error::{Diagnostic, Error, Excerpt, Location, Severity, closest, did_you_mean, name_hint};
pub use files::{create_data_dir, read_file, read_text, replace_file};
pub use globs::{GlobError, Globs};
pub use inherited::{CA_VARIABLES, is_inherited};
pub use key::{KeyHash, generate as generate_secret, generate_key};
pub use locate::{FILE_NAME, locate, user_path};
pub use lock_file::LockFile;
pub use login_file::{Edition, Login, LoginFile, SavedLogin, Tokens};
pub use model::*;
pub use names::{
    MAX_UPSTREAM_NAME, SEARCH_ENDPOINT, check_entry as check_entry_name, check_upstream as check_upstream_name,
    is_reserved, legal_name,
};
pub use parse::{Secrets, report::Report};
pub use partial::PartialConfig;
pub use secret::Secret;
pub use secret_store::SecretStore;
pub use stored_keys::{StoredKey, StoredKeys};
pub use units::{Rate, format_duration, parse_duration, parse_expiry, parse_time};
pub use values::{Difference, RecordedValues, SettingChange, Values};
pub use watch::Watch;
pub use writers::{is_open_for_writing, once_written};
