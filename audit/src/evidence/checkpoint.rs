//! A signed tree head, in the form of C2SP's `tlog-checkpoint` and `signed-note`.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{
    key::{KEY_NAME, PublicKey, SigningKey},
    merkle::Hash,
};
use crate::id::{micros_of, time_of};

const ORIGIN_PREFIX: &str = "toolweir/";
/// No checkpoint of ours is longer.
const MAX_BYTES: usize = 2048;

/// What a checkpoint says. Times are in microseconds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Statement {
    /// The gateway's name, with only letters, digits and `._-`.
    pub node: String,
    /// A random name for the tree, since nodes may share a name or lose their `data_dir`.
    pub log: u64,
    pub size: u64,
    pub root: Hash,
    pub time: u64,
    /// Commits to the tiles up to `size`, and so to rows whose neighbours have expired.
    pub tiles: Hash,
    /// How many of the rows the store had acknowledged. ClickHouse is sent a tile before its rows.
    pub stored: u64,
    /// The latest time of any row.
    pub newest: u64,
    /// The retention in force.
    pub retention: Option<u64>,
    /// Retention may have removed the rows from before this.
    pub expired: u64,
}

/// A gateway's signed statement of all the rows that it has stored. As text it is the whole signed note.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) says: Statement,
    text: String,
    signature: Vec<u8>,
}

impl Statement {
    pub fn origin(&self) -> String {
        format!("{ORIGIN_PREFIX}{}/{:016x}", self.node, self.log)
    }

    pub fn sign(self, key: &SigningKey) -> Checkpoint {
        let [root, tiles] = [self.root, self.tiles].map(|hash| BASE64_STANDARD.encode(hash));
        let [time, newest, expired] = [self.time, self.newest, self.expired].map(time_of);
        let retention = self.retention.map_or("none".into(), |micros| format!("{micros}us"));
        let text = format!(
            "{}\n{}\n{root}\ntime {time}\ntiles {tiles}\nstored {}\nnewest {newest}\nretention {retention}\nexpired {expired}\n",
            self.origin(),
            self.size,
            self.stored,
        );
        Checkpoint { says: self, signature: key.sign(&text), text }
    }

    /// Lines that a later release adds at the end are ignored.
    fn parse(text: &str) -> Option<Self> {
        let hash = |text: &str| BASE64_STANDARD.decode(text).ok()?.try_into().ok();
        let time = |text: &str| text.parse::<Timestamp>().ok().map(micros_of);
        let mut lines = text.lines();
        let mut line = |prefix: &str| lines.next()?.strip_prefix(prefix);
        let (node, log) = line(ORIGIN_PREFIX)?.split_once('/')?;
        Some(Self {
            node: Some(node).filter(|node| node.chars().all(is_name_character))?.into(),
            log: u64::from_str_radix(log, 16).ok()?,
            size: line("")?.parse().ok()?,
            root: hash(line("")?)?,
            time: time(line("time ")?)?,
            tiles: hash(line("tiles ")?)?,
            stored: line("stored ")?.parse().ok()?,
            newest: time(line("newest ")?)?,
            retention: match line("retention ")? {
                "none" => None,
                micros => Some(micros.strip_suffix("us")?.parse().ok()?),
            },
            expired: time(line("expired ")?)?,
        })
    }
}

/// A gateway's name as an origin can hold it.
pub(super) fn origin_name(node: &str) -> String {
    node.chars().take(64).map(|c| if is_name_character(c) { c } else { '_' }).collect()
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

impl Checkpoint {
    /// Names the tree, as in `toolweir/NODE/ID`.
    pub fn origin(&self) -> String {
        self.says.origin()
    }

    /// How many rows it covers.
    pub fn size(&self) -> u64 {
        self.says.size
    }

    pub fn time(&self) -> Timestamp {
        time_of(self.says.time)
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.has_signed(&self.text, &self.signature)
    }

    /// Reads the checkpoint that `text` starts with. Its signature is not checked.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (body, signatures) = text[..text.floor_char_boundary(MAX_BYTES)].split_once("\n\n")?;
        let says = Statement::parse(body)?;
        // A witness may have added its own signature.
        let signature =
            signatures.lines().find_map(|line| line.strip_prefix("— ")?.strip_prefix(KEY_NAME)?.strip_prefix(' '))?;
        let signature = signature.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c)).next()?;
        Some(Self { says, text: format!("{body}\n"), signature: BASE64_STANDARD.decode(signature).ok()? })
    }

    /// Every checkpoint in `text`: whole notes, lines of the gateway's log, or a SIEM's export, with however many
    /// layers of JSON escapes. Their signatures are not checked.
    pub fn find_all(text: &str) -> Vec<Self> {
        let text = unescape(text);
        text.match_indices(ORIGIN_PREFIX).filter_map(|(at, _)| Self::parse(&text[at..])).collect()
    }
}

/// Undoes the escapes that JSON writers use for what a note can hold, and drops carriage returns.
fn unescape(text: &str) -> String {
    let mut parts = text.split('\\');
    let mut plain = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let unicode = || char::from_u32(u32::from_str_radix(part.strip_prefix('u')?.get(..4)?, 16).ok()?);
        let (escaped, rest) = match part.strip_prefix('n') {
            Some(rest) => (Some('\n'), rest),
            None => unicode().map_or((None, part), |c| (Some(c), &part[5..])),
        };
        plain.extend(escaped);
        plain.push_str(rest);
    }
    plain.replace('\r', "")
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n— {KEY_NAME} {}", self.text, BASE64_STANDARD.encode(&self.signature))
    }
}
