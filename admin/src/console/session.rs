//! Who is signed in with a token, the one-time links, and who has been failing to sign in.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    time::{Duration, Instant},
};

use config::{KeyHash, Secret};
use parking_lot::Mutex;

use crate::auth::Role;

pub(super) const LIFETIME: Duration = Duration::from_hours(12);
const LINK_LIFETIME: Duration = Duration::from_mins(15);
/// For each role, so that viewers cannot crowd an admin out.
const MAX_SESSIONS: usize = 1024;
const MAX_ADDRESSES: usize = 4096;
const FREE_FAILURES: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const FAILURES_KEPT: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(super) struct Session {
    pub role: Role,
    /// The token that opened the session. The session ends when this no longer gives its role.
    pub token: Secret,
    pub csrf: Secret,
    expires: Instant,
}

/// Cookies and codes are kept as hashes, so looking one up gives nothing away by its timing.
#[derive(Default)]
pub(super) struct Sessions {
    open: Mutex<HashMap<KeyHash, Session>>,
    links: Mutex<HashMap<KeyHash, (Secret, Instant)>>,
    /// How many times an address has failed, and when last.
    failures: Mutex<HashMap<IpAddr, (u32, Instant)>>,
}

impl Sessions {
    /// Starts a session, and returns its cookie's value. Past the limit, the oldest session of that role ends.
    pub fn open(&self, role: Role, token: Secret, now: Instant) -> io::Result<Secret> {
        let cookie = config::generate_secret("")?;
        let csrf = config::generate_secret("")?;
        let mut open = self.open.lock();
        open.retain(|_, session| now < session.expires);
        let peers = || open.iter().filter(|(_, session)| session.role == role);
        let oldest = peers().min_by_key(|(_, session)| session.expires).map(|(id, _)| *id);
        if let Some(oldest) = oldest.filter(|_| peers().count() >= MAX_SESSIONS) {
            open.remove(&oldest);
        }
        open.insert(KeyHash::of(cookie.expose()), Session { role, token, csrf, expires: now + LIFETIME });
        Ok(cookie)
    }

    pub fn find(&self, id: KeyHash, now: Instant) -> Option<Session> {
        self.open.lock().get(&id).cloned().filter(|session| now < session.expires)
    }

    pub fn close(&self, id: KeyHash) {
        self.open.lock().remove(&id);
    }

    /// Returns a code that stands for `token`, once.
    pub fn make_link(&self, token: Secret, now: Instant) -> io::Result<Secret> {
        let code = config::generate_secret("")?;
        self.links.lock().insert(KeyHash::of(code.expose()), (token, now + LINK_LIFETIME));
        Ok(code)
    }

    /// The token that `code` stands for, unless the code has been used or has expired.
    pub fn use_link(&self, code: &str, now: Instant) -> Option<Secret> {
        self.links.lock().remove(&KeyHash::of(code)).filter(|(_, expires)| now < *expires).map(|(token, _)| token)
    }

    /// How long `address` must wait before it tries again. It doubles with each failure.
    pub fn wait(&self, address: IpAddr, now: Instant) -> Option<Duration> {
        let (count, last) = *self.failures.lock().get(&address)?;
        let wait = Duration::from_secs(2u64.saturating_pow(count.checked_sub(FREE_FAILURES)?)).min(LONGEST_WAIT);
        (last + wait).checked_duration_since(now)
    }

    pub fn note_failure(&self, address: IpAddr, now: Instant) {
        let mut failures = self.failures.lock();
        failures.retain(|_, (_, last)| now < *last + FAILURES_KEPT);
        let oldest = failures.iter().min_by_key(|(_, (_, last))| *last).map(|(address, _)| *address);
        if let Some(oldest) = oldest.filter(|_| failures.len() >= MAX_ADDRESSES) {
            failures.remove(&oldest);
        }
        let (count, last) = failures.entry(address).or_insert((0, now));
        *count = count.saturating_add(1);
        *last = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_sessions_expire() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let token = Secret::new("token");
        let [fresh, stale] = [(); 2].map(|()| sessions.make_link(token.clone(), now).unwrap());
        assert_eq!(sessions.use_link(fresh.expose(), now + LINK_LIFETIME / 2), Some(token.clone()));
        assert_eq!(sessions.use_link(fresh.expose(), now), None);
        assert_eq!(sessions.use_link(stale.expose(), now + LINK_LIFETIME), None);

        let id = KeyHash::of(sessions.open(Role::Admin, token.clone(), now).unwrap().expose());
        (0..=MAX_SESSIONS).for_each(|_| drop(sessions.open(Role::Viewer, token.clone(), now).unwrap()));
        assert_eq!(sessions.open.lock().len(), MAX_SESSIONS + 1);
        assert!(sessions.find(id, now + LIFETIME / 2).is_some() && sessions.find(id, now + LIFETIME).is_none());
    }

    #[test]
    fn the_wait_doubles_for_one_address() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let address = IpAddr::from([127, 0, 0, 1]);
        let waits = [(); 11].map(|()| {
            sessions.note_failure(address, now);
            sessions.wait(address, now).map_or(0, |wait| wait.as_secs())
        });
        assert_eq!(waits, [0, 0, 0, 0, 1, 2, 4, 8, 16, 30, 30]);
        assert_eq!(sessions.wait([127, 0, 0, 2].into(), now), None);
        assert_eq!(sessions.wait(address, now + 2 * LONGEST_WAIT), None);
    }
}
