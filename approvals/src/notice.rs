//! What the webhook is told of a new request, signed as Standard Webhooks has it. Slack reads its `text`.

use base64::{Engine, engine::general_purpose::STANDARD};
use config::{Config, Secret};
use jiff::Timestamp;
use policy::manifest::visible;
use ring::hmac;
use serde_json::json;

use crate::Request;

const KEY_PREFIX: &str = "whsec_";
const MAX_SHOWN: usize = 200;

pub struct Notice {
    /// The request's. It is the same in every attempt, so that a receiver can drop repeats.
    id: String,
    pub body: String,
}

/// What notices are signed with: `approvals.webhook_secret`, or else one that all replicas derive alike.
pub fn webhook_secret(config: &Config) -> Result<Secret, config::Error> {
    if let Some(secret) = &config.approvals.webhook_secret {
        return Ok(secret.clone());
    }
    let key = blake3::derive_key("toolweir approvals webhook 1", config.sealing_secret()?.expose().as_bytes());
    Ok(Secret::new(format!("{KEY_PREFIX}{}", STANDARD.encode(key))))
}

impl Notice {
    /// It holds no argument, and so no resource's URI either.
    pub fn of(request: &Request, link: &str, approvers: &[String]) -> Self {
        let Request { id, key, actor, method, upstream, grants, created, expires, .. } = request;
        let tool = Some(&request.tool).filter(|_| method != mcp::Method::ReadResource.as_str());
        let what = tool.map_or_else(|| "read a resource".into(), |tool| format!("use {}", literal(tool)));
        let text = format!(
            "{} asks to {what} on {}. <{}|Review the call> (approvers: {})",
            literal(&request.asker()),
            literal(upstream),
            escaped(link),
            literal(&approvers.join(", ")),
        );
        let body = json!({
            "text": text,
            "unfurl_links": false,
            "type": "approval.requested",
            "timestamp": created,
            "data": {
                "id": id, "url": link, "key": key, "actor": actor, "method": method, "upstream": upstream, "tool": tool,
                "grants": grants, "approvers": approvers, "expires": expires,
            },
        });
        Self { id: id.to_string(), body: body.to_string() }
    }

    /// The headers of an attempt that is made at `now`.
    pub fn headers(&self, secret: &Secret, now: Timestamp) -> [(&'static str, String); 4] {
        let decoded = secret.expose().strip_prefix(KEY_PREFIX).and_then(|key| STANDARD.decode(key).ok());
        let key = hmac::Key::new(hmac::HMAC_SHA256, decoded.as_deref().unwrap_or(secret.expose().as_bytes()));
        let signature = hmac::sign(&key, format!("{}.{}.{}", self.id, now.as_second(), self.body).as_bytes());
        [
            ("content-type", mcp::headers::JSON.into()),
            ("webhook-id", self.id.clone()),
            ("webhook-timestamp", now.as_second().to_string()),
            ("webhook-signature", format!("v1,{}", STANDARD.encode(signature))),
        ]
    }
}

/// Outside text as code, in which Slack finds no link, mention or formatting.
fn literal(text: &str) -> String {
    format!("`{}`", escaped(&visible(&text[..text.floor_char_boundary(MAX_SHOWN)])).replace('`', "'"))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_link_or_mention() {
        let text = literal("<!channel> `x`\n<https://a.test|b> & \u{202e}");
        assert_eq!(text, r"`&lt;!channel&gt; 'x'\n&lt;https://a.test|b&gt; &amp; \u202e`");
    }
}
