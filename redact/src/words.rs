//! Tells names that people wrote from strings that a generator made.

/// For each letter, the letters that commonly follow it. These 290 of the 676 pairs make up 97% of those in the names
/// and summaries of packages on npm and PyPI, and 43% of those in random letters.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwy",    // a
    "aeilorsu",              // b
    "acehikloprstuy",        // c
    "abdefgijklorsu",        // d
    "abcdefgilmnopqrstvwxy", // e
    "aefilortu",             // f
    "aeghilnorsu",           // g
    "aeiortu",               // h
    "abcdefgklmnoprstvxz",   // i
    "aes",                   // j
    "aeis",                  // k
    "acdeilmopstuy",         // l
    "abceilmopsu",           // m
    "acdefgiklnostuvy",      // n
    "abcdfgijklmnoprstuvwx", // o
    "adehiloprstuy",         // p
    "lu",                    // q
    "acdefgiklmnoprstuvy",   // r
    "acdehiklmopqstuy",      // s
    "acefhilmoprstuwy",      // t
    "abcdegilmnprst",        // u
    "aeio",                  // v
    "aehinors",              // w
    "pt",                    // x
    "nopst",                 // y
    "ae",                    // z
];

/// A name may have one unusual spot in this many bytes.
const BYTES_PER_ODDITY: usize = 9;
/// More digits than this, apart from dates, are an id or a key.
const MAX_DIGITS: usize = 8;

/// Whether `text` is plainly words: each is short, in one letter case, and has at most two digits, at its end.
pub fn is_plain_name(text: &str) -> bool {
    runs(text).all(|run| {
        let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
        let one_case =
            letters.bytes().all(|b| b.is_ascii_lowercase()) || letters.bytes().all(|b| b.is_ascii_uppercase());
        run.len() <= 16 && run.len() - letters.len() <= 2 && one_case
    })
}

/// Whether `text` is one word, in one letter case, that is spelled as words are.
pub(crate) fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphabetic()) && is_plain_name(text) && rare_pairs(text) <= 1
}

/// Whether `text` has a stretch of at least `shortest` bytes that looks generated.
pub fn has_opaque_word(text: &str, shortest: usize) -> bool {
    long_words(text, shortest).any(|word| !is_plain_name(word) && !is_readable(word))
}

/// The stretches of at least `shortest` bytes that could be one token.
pub(crate) fn long_words(text: &str, shortest: usize) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c)).filter(move |word| word.len() >= shortest)
}

/// Whether `name` is made of words, which may be run together, in camel case, or with a version or date among them.
fn is_readable(name: &str) -> bool {
    let undated = runs(name).filter(|run| !is_date(run));
    let digits = undated.flat_map(str::bytes).filter(u8::is_ascii_digit).count();
    let oddities: Option<usize> = runs(name).map(oddities).sum();
    digits <= MAX_DIGITS && oddities.is_some_and(|count| count <= name.len() / BYTES_PER_ODDITY)
}

/// How many unusual spots a run of letters and digits has. `None` if no name would hold it.
fn oddities(run: &str) -> Option<usize> {
    let digits = run.bytes().filter(u8::is_ascii_digit).count();
    if digits == run.len() {
        return (digits <= 4 || is_date(run)).then_some(0);
    }
    if digits == 0 {
        let humps = humps(run);
        if humps.len() <= 3 && humps.iter().all(|hump| is_proper_noun(hump)) {
            return Some(0);
        }
        let stubs = humps.iter().filter(|hump| humps.len() > 1 && hump.len() < 3).count();
        return Some(stubs + humps.into_iter().map(rare_pairs).sum::<usize>());
    }
    // `k8s`, `neo4j`, `sha256` and `L6` have one short number. `Summer24` is how people write passwords.
    let numbers = run.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty()).count();
    let is_lower_case = run.len() <= 3 || !run.contains(|c: char| c.is_ascii_uppercase());
    let rare: usize = run.split(|c: char| c.is_ascii_digit()).map(rare_pairs).sum();
    (numbers == 1 && digits <= 3 && is_lower_case).then_some(rare + usize::from(run.len() > 2))
}

/// The words of a camel-case name: `myHTTPServer` has `my`, `HTTP` and `Server`.
fn humps(letters: &str) -> Vec<&str> {
    let is_upper = |at: usize| letters.as_bytes().get(at).is_some_and(u8::is_ascii_uppercase);
    let is_lower = |at: usize| letters.as_bytes().get(at).is_some_and(u8::is_ascii_lowercase);
    let mut humps = Vec::new();
    let mut start = 0;
    for at in 1..letters.len() {
        if is_upper(at) && (is_lower(at - 1) || is_lower(at + 1)) {
            humps.push(&letters[start..at]);
            start = at;
        }
    }
    humps.push(&letters[start..]);
    humps
}

/// The names of people and places may come from any language, so their spelling says nothing.
fn is_proper_noun(word: &str) -> bool {
    let Some((first, rest)) = word.as_bytes().split_first() else { return false };
    (4..=12).contains(&word.len()) && first.is_ascii_uppercase() && rest.iter().all(u8::is_ascii_lowercase)
}

fn rare_pairs(letters: &str) -> usize {
    let letters = letters.to_ascii_lowercase();
    let is_common = |pair: &[u8]| FOLLOWERS[usize::from(pair[0] - b'a')].as_bytes().contains(&pair[1]);
    letters.as_bytes().windows(2).filter(|pair| !is_common(pair)).count()
}

/// A date such as `20250618`.
fn is_date(run: &str) -> bool {
    matches!(run.as_bytes(), [b'2', b'0', b'0'..=b'3', b'0'..=b'9', b'0'..=b'1', b'0'..=b'9', b'0'..=b'3', b'0'..=b'9'])
}

/// The runs of ASCII letters and digits in `text`.
fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_not_opaque() {
        for name in [
            "@modelcontextprotocol/server-sequential-thinking",
            "@executeautomation/playwright-mcp-server",
            "mcp-neo4j-cypher-server",
            "/Users/JohnSmith/Documents/QuarterlyReports",
            "America/Los_Angeles",
            "claude-3-5-sonnet-20241022",
            "2024-05-01-preview",
            "all-MiniLM-L6-v2",
            "--disableTelemetryReporting",
        ] {
            assert!(!has_opaque_word(name, 8), "{name}");
        }
    }

    #[test]
    fn passwords_and_ids_are_opaque() {
        for secret in
            ["Summer2024", "Winter24", "ABCD-EF3H-JK2M", "123456789012", "550e8400-e29b-41d4-a716-446655440000"]
        {
            assert!(has_opaque_word(secret, 8), "{secret}");
        }
    }

    #[test]
    fn generated_strings_are_opaque_in_any_alphabet() {
        const BASE64: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_";
        let mut state = 1u64;
        let mut pick = |alphabet: &[u8]| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            char::from(alphabet[(state >> 33) as usize % alphabet.len()])
        };
        for range in [0..10, 0..16, 0..36, 10..36, 10..62, 0..62, 0..64] {
            for length in [20, 32, 40] {
                let tokens = (0..2000).map(|_| (0..length).map(|_| pick(&BASE64[range.clone()])).collect::<String>());
                let missed: Vec<_> = tokens.filter(|token| !has_opaque_word(token, 16)).collect();
                assert!(missed.len() <= 2, "{missed:?}");
            }
        }
    }
}
