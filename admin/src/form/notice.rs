//! A message about a change, which the session's next page shows once.

use std::{collections::HashMap, time::Duration};

use config::KeyHash;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::{Record, Store};

use super::{Sender, sentence};

/// The next page follows at once, and a new key should not lie about.
pub(super) const LIFETIME: Duration = Duration::from_mins(5);

/// It has no `Debug`, since it may hold a key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub text: String,
    /// The name of a key that was just made, and the key.
    pub key: Option<(String, String)>,
    /// Whether the change did less than its sender may think.
    #[serde(default)]
    pub is_warning: bool,
}

impl Notice {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), key: None, is_warning: false }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::new(text) }
    }

    /// Adds a line about what is legal but probably a mistake.
    pub fn warn(self, warning: String) -> Self {
        Self { text: format!("{}\nWarning: {}", self.text, sentence(&warning)), is_warning: true, ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    notice: Notice,
    subject: String,
    expires: Timestamp,
}

impl Record for Waiting {
    const KIND: &'static str = "console-notice";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

/// A person's next page may come from another replica, so their notice waits in the store. It waits here for a token's
/// session, and while the store is down.
#[derive(Default)]
pub(crate) struct Notices(Mutex<HashMap<KeyHash, Waiting>>);

impl Notices {
    pub async fn leave(&self, store: &Store, sender: &Sender, notice: Notice) {
        let now = Timestamp::now();
        let subject = sender.subject.clone().unwrap_or_default();
        let waiting = Waiting { notice, subject, expires: now + LIFETIME };
        if sender.subject.is_none() || store.put(&sender.session.to_string(), &waiting).await.is_err() {
            let mut here = self.0.lock();
            here.retain(|_, waiting| now < waiting.expires);
            here.insert(sender.session, waiting);
        }
    }

    pub async fn take(&self, store: &Store, sender: &Sender) -> Option<Notice> {
        let here = self.0.lock().remove(&sender.session).filter(|waiting| Timestamp::now() < waiting.expires);
        let id = sender.session.to_string();
        // Finding a person has brought the mirror up to date, so most pages need not ask the database.
        let is_stored = here.is_none() && sender.subject.is_some() && store.holds::<Waiting>(&id);
        let waiting = if is_stored { store.take(&id).await.ok()? } else { here };
        waiting.map(|waiting| waiting.notice)
    }
}
