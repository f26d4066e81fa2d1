//! A message about a change, which the session's next page shows once.

use std::{collections::HashMap, time::Duration};

use config::KeyHash;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::{Record, Store};

use super::user::User;

/// The next page follows at once, and a new key should not lie about.
const LIFETIME: Duration = Duration::from_mins(5);

/// It has no `Debug`, since it may hold a key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Notice {
    pub text: String,
    /// The name of a key that was just made, and the key.
    pub key: Option<(String, String)>,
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
pub(super) struct Notices(Mutex<HashMap<KeyHash, Waiting>>);

impl Notices {
    pub async fn leave(&self, store: &Store, user: &User, notice: Notice) {
        let now = Timestamp::now();
        let subject = user.person.as_ref().map(|person| person.subject.clone()).unwrap_or_default();
        let waiting = Waiting { notice, subject, expires: now + LIFETIME };
        if user.person.is_none() || store.put(&user.id.to_string(), &waiting).await.is_err() {
            let mut here = self.0.lock();
            here.retain(|_, waiting| now < waiting.expires);
            here.insert(user.id, waiting);
        }
    }

    pub async fn take(&self, store: &Store, user: &User) -> Option<Notice> {
        let here = self.0.lock().remove(&user.id).filter(|waiting| Timestamp::now() < waiting.expires);
        let id = user.id.to_string();
        // Finding a person has brought the mirror up to date, so most pages need not ask the database.
        let is_stored = here.is_none() && user.person.is_some() && store.holds::<Waiting>(&id);
        let waiting = if is_stored { store.take(&id).await.ok()? } else { here };
        waiting.map(|waiting| waiting.notice)
    }
}
