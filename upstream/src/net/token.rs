//! An access token, and what replies have shown of it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use http::HeaderValue;
use tokio::time::Instant;

pub(crate) struct Token {
    pub header: HeaderValue,
    pub renew_at: Option<SystemTime>,
    pub expires: Option<SystemTime>,
    /// Whether another can be had without a new sign-in.
    pub is_renewable: bool,
    /// Until when a 401 is no reason to replace it, unless it `has_worked`.
    pub last_resort_until: Option<Instant>,
    pub has_worked: AtomicBool,
    pub is_rejected: AtomicBool,
}

impl Token {
    /// The upstream has answered a request that bore it, with anything but 401.
    pub fn note_accepted(&self) {
        if !self.has_worked.load(Relaxed) {
            self.has_worked.store(true, Relaxed);
        }
    }

    pub fn is_usable(&self, now: SystemTime) -> bool {
        !self.is_rejected.load(Relaxed) && self.expires.is_none_or(|expires| now < expires)
    }

    pub fn is_due(&self, now: SystemTime) -> bool {
        self.renew_at.is_some_and(|at| now >= at)
    }
}
