//! The cookies of one session, with which a balancer pins it to a node.
//!
//! A session has one origin and one endpoint, so `Domain`, `Path` and `Secure` select nothing and are ignored.

use std::{sync::OnceLock, time::SystemTime};

use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;

use crate::net::Reply;

/// Servers refuse a request whose header line is over about 8 KiB.
const MAX_BYTES: usize = 7 << 10;

/// Takes no lock and no memory until it is given a cookie.
#[derive(Default)]
pub(crate) struct CookieJar(OnceLock<Mutex<Vec<Cookie>>>);

struct Cookie {
    name: String,
    value: String,
}

impl CookieJar {
    /// Whether it has ever held a cookie.
    pub fn is_used(&self) -> bool {
        self.0.get().is_some()
    }

    /// Adds, replaces or deletes the cookies that `reply` sets.
    pub fn store(&self, reply: &Reply) {
        reply.cookies().filter_map(|line| line.to_str().ok()).for_each(|line| self.set(line));
    }

    fn set(&self, line: &str) {
        let (pair, attributes) = line.split_once(';').unwrap_or((line, ""));
        let Some((name, value)) = split_pair(pair).filter(|(name, _)| !name.is_empty()) else { return };
        let is_deleted = has_expired(attributes);
        if is_deleted && !self.is_used() {
            return;
        }
        let mut cookies = self.0.get_or_init(Mutex::default).lock();
        cookies.retain(|cookie| cookie.name != name);
        let size = |name: &str, value: &str| name.len() + value.len() + "=; ".len();
        let held: usize = cookies.iter().map(|cookie| size(&cookie.name, &cookie.value)).sum();
        if !is_deleted && held + size(name, value) <= MAX_BYTES {
            cookies.push(Cookie { name: name.into(), value: value.into() });
        }
    }

    /// Adds the cookies to a request. One that the operator has configured keeps its value.
    pub fn present(&self, headers: &mut HeaderMap) {
        let Some(cookies) = self.0.get() else { return };
        let configured = headers.get(header::COOKIE).and_then(|line| line.to_str().ok());
        let configured = configured.into_iter().flat_map(|line| line.split(';')).map(str::trim);
        let is_configured = |name: &str| configured.clone().filter_map(split_pair).any(|(other, _)| other == name);
        let cookies = cookies.lock();
        let stored = cookies.iter().filter(|it| !is_configured(&it.name)).map(|it| format!("{}={}", it.name, it.value));
        let line = configured.clone().map(str::to_owned).chain(stored).collect::<Vec<_>>().join("; ");
        if let Some(mut line) = HeaderValue::try_from(line).ok().filter(|line| !line.is_empty()) {
            line.set_sensitive(true);
            headers.insert(header::COOKIE, line);
        }
    }
}

fn split_pair(pair: &str) -> Option<(&str, &str)> {
    pair.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}

/// Whether a cookie's attributes delete it. `Max-Age` overrules `Expires`.
fn has_expired(attributes: &str) -> bool {
    let attribute = |wanted: &str| {
        let mut pairs = attributes.split(';').filter_map(split_pair);
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    };
    if let Some(seconds) = attribute("max-age").and_then(|age| age.parse::<i64>().ok()) {
        return seconds <= 0;
    }
    // Java and PHP write the date with hyphens.
    let expires = attribute("expires").and_then(|date| httpdate::parse_http_date(&date.replace('-', " ")).ok());
    expires.is_some_and(|expires| expires <= SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn presented(set: &[&str], configured: Option<&'static str>) -> Option<String> {
        let jar = CookieJar::default();
        set.iter().for_each(|line| jar.set(line));
        let mut headers = HeaderMap::from_iter(configured.map(|it| (header::COOKIE, HeaderValue::from_static(it))));
        jar.present(&mut headers);
        headers.get(header::COOKIE).map(|line| line.to_str().unwrap().to_owned())
    }

    #[test]
    fn cookies_are_replaced_deleted_and_bounded() {
        let large = format!("large={}", "x".repeat(MAX_BYTES));
        let cases: [(&[&str], _, _); 6] = [
            (&["a=1; Path=/; HttpOnly", "b=x=y", "a=2"], None, Some("b=x=y; a=2")),
            (&["a=1", "a=; Max-Age=0"], None, None),
            (&["a=1", "a=; expires=Thu, 01-Jan-1970 00:00:01 GMT"], None, None),
            (&["a=1; Expires=Thu, 01 Jan 1970 00:00:01 GMT; Max-Age=60"], None, Some("a=1")),
            (&["no pair", "=1", &large, "a=1"], None, Some("a=1")),
            (&["login=theirs", "node=2"], Some("login=ours"), Some("login=ours; node=2")),
        ];
        for (set, configured, expected) in cases {
            assert_eq!(presented(set, configured).as_deref(), expected);
        }
    }
}
