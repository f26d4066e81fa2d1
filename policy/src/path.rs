//! Paths in arguments and URIs. An upstream may decode and resolve a path before it uses it, and the gateway does not
//! know how, so an answer here must hold for every reading.

use unicode_normalization::UnicodeNormalization;

/// Far more than any file system allows. It bounds the copies that [`is_within`] makes.
const MAX_PATH_BYTES: usize = 64 << 10;

/// Why the text of a path does not settle where it leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unclear {
    ParentSegment,
    /// One is absolute and the other relative, or their schemes or drives differ.
    OtherRoot,
    /// It depends on letter case, an encoding or a backslash.
    Spelling,
    TooLong,
}

impl Unclear {
    pub const ALL: [Self; 4] = [Self::ParentSegment, Self::OtherRoot, Self::Spelling, Self::TooLong];

    /// What the caller is told. It repeats neither the path nor the folder.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ParentSegment => "an argument has a `..` segment",
            Self::OtherRoot => "a path is not in the expected form, such as relative where it must be absolute",
            Self::Spelling => "a path could be read in two ways",
            Self::TooLong => "a path is too long",
        }
    }
}

/// Whether any part of `text` could be taken for `..`, also in a query, where URI templates put paths too.
pub(crate) fn has_parent_segment(text: &str) -> bool {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'%';
    if text.bytes().all(is_plain) {
        return text.contains("..") && has_literal_parent_segment(text);
    }
    has_literal_parent_segment(&decode(text))
}

fn has_literal_parent_segment(text: &str) -> bool {
    text.split(['/', '\\', ':', ';', '?', '#', '=', '&', '\0']).any(|segment| segment.trim_matches(is_padding) == "..")
}

/// Whether `c` is dropped by programs that trim a path.
pub(crate) fn is_padding(c: char) -> bool {
    c <= ' ' || c.is_whitespace()
}

/// Whether `path` is `folder` or lies below it. Both `Ok` answers are certain, so a condition may negate them.
pub(crate) fn is_within(path: &str, folder: &str) -> Result<bool, Unclear> {
    if has_parent_segment(path) || has_parent_segment(folder) {
        return Err(Unclear::ParentSegment);
    }
    if path.len().max(folder.len()) > MAX_PATH_BYTES {
        return Err(Unclear::TooLong);
    }
    if path.contains('\0') || folder.is_empty() {
        return Err(Unclear::Spelling);
    }
    // A backslash is an ordinary character, unless the folder shows that the upstream runs on Windows.
    let separators: &[char] = if folder.contains('\\') { &['/', '\\'] } else { &['/'] };
    let as_written = starts_with_segments(path, folder, separators)?;
    let loosely = starts_with_segments(&loose(path), &loose(folder), &['/', '\\', '?', '#', ';'])?;
    if as_written == loosely { Ok(as_written) } else { Err(Unclear::Spelling) }
}

/// Whether `text` starts with `prefix`. If that is an absolute path, false is certain too, so a condition may negate it.
pub(crate) fn starts_with(text: &str, prefix: &str) -> Result<bool, Unclear> {
    if text.starts_with(prefix) || !prefix.starts_with('/') {
        return Ok(text.starts_with(prefix));
    }
    // `/name` alone may as well be a command in a chat, which prose is tested against.
    let is_surely_path = prefix[1..].contains('/');
    if text.len().max(prefix.len()) > MAX_PATH_BYTES {
        return if is_surely_path || text.starts_with('/') { Err(Unclear::TooLong) } else { Ok(false) };
    }
    let reading = |path: &str| without_idle_segments(&loose(path).replace('\\', "/"));
    if reading(text).starts_with(&reading(prefix)) {
        return Err(Unclear::Spelling);
    }
    if is_surely_path && !text.starts_with('/') { Err(Unclear::OtherRoot) } else { Ok(false) }
}

/// Whether `text` may have an empty or `.` segment, which leads nowhere.
pub(crate) fn has_idle_segment(text: &str) -> bool {
    let rest = if text.starts_with('/') { text } else { split_root(text).1 };
    rest.starts_with("./") || rest.contains("/./") || rest.contains("//")
}

/// `text` as a file system reads it: `/srv//./hr` is `/srv/hr`. A URL keeps the slashes after its scheme.
pub(crate) fn without_idle_segments(text: &str) -> String {
    let (root, rest) = if text.starts_with('/') { ("/", text) } else { split_root(text) };
    let segments = rest.split_inclusive('/').filter(|segment| !matches!(*segment, "/" | "./"));
    std::iter::once(root).chain(segments).collect()
}

fn starts_with_segments(path: &str, folder: &str, separators: &[char]) -> Result<bool, Unclear> {
    let (path_root, path) = split_root(path);
    let (folder_root, folder) = split_root(folder);
    if path_root != folder_root {
        return Err(Unclear::OtherRoot);
    }
    let is_name = |segment: &&str| !matches!(*segment, "" | ".");
    let mut segments = path.split(separators).filter(is_name);
    Ok(folder.split(separators).filter(is_name).all(|expected| segments.next() == Some(expected)))
}

/// Splits off what a path is relative to: `/`, `~`, `C:\`, `https://`, or nothing.
fn split_root(path: &str) -> (&str, &str) {
    if path.starts_with('~') {
        return path.split_at(path.find(['/', '\\']).unwrap_or(path.len()));
    }
    let after_scheme = path.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+.-".contains(c));
    let rest = after_scheme.strip_prefix(':').unwrap_or(path).trim_start_matches(['/', '\\']);
    path.split_at(path.len() - rest.len())
}

/// The path as the most forgiving upstream reads it.
fn loose(path: &str) -> String {
    let decoded = decode(path);
    let trimmed = decoded.trim_matches(is_padding);
    if trimmed.is_ascii() { trimmed.to_ascii_lowercase() } else { trimmed.to_lowercase().stream_safe().nfc().collect() }
}

/// Undoes any number of layers of percent-encoding, drops the characters that parsers skip, and turns look-alikes of
/// `.`, `/` and `\` into those. It takes one pass, by rewriting the end of the output for as long as that is encoded.
fn decode(text: &str) -> String {
    let mut out = Vec::with_capacity(text.len());
    for byte in text.bytes() {
        out.push(byte);
        while decode_ending(&mut out) {}
    }
    String::from_utf8(out).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// Decodes one step of what `out` ends in. Returns whether there was anything to decode, which always shortens it.
fn decode_ending(out: &mut Vec<u8>) -> bool {
    let mut buffer = [0; 4];
    let (length, plain): (usize, &[u8]) = match out[..] {
        [.., b'%', high, low] => {
            let Some(byte) = hexadecimal(&[high, low]) else { return false };
            buffer[0] = byte as u8;
            (3, &buffer[..1])
        }
        [.., b'%', b'u' | b'U', a, b, c, d] => {
            let Some(character) = hexadecimal(&[a, b, c, d]).and_then(char::from_u32) else { return false };
            (6, character.encode_utf8(&mut buffer).as_bytes())
        }
        // URL parsers drop these.
        [.., b'\t' | b'\n' | b'\r'] => (1, b""),
        // Every look-alike starts with one of these bytes, so most text is spared the search.
        [.., 0xc0 | 0xc1, _] | [.., 0xe0 | 0xe2 | 0xef, _, _] => {
            let Some((spelling, plain)) = LOOK_ALIKES.iter().find(|(it, _)| out.ends_with(it)) else { return false };
            (spelling.len(), plain.as_bytes())
        }
        _ => return false,
    };
    out.truncate(out.len() - length);
    out.extend_from_slice(plain);
    true
}

fn hexadecimal(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, digit| Some(number * 16 + char::from(*digit).to_digit(16)?))
}

const LOOK_ALIKES: [(&[u8], &str); 19] = [
    // What Unicode's compatibility normalization turns into the plain character.
    ("\u{2024}".as_bytes(), "."),
    ("\u{2025}".as_bytes(), ".."),
    ("\u{fe30}".as_bytes(), ".."),
    ("\u{fe52}".as_bytes(), "."),
    ("\u{ff0e}".as_bytes(), "."),
    ("\u{ff0f}".as_bytes(), "/"),
    ("\u{fe68}".as_bytes(), "\\"),
    ("\u{ff3c}".as_bytes(), "\\"),
    // Overlong UTF-8, which lax decoders accept.
    (b"\xc0\xae", "."),
    (b"\xc0\xaf", "/"),
    (b"\xc1\x9c", "\\"),
    (b"\xe0\x80\xae", "."),
    (b"\xe0\x80\xaf", "/"),
    // Characters of no width, which some file systems and sanitizers skip.
    ("\u{200b}".as_bytes(), ""),
    ("\u{200c}".as_bytes(), ""),
    ("\u{200d}".as_bytes(), ""),
    ("\u{200e}".as_bytes(), ""),
    ("\u{200f}".as_bytes(), ""),
    ("\u{feff}".as_bytes(), ""),
];
