//! The cookies of people who sign in, at the portal and at the console.

use config::{KeyHash, Secret};
use http::{HeaderMap, HeaderName, header};
use people::BROWSER_LIFETIME;

use crate::{Problem, console::page_request::cookies};

/// It is `SameSite=Lax`, since the browser must bring it back from the provider.
pub(crate) struct SiteCookie {
    name: String,
    is_secure: bool,
}

impl SiteCookie {
    /// The cookie called `word` of the site at `url`. `__Host-` keeps a sibling domain from planting one. On loopback,
    /// the port tells two gateways apart.
    pub fn new(url: &str, word: &str) -> Self {
        let is_secure = url.starts_with("https:");
        let port = || url::Url::parse(url).ok().and_then(|url| url.port()).unwrap_or(80);
        let name = if is_secure { format!("__Host-toolweir-{word}") } else { format!("toolweir-{word}-{}", port()) };
        Self { name, is_secure }
    }

    pub fn read(&self, headers: &HeaderMap) -> Option<Secret> {
        let value =
            cookies(headers, &self.name).find(|value| value.len() == 64 && value.iter().all(u8::is_ascii_hexdigit))?;
        Some(Secret::new(String::from_utf8_lossy(value)))
    }

    /// The browser's value, or a new one for it. Keeping the old lets two sign-ins run side by side.
    pub fn read_or_generate(&self, headers: &HeaderMap) -> Result<Secret, Problem> {
        self.read(headers).map_or_else(|| config::generate_secret("").map_err(Problem::internal), Ok)
    }

    /// With `None`, removes it.
    pub fn set(&self, value: Option<&Secret>) -> [(HeaderName, String); 1] {
        let (value, seconds) = value.map_or(("", 0), |value| (value.expose(), BROWSER_LIFETIME.as_secs()));
        let secure = if self.is_secure { "; Secure" } else { "" };
        [(
            header::SET_COOKIE,
            format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", self.name),
        )]
    }
}

/// What a form must carry to prove that it was shown to the browser with this cookie, about this `subject`.
pub(crate) fn csrf_token(cookie: &Secret, subject: &str) -> Secret {
    Secret::new(KeyHash::of(format!("form {subject} {}", cookie.expose())).to_string().replace("sha256:", ""))
}
