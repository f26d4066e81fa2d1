//! State that a client holds for us: session ids, request state and task ids.
//!
//! A token is its payload and a keyed hash of the payload, its purpose and its caller. It cannot be forged, altered or
//! used by another caller, and it needs no table. It hides nothing, so a payload holds only what its caller may know.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::answer::{Reason, Refusal};

const TAG: usize = 16;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Session = 1,
    RequestState = 2,
    Task = 3,
}

pub(crate) struct Sealer {
    key: [u8; 32],
    /// Tells this process from the other replicas. Empty for a gateway that runs alone.
    instance: String,
}

#[derive(Serialize, Deserialize)]
struct Expiring<T>(i64, T);

impl Sealer {
    pub fn new(secret: &[u8], instance: &str) -> Self {
        Self { key: blake3::derive_key("toolweir sealed tokens 1", secret), instance: instance.into() }
    }

    fn tag(&self, purpose: Purpose, caller: &str, payload: &[u8]) -> [u8; TAG] {
        let mut signed = smallvec::SmallVec::<[u8; 512]>::new();
        signed.push(purpose as u8);
        signed.extend_from_slice(&(caller.len() as u32).to_le_bytes());
        signed.extend_from_slice(caller.as_bytes());
        signed.extend_from_slice(payload);
        let mut tag = [0; TAG];
        tag.copy_from_slice(&blake3::keyed_hash(&self.key, &signed).as_bytes()[..TAG]);
        tag
    }

    /// A name that nobody can guess for something that waits in this process, such as a question.
    pub fn local_name(&self) -> String {
        self.instance.clone() + &blake3::keyed_hash(&self.key, &fastrand::u128(..).to_le_bytes()).to_hex()[..32]
    }

    /// Refuses a request about a [`Self::local_name`] that another replica made. `what` starts a sentence.
    pub fn check_is_local(&self, name: &str, what: &str) -> Result<(), Refusal> {
        if name.starts_with(&self.instance) {
            return Ok(());
        }
        let message = format!(
            "{what} on another replica of the gateway, or on one that has since stopped, so the answer was not \
             delivered. The call may have run in part. Tell the gateway's operator: the load balancer must send \
             all requests with one credential to one replica."
        );
        Err(Refusal::new(Reason::WrongReplica, message))
    }

    pub fn seal(&self, purpose: Purpose, caller: &str, payload: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode([payload, &self.tag(purpose, caller, payload)].concat())
    }

    pub fn open(&self, purpose: Purpose, caller: &str, token: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        let mut bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
        let (payload, tag) = bytes.split_last_chunk::<TAG>()?;
        let genuine = constant_time_eq::constant_time_eq_16(tag, &self.tag(purpose, caller, payload));
        bytes.truncate(bytes.len() - TAG);
        genuine.then_some(bytes)
    }

    pub fn seal_for(
        &self,
        lifetime: std::time::Duration,
        purpose: Purpose,
        caller: &str,
        value: &impl Serialize,
    ) -> String {
        let expires = jiff::Timestamp::now().as_millisecond().saturating_add_unsigned(lifetime.as_millis() as u64);
        self.seal(purpose, caller, &serde_json::to_vec(&Expiring(expires, value)).unwrap_or_default())
    }

    pub fn open_unexpired<T: DeserializeOwned>(&self, purpose: Purpose, caller: &str, token: &str) -> Option<T> {
        let Expiring(expires, value) = serde_json::from_slice(&self.open(purpose, caller, token)?).ok()?;
        (jiff::Timestamp::now().as_millisecond() < expires).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_token_opens_only_unchanged_unexpired_and_for_its_caller_and_purpose() {
        let sealer = Sealer::new(b"secret", "");
        let token = sealer.seal_for(Duration::from_secs(60), Purpose::Task, "ann", &7);
        let open = |sealer: &Sealer, purpose, caller, token| sealer.open_unexpired::<u8>(purpose, caller, token);
        assert_eq!(open(&sealer, Purpose::Task, "ann", &token), Some(7));
        assert_eq!(open(&sealer, Purpose::Task, "bob", &token), None);
        assert_eq!(open(&sealer, Purpose::RequestState, "ann", &token), None);
        assert_eq!(open(&Sealer::new(b"other", ""), Purpose::Task, "ann", &token), None);
        let changed = token.replacen('W', "X", 1);
        assert_eq!(open(&sealer, Purpose::Task, "ann", &changed), None);
        let expired = sealer.seal_for(Duration::ZERO, Purpose::Task, "ann", &7);
        assert_eq!(open(&sealer, Purpose::Task, "ann", &expired), None);
    }
}
