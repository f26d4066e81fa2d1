//! Personal keys, for scripts that cannot open a browser.

use std::time::Duration;

use config::{Name, Secret, format_duration};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;

use crate::{Error, People, Person, digest, random};

pub(crate) const KEY: &str = "twp_";
const MAX_KEYS: usize = 20;
const MAX_NAME: usize = 64;

/// Stored under the digest of the key. It acts as its owner, with the grants that they have at each call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PersonalKey {
    pub subject: String,
    pub name: String,
    /// Which of the owner's grants it may use. `None` is all of them.
    pub grants: Option<Vec<Name>>,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Record for PersonalKey {
    const KIND: &'static str = "personal-key";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

/// What someone asks for.
pub struct NewKey<'a> {
    pub name: &'a str,
    pub lifetime: Duration,
    /// Empty for all of the owner's.
    pub grants: Vec<&'a str>,
}

impl People {
    /// Why this person can have no key, if so.
    pub fn bar_to_keys(&self, person: &Person) -> Option<&'static str> {
        if self.settings.key_lifetime.is_zero() {
            Some("The gateway's operator has turned personal keys off.")
        } else if !person.can_be_rechecked() {
            Some("Personal keys need the sign-in provider to give the gateway refresh tokens, and it does not.")
        } else {
            self.grants_of(person).is_empty().then_some("You have no grant for a key to use.")
        }
    }

    /// Makes a key, which cannot be shown again.
    pub async fn create_key(
        &self,
        person: &Person,
        NewKey { name, lifetime, grants }: NewKey<'_>,
    ) -> Result<Secret, Error> {
        let invalid = |why: String| Err(Error::invalid("invalid_request", why));
        if let Some(why) = self.bar_to_keys(person) {
            return Err(Error::Refused(why.into()));
        }
        if !(1..=MAX_NAME).contains(&name.len())
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
        {
            return invalid(format!("a key's name is 1 to {MAX_NAME} letters, digits, dots, dashes and underscores"));
        }
        if lifetime.is_zero() || lifetime > self.settings.key_lifetime {
            return invalid(format!("a key must expire, within {}", format_duration(self.settings.key_lifetime)));
        }
        let held = self.grants_of(person);
        if !grants.iter().all(|grant| held.iter().any(|held| ***held == **grant)) {
            return Err(Error::Refused("a key can have only grants that you have".into()));
        }
        let others = self.store.list::<PersonalKey>(Some(&person.subject)).await?;
        if others.iter().any(|other| other.record.name == name) {
            return invalid(format!("you already have a key named {name}"));
        } else if others.len() >= MAX_KEYS {
            return invalid(format!("you have {MAX_KEYS} keys, which is the most; revoke one first"));
        }
        let now = Timestamp::now();
        let key = PersonalKey {
            subject: person.subject.clone(),
            name: name.into(),
            grants: (!grants.is_empty()).then(|| grants.into_iter().map(Name::from).collect()),
            created: now,
            expires: now + lifetime,
        };
        let (secret, keep) = (random(KEY)?, MAX_KEYS as u32);
        let id = digest(secret.expose());
        self.store.put_among(&id, &key, keep).await?;
        if self.is_signed_out(person)? {
            self.store.remove::<PersonalKey>(&id, None).await?;
            return Err(Error::Refused("you have been signed out".into()));
        }
        Ok(secret)
    }

    /// Ends one of a person's own keys, and returns it.
    pub async fn revoke_key(&self, person: &Person, id: &str) -> Result<Option<PersonalKey>, Error> {
        let found = self.store.get::<PersonalKey>(id).await?.filter(|found| found.record.subject == person.subject);
        let Some(found) = found else { return Ok(None) };
        Ok(self.store.remove::<PersonalKey>(id, None).await?.then_some(found.record))
    }
}
