//! Tokens that name their issuer in a prefix, and JWTs.

use std::{ops::Range, sync::LazyLock};

use self::Body::{Alphanumeric, Base32, Checksummed, Dotted, Hex, UrlSafe};
use super::{after_word, byte, run_end};

/// Prefixes, what follows them, and the least length of that.
type Format = (&'static [&'static str], Body, usize);

const FORMATS: &[Format] = &[
    (&["tw_", "twa_", "twp_", "twt_", "twr_", "twc_"], Dotted, 40), // toolweir
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_"], Checksummed, 36), // GitHub, npm
    (&["ghs_"], Dotted, 60),                                        // GitHub's `ghs_<app>_<JWT>`
    (&["github_pat_"], UrlSafe, 60),                                // GitHub
    (&["glpat-", "gloas-", "gldt-", "glrt-", "glrtr-", "glcbt-", "glptt-", "glft-"], Dotted, 20), // GitLab
    (&["glimt-", "glagent-", "glsoat-", "glffct-", "glwt-"], Dotted, 20), // GitLab
    (&["AKIA", "ASIA"], Base32, 16),                                // AWS
    (&["AIza"], UrlSafe, 35),                                       // Google
    (&["ya29."], Dotted, 40),                                       // Google
    (&["GOCSPX-"], UrlSafe, 28),                                    // Google
    (&["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-ant-", "sk-or-v1-"], UrlSafe, 32), // OpenAI, Anthropic, OpenRouter
    (&["sk-"], Alphanumeric, 32),                                   // OpenAI and others
    (&["hf_", "gsk_", "xai-", "pplx-", "r8_"], Alphanumeric, 34),   // Hugging Face, Groq, xAI, Perplexity, Replicate
    (&["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], Alphanumeric, 24), // Stripe
    (&["xoxb-", "xoxp-", "xoxa-", "xoxe-", "xoxr-", "xoxs-", "xoxc-", "xapp-"], UrlSafe, 24), // Slack
    (&["hooks.slack.com/services/"], Body::Path, 40),               // Slack
    (&["shpat_", "shpca_", "shppa_", "shpss_"], Hex, 32),           // Shopify
    (&["SG."], Dotted, 66),                                         // SendGrid
    (&["pypi-Ag"], UrlSafe, 50),                                    // PyPI
    (&["rubygems_", "dop_v1_", "doo_v1_", "dor_v1_", "sbp_"], Hex, 40), // RubyGems, DigitalOcean, Supabase
    (&["dapi"], Hex, 32),                                           // Databricks
    (&["dckr_pat_", "dckr_oat_"], UrlSafe, 27),                     // Docker Hub
    (&["hvs.", "hvb."], UrlSafe, 24),                               // Vault
    (&["ATATT3", "glsa_", "sntrys_", "sntryu_"], UrlSafe, 40),      // Atlassian, Grafana, Sentry
    (&["lin_api_", "ntn_"], Alphanumeric, 40),                      // Linear, Notion
    (&["AGE-SECRET-KEY-1"], Alphanumeric, 58),                      // age
];

#[derive(Clone, Copy, PartialEq)]
enum Body {
    Hex,
    /// Of exactly the given length.
    Base32,
    Alphanumeric,
    /// 30 random characters, and their CRC-32 in six of base 62.
    Checksummed,
    UrlSafe,
    Dotted,
    Path,
}

impl Body {
    fn takes(self, byte: u8) -> bool {
        match self {
            Hex => byte.is_ascii_hexdigit(),
            Base32 => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Alphanumeric | Checksummed => byte.is_ascii_alphanumeric(),
            UrlSafe => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'),
            Dotted => UrlSafe.takes(byte) || byte == b'.',
            Self::Path => byte.is_ascii_alphanumeric() || byte == b'/',
        }
    }
}

/// A regular expression for these formats that also takes a token which is cut short, for those who would rather guess.
pub(crate) fn loose_pattern() -> String {
    let alternative = |(prefixes, body, least): &Format| {
        let prefixes: Vec<_> = prefixes.iter().map(|prefix| regex::escape(prefix)).collect();
        let class: String = (0..128).filter(|it| body.takes(*it)).map(|it| format!(r"\x{it:02x}")).collect();
        let least = if prefixes[0] == r"xoxb\-" { 15 } else { *least.min(&30) };
        format!("(?:{})[{class}]{{{least},}}", prefixes.join("|"))
    };
    FORMATS.iter().map(alternative).collect::<Vec<_>>().join("|")
}

/// For each pair of bytes, folded into ten bits, the formats that may start with it.
static BY_START: LazyLock<[u32; 1024]> = LazyLock::new(|| {
    let mut table = [0; 1024];
    for (index, (prefixes, ..)) in FORMATS.iter().enumerate() {
        prefixes.iter().for_each(|prefix| table[start_of(prefix, 0)] |= 1 << index);
    }
    table
});
const _: () = assert!(FORMATS.len() <= 32);

fn start_of(text: &str, at: usize) -> usize {
    usize::from(byte(text, at) & 31) << 5 | usize::from(byte(text, at + 1) & 31)
}

/// The token that starts at `start`.
#[inline]
pub(super) fn at(text: &str, start: usize) -> Option<Range<usize>> {
    super::bits(BY_START[start_of(text, start)].into()).find_map(|index| {
        let (prefixes, body, least) = FORMATS[index];
        let prefix = prefixes.iter().find(|prefix| text.as_bytes()[start..].starts_with(prefix.as_bytes()))?;
        end_of(text, start + prefix.len(), body, least).map(|end| start..end)
    })
}

fn end_of(text: &str, start: usize, body: Body, least: usize) -> Option<usize> {
    // Only the start is judged, so that a long word is not read again from each of its parts.
    let head_end = run_end(text, start, least, |byte| body.takes(byte));
    let head = Some(&text[start..head_end]).filter(|head| head.len() == least)?;
    if body == Checksummed && has_checksum(head) {
        return Some(head_end);
    }
    // A wrong checksum clears nothing: a token with one character changed still gives the others away.
    let has = |class: fn(&u8) -> bool| head.as_bytes().iter().any(class);
    let is_words = !(has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase));
    if is_placeholder(head) || body != Base32 && is_words {
        return None;
    }
    let end = if body == Base32 { head_end } else { run_end(text, head_end, usize::MAX, |byte| body.takes(byte)) };
    let end = start + text[start..end].trim_end_matches('.').len();
    (!byte(text, end).is_ascii_alphanumeric()).then_some(end)
}

fn has_checksum(body: &str) -> bool {
    let (random, checksum) = body.split_at(body.len() - 6);
    let digit = |byte: u8| match byte {
        b'a'..=b'z' => byte - b'a' + 36,
        b'A'..=b'Z' => byte - b'A' + 10,
        _ => byte - b'0',
    };
    checksum.bytes().fold(0, |sum, byte| sum * 62 + u64::from(digit(byte)))
        == u64::from(crc32fast::hash(random.as_bytes()))
}

/// Whether a person typed `text` to stand for a secret: it says so, repeats one character, or counts up.
pub(super) fn is_placeholder(text: &str) -> bool {
    const MARKS: [&str; 6] = ["example", "xxxxx", "*****", "your_", "your-", "redacted"];
    let bytes = text.as_bytes();
    let says = |mark: &&str| bytes.windows(mark.len()).any(|it| it.eq_ignore_ascii_case(mark.as_bytes()));
    let steps_by = |run: &[u8], step| run.windows(2).all(|pair| pair[1] == pair[0].wrapping_add(step));
    MARKS.iter().any(says) || bytes.windows(8).any(|run| steps_by(run, 0) || steps_by(run, 1))
}

/// The signed or encrypted JWT that starts at `start`. A word that holds none is noted in `none_before`.
#[inline]
pub(super) fn jwt(text: &str, start: usize, none_before: &mut usize) -> Option<Range<usize>> {
    if start < *none_before || !text.as_bytes()[start..].starts_with(b"eyJ") {
        return None;
    }
    let part_end = |at| run_end(text, at, usize::MAX, |byte| UrlSafe.takes(byte));
    let next = |end: usize| after_word(text, end, ".").map(part_end);
    let header = part_end(start);
    *none_before = header;
    let second = next(header)?;
    let third = next(second)?;
    let end = if text[header..].starts_with(".eyJ") { third } else { next(next(third)?)? };
    let last_part = text[start..end].rsplit('.').next()?;
    (header - start >= 15 && last_part.len() >= 16).then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Detector, Form, Rules};

    /// `marks` knows what prefixes have in common, so a new one may need a change there.
    #[test]
    fn every_format_is_found_at_every_offset() {
        let rules = Rules::new(&[Detector::Secrets], Vec::new());
        for (prefixes, _, least) in FORMATS {
            let body: String = "7C2E5A".chars().cycle().take(*least).collect();
            for (prefix, offset) in prefixes.iter().flat_map(|prefix| (0..64).map(move |offset| (prefix, offset))) {
                let before = " ".repeat(offset);
                assert_eq!(rules.scrub(format!("{before}{prefix}{body}"), Form::Text), before + "[redacted:secrets]");
            }
        }
    }
}
