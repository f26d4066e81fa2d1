//! Closes the listener without resetting a connection.
//!
//! The kernel completes connections before we accept them, and resets those that are still waiting when the listener
//! closes. A balancer has sent its call on them by then, cannot know that it did not run, and must fail it.

use std::time::Duration;

use tokio::net::TcpListener;

/// How long handshakes that are under way get to end.
pub(super) const LAST_HANDSHAKES: Duration = Duration::from_millis(25);

/// From now on no handshake begins. A client that tries sends its SYN again, and is then refused.
#[cfg(target_os = "linux")]
pub(super) fn ignore_new_connections(listener: &TcpListener) {
    use socket2::{SockFilter, SockRef};
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_SET: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const TCP_FLAGS: u32 = 13;
    const SYN: u32 = 0x02;
    let drop_syn = [
        SockFilter::new(LOAD_BYTE, 0, 0, TCP_FLAGS),
        SockFilter::new(JUMP_IF_SET, 0, 1, SYN),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
    ];
    if let Err(error) = SockRef::from(listener).attach_filter(&drop_syn) {
        tracing::debug!(%error, "a connection that arrives just as the listener closes will be reset");
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn ignore_new_connections(_: &TcpListener) {}
