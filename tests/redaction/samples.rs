//! Secrets and personal data, made at run time so that none stands in the source.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use fastrand::Rng;

pub const KINDS: [&str; 5] = ["secrets", "cards", "iban", "ssn", "email"];

pub fn marker(kind: &str) -> String {
    format!("[redacted:{kind}]")
}

/// The same sample each time.
pub fn one(kind: &str) -> String {
    let rng = &mut Rng::with_seed(1);
    match kind {
        "secrets" => github_token(rng),
        "cards" => card(rng, "4", 16),
        _ => any(rng, kind),
    }
}

/// A sample in any of its kind's spellings.
pub fn any(rng: &mut Rng, kind: &str) -> String {
    match kind {
        "secrets" => match rng.u8(..7) {
            0 => github_token(rng),
            1 => format!("AKIA{}", from(rng, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 16)),
            2 => format!("sk-ant-api03-{}-{}AA", alphanumeric(rng, 40), alphanumeric(rng, 52)),
            3 => format!("xoxb-{}-{}-{}", digits(rng, 11), digits(rng, 12), alphanumeric(rng, 24)),
            4 => format!("sk_live_{}", alphanumeric(rng, 99)),
            5 => [r#"{"alg":"HS256"}"#, r#"{"sub":"ann"}"#, &alphanumeric(rng, 32)]
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
                .join("."),
            _ => private_key(rng),
        },
        "cards" => {
            let (prefix, length) = [("4", 16), ("51", 16), ("2221", 16), ("6011", 16), ("37", 15)][rng.usize(..5)];
            let number = card(rng, prefix, length);
            let between = ["", " ", "-", "\u{a0}"][rng.usize(..4)];
            if length == 15 {
                [&number[..4], &number[4..10], &number[10..]].join(between)
            } else {
                in_fours(&number, between)
            }
        }
        "iban" => {
            let (country, account) =
                if rng.bool() { ("DE", digits(rng, 18)) } else { ("GB", format!("WEST{}", digits(rng, 14))) };
            let as_digits = format!("{account}{country}00")
                .chars()
                .map(|c| c.to_digit(36).unwrap().to_string())
                .collect::<String>();
            let check = 98 - as_digits.parse::<u128>().unwrap() % 97;
            in_fours(&format!("{country}{check:02}{account}"), if rng.bool() { " " } else { "" })
        }
        "ssn" => format!("{:03}-{:02}-{:04}", rng.u16(1..666), rng.u8(1..100), rng.u16(1..10_000)),
        "email" => {
            let name = ["ann", "o'neil", "jürgen", "a.b+c"][rng.usize(..4)];
            format!("{name}{}@{}", digits(rng, 2), ["corp.test", "mail.bücher.test"][rng.usize(..2)])
        }
        _ => panic!("no kind {kind}"),
    }
}

pub fn alphanumeric(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.alphanumeric()).collect()
}

pub fn from(rng: &mut Rng, alphabet: &str, length: usize) -> String {
    (0..length).map(|_| char::from(alphabet.as_bytes()[rng.usize(..alphabet.len())])).collect()
}

fn digits(rng: &mut Rng, length: usize) -> String {
    from(rng, "0123456789", length)
}

fn github_token(rng: &mut Rng) -> String {
    format!("ghp_{}", alphanumeric(rng, 36))
}

fn private_key(rng: &mut Rng) -> String {
    let lines: Vec<_> = (0..3).map(|_| BASE64_STANDARD.encode([(); 48].map(|()| rng.u8(..)))).collect();
    format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "PRIVATE KEY", lines.join("\n"))
}

pub fn card(rng: &mut Rng, prefix: &str, length: usize) -> String {
    let body = prefix.to_owned() + &digits(rng, length - prefix.len() - 1);
    let weighed = body.bytes().rev().zip([2, 1].into_iter().cycle()).map(|(digit, by)| u32::from(digit - b'0') * by);
    format!("{body}{}", (10 - weighed.map(|it| it / 10 + it % 10).sum::<u32>() % 10) % 10)
}

fn in_fours(text: &str, between: &str) -> String {
    text.as_bytes().chunks(4).map(|group| str::from_utf8(group).unwrap()).collect::<Vec<_>>().join(between)
}

/// The inside of a JSON string that says `text`. One character in `rarity` is escaped though it need not be.
pub fn spelled(rng: &mut Rng, text: &str, rarity: u32) -> String {
    let spell = |c: char| match (c, rng.u32(..rarity) == 0, rng.bool()) {
        ('/', true, true) => r"\/".into(),
        (_, true, upper) => {
            let unit = |unit: &u16| if upper { format!("\\u{unit:04X}") } else { format!("\\u{unit:04x}") };
            c.encode_utf16(&mut [0; 2]).iter().map(unit).collect()
        }
        _ => {
            let quoted = serde_json::json!(c).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    text.chars().map(spell).collect()
}
