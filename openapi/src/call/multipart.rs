//! A `multipart/form-data` body.

use http::HeaderValue;

#[derive(Default)]
pub(super) struct Multipart {
    /// Each with its headers.
    parts: Vec<Vec<u8>>,
}

impl Multipart {
    pub fn add(&mut self, name: &str, file_name: Option<&str>, media_type: Option<&str>, content: &[u8]) {
        let mut head = format!("Content-Disposition: form-data; name=\"{}\"", escaped(name));
        head.extend(file_name.map(|name| format!("; filename=\"{}\"", escaped(name))));
        head.extend(media_type.map(|media_type| format!("\r\nContent-Type: {media_type}")));
        self.parts.push([head.as_bytes(), b"\r\n\r\n", content].concat());
    }

    /// The media type, which names a boundary that no part holds, and the body.
    pub fn finish(self) -> (Option<HeaderValue>, Vec<u8>) {
        let boundary = loop {
            let boundary = format!("{:032x}", fastrand::u128(..));
            if self.parts.iter().all(|part| memchr::memmem::find(part, boundary.as_bytes()).is_none()) {
                break boundary;
            }
        };
        let mut body = Vec::new();
        for part in self.parts {
            [b"--", boundary.as_bytes(), b"\r\n", &part, b"\r\n"]
                .iter()
                .for_each(|bytes| body.extend_from_slice(bytes));
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        (HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}")).ok(), body)
    }
}

/// As browsers write a name. To many servers, a backslash would escape the closing quote.
fn escaped(name: &str) -> String {
    let needs_escape = |c: char| c.is_ascii_control() || matches!(c, '"' | '\\');
    name.chars().map(|c| if needs_escape(c) { format!("%{:02X}", c as u8) } else { c.into() }).collect()
}
