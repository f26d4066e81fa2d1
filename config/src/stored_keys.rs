//! Keys that replicas keep in the store, and how they join the file's. Where the two clash, the file has its way.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{Config, Diagnostic, Error, Key, KeyHash, Name, Settings, parse};

pub type StoredKeys = BTreeMap<Name, Arc<StoredKey>>;

/// One key's entry in the store.
#[derive(Debug, PartialEq)]
pub struct StoredKey {
    /// What a `[keys.NAME]` table would say.
    pub settings: Settings,
    /// Or why it is not valid, as when a later release wrote it.
    key: Result<Arc<Key>, String>,
    revoked: BTreeSet<KeyHash>,
}

impl StoredKey {
    pub fn new(name: &str, settings: Settings) -> Self {
        let mut revoked = BTreeSet::new();
        let key = match parse::lone_key(name, &settings, None, &mut revoked) {
            Ok((key, _)) => Ok(Arc::new(Key { is_stored: true, ..key })),
            Err(Error::Invalid(mistakes)) => Err(Vec::from_iter(mistakes.iter().map(Diagnostic::brief)).join("; ")),
            Err(error) => Err(error.to_string()),
        };
        Self { settings, key, revoked }
    }
}

impl Config {
    /// Whether the store may hold keys that this configuration does not know.
    pub fn lacks_stored_keys(&self) -> bool {
        self.store.url.is_some() && self.stored_keys.is_none()
    }

    /// Checks an entry for the store as the file's would be checked, and returns its warnings.
    pub fn check_stored_key(&self, name: &str, settings: &Settings) -> Result<Vec<Diagnostic>, Error> {
        parse::lone_key(name, settings, Some(self), &mut BTreeSet::new()).map(|(_, warnings)| warnings)
    }

    /// Adds `stored_keys` to `keys`, in place of those that were added before.
    pub fn join_stored_keys(&mut self) {
        let Some(stored) = self.stored_keys.clone() else { return };
        self.keys.retain(|_, key| !key.is_stored);
        self.stored_key_problems.clear();
        let named_hashes = |key: &Key| Vec::from_iter(key.hashes().map(|hash| (hash, key.name.clone())));
        let mut owners: HashMap<_, _> = self.keys.values().flat_map(|key| named_hashes(key)).collect();
        for (name, entry) in &*stored {
            // A revocation holds even in an entry that is ignored.
            self.revoked.extend(&entry.revoked);
            match entry.key.clone().and_then(|key| self.check_clashes(&key, &owners).map(|()| key)) {
                Ok(key) => {
                    owners.extend(named_hashes(&key));
                    let key = self.without_dropped_grants(key);
                    self.keys.insert(name.clone(), key);
                }
                Err(cause) => self.stored_key_problems.push(format!("the stored key `{name}` is ignored: {cause}")),
            }
        }
    }

    fn check_clashes(&self, key: &Key, owners: &HashMap<KeyHash, Name>) -> Result<(), String> {
        if self.keys.contains_key(&key.name) {
            return Err("the file has a key of that name. Remove one of the two".into());
        }
        let owner = key.hashes().find_map(|hash| owners.get(&hash));
        owner.map_or(Ok(()), |owner| Err(format!("the key `{owner}` has the same hash. Remove one of the two")))
    }

    /// Each grant only adds to what a key may do, so the others can stay.
    fn without_dropped_grants(&mut self, key: Arc<Key>) -> Arc<Key> {
        let (grants, dropped): (Vec<_>, Vec<_>) =
            key.grants.iter().cloned().partition(|grant| self.grants.contains_key(grant));
        if dropped.is_empty() {
            return key;
        }
        let (name, dropped) = (&key.name, dropped.join("`, `"));
        self.stored_key_problems
            .push(format!("the stored key `{name}` goes without `{dropped}`: the file has no such grant"));
        Arc::new(Key { grants, ..Key::clone(&key) })
    }
}
