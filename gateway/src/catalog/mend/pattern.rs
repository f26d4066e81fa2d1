//! Whether JavaScript accepts a regular expression under the `u` flag, which is stricter than Python, Go and Java.

/// Finds what other languages' patterns commonly have. It is no full parser, and passes some invalid patterns.
pub(super) fn compiles(pattern: &str) -> bool {
    scan(pattern).is_some()
}

fn scan(mut rest: &str) -> Option<()> {
    let mut depth = 0usize;
    let mut may_repeat = false;
    while let Some(next) = take(&mut rest) {
        may_repeat = match next {
            '\\' => escape(&mut rest, false).map(|escape| escape != Escape::Assertion)?,
            '[' => class(&mut rest).map(|()| true)?,
            '(' => {
                depth += 1;
                group_prefix(&mut rest).map(|()| false)?
            }
            ')' => {
                depth = depth.checked_sub(1)?;
                true
            }
            '*' | '+' | '?' | '{' if may_repeat => {
                if next == '{' {
                    count(&mut rest)?;
                }
                rest = rest.strip_prefix('?').unwrap_or(rest);
                false
            }
            '*' | '+' | '?' | '{' | '}' | ']' => return None,
            '^' | '$' | '|' => false,
            _ => true,
        };
    }
    (depth == 0).then_some(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Escape {
    Character,
    /// Such as `\d`.
    Set,
    Assertion,
}

/// Reads what follows a backslash.
fn escape(rest: &mut &str, is_in_class: bool) -> Option<Escape> {
    match take(rest)? {
        'd' | 'D' | 's' | 'S' | 'w' | 'W' => Some(Escape::Set),
        'p' | 'P' => {
            *rest = rest.strip_prefix('{')?.split_once('}')?.1;
            Some(Escape::Set)
        }
        'b' | 'B' if !is_in_class => Some(Escape::Assertion),
        'u' if rest.starts_with('{') => {
            *rest = rest.split_once('}')?.1;
            Some(Escape::Character)
        }
        letter @ ('u' | 'x') => {
            let (digits, after) = rest.split_at_checked(if letter == 'u' { 4 } else { 2 })?;
            *rest = after;
            digits.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(Escape::Character)
        }
        '-' if is_in_class => Some(Escape::Character),
        '1'..='9' | 'k' if !is_in_class => Some(Escape::Character),
        other => r"^$\.*+?()[]{}|/0bcfnrtv".contains(other).then_some(Escape::Character),
    }
}

/// Reads what follows `[`. Neither end of a range may be a set.
fn class(rest: &mut &str) -> Option<()> {
    let atom = |rest: &mut &str| if take(rest)? == '\\' { escape(rest, true) } else { Some(Escape::Character) };
    *rest = rest.strip_prefix('^').unwrap_or(rest);
    while !rest.starts_with(']') {
        let first = atom(rest)?;
        if let Some(after) = rest.strip_prefix('-').filter(|after| !after.starts_with(']')) {
            *rest = after;
            if first == Escape::Set || atom(rest)? == Escape::Set {
                return None;
            }
        }
    }
    take(rest).map(drop)
}

/// Reads what may follow `(`. Inline flags and `(?P<name>` are not JavaScript's.
fn group_prefix(rest: &mut &str) -> Option<()> {
    if let Some(after) = rest.strip_prefix('?') {
        *rest = [":", "=", "!", "<"].into_iter().find_map(|kind| after.strip_prefix(kind))?;
    }
    Some(())
}

/// Reads what follows `{`.
fn count(rest: &mut &str) -> Option<()> {
    let (bounds, after) = rest.split_once('}')?;
    *rest = after;
    let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
    let least: u64 = least.parse().ok()?;
    (most.is_empty() || least <= most.parse().ok()?).then_some(())
}

fn take(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let next = characters.next();
    *rest = characters.as_str();
    next
}
