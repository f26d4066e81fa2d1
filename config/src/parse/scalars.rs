//! Readers for single values.

use std::{
    fmt::Display,
    fs::File,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use toml_edit::Value;

use super::{Secrets, field::Field};
use crate::{Globs, Rate, error::did_you_mean, parse_duration, paths, units::parse_size};

impl<'a> Field<'a> {
    pub fn text(&self) -> Option<&'a str> {
        self.value.and_then(Value::as_str).or_else(|| self.expected("text in quotes"))
    }

    /// Text that is not blank.
    pub fn word(&self) -> Option<&'a str> {
        let text = self.text()?.trim();
        self.check(if text.is_empty() { Err("it is empty") } else { Ok(text) })
    }

    /// Text, or a date that was left without quotes.
    pub fn text_or_date(&self) -> Option<String> {
        self.value.and_then(Value::as_datetime).map(ToString::to_string).or_else(|| self.text().map(String::from))
    }

    pub fn parsed<T, E: Display>(&self, parse: impl FnOnce(&'a str) -> Result<T, E>) -> Option<T> {
        self.check(parse(self.text()?.trim()))
    }

    pub fn boolean(&self) -> Option<bool> {
        self.value.and_then(Value::as_bool).or_else(|| self.expected("true or false, without quotes"))
    }

    pub fn integer<T: TryFrom<i64>>(&self, range: RangeInclusive<i64>) -> Option<T> {
        let number = self.value.and_then(Value::as_integer).or_else(|| self.expected("a whole number"))?;
        let fitted = T::try_from(number).ok().filter(|_| range.contains(&number));
        self.check(fitted.ok_or_else(|| format!("expected {} to {}", range.start(), range.end())))
    }

    /// A number of things, at least 1.
    pub fn count<T: TryFrom<i64>>(&self) -> Option<T> {
        self.integer(1..=100_000_000)
    }

    pub fn duration(&self) -> Option<Duration> {
        let duration = self.duration_or_zero()?;
        self.check(if duration.is_zero() { Err("it must be above zero") } else { Ok(duration) })
    }

    pub fn duration_or_zero(&self) -> Option<Duration> {
        match self.value.and_then(Value::as_integer) {
            Some(0) => Some(Duration::ZERO),
            Some(number) => {
                self.error_with("needs a unit", || format!("write \"{number}s\", \"{number}ms\" or \"{number}d\""));
                None
            }
            None => self.parsed(parse_duration),
        }
    }

    /// Bytes, at least 1.
    pub fn size<T: TryFrom<u64>>(&self) -> Option<T> {
        let bytes = match self.value.and_then(Value::as_integer) {
            Some(number) => self.check(parse_size(&number.to_string()))?,
            None => self.parsed(parse_size)?,
        };
        self.check(T::try_from(bytes).ok().filter(|_| bytes > 0).ok_or("it must be above zero, and fit in memory"))
    }

    pub fn rate(&self) -> Option<Rate> {
        self.parsed(str::parse)
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text_or_date()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let listed = format!("\"{}\"", names.join("\", \""));
            self.error_with(format_args!("must be one of {listed}"), || {
                did_you_mean(&text, names).unwrap_or_else(|| "leave it out for the default".into())
            });
        }
        chosen.map(|(_, value)| *value)
    }

    /// The sound patterns of a list.
    pub fn patterns(&self) -> Option<Vec<&'a str>> {
        self.list(Self::pattern)
    }

    pub fn pattern(&self) -> Option<&'a str> {
        let pattern = self.word()?;
        self.check(Globs::check(pattern))?;
        if Globs::is_list(pattern, self.key) {
            self.error_with("has several patterns in one string, which would match none of them", || {
                "write [\"a\", \"b\"], or \"{a,b}\" with no space; for a comma or space in a name, write `[,]` or `[ ]`"
                    .into()
            });
            return None;
        }
        Some(pattern)
    }

    pub fn globs(&self) -> Option<Globs> {
        self.check(Globs::new(self.patterns()?))
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(paths::resolve(self.context.folder(), Path::new(self.word()?)))
    }

    /// The path of a certificate or a key, which is watched from now on.
    pub fn pem_file(&self) -> Option<PathBuf> {
        let this = self.hidden();
        if this.text()?.contains("-----BEGIN") {
            return this.check(Err("expected the path of a PEM file, not its contents"));
        }
        let path = this.path()?;
        self.context.inputs.borrow_mut().note(&path);
        self.context.own_files.borrow_mut().read_only.insert(path.clone());
        if let (Secrets::Required, Err(cause)) = (self.secrets, File::open(&path)) {
            self.error(format_args!("names {}, which cannot be read: {cause}", path.display()));
        }
        Some(path)
    }

    /// As [`Field::pem_file`], for a file that children may not read.
    pub fn private_key_file(&self) -> Option<PathBuf> {
        let path = self.pem_file()?;
        self.context.own_files.borrow_mut().hidden.insert(path.clone());
        Some(path)
    }

    /// Checks `text`, which came from this field, without showing it: URLs hold tokens.
    pub fn url(&self, text: &str) -> Option<Uri> {
        self.hidden().check(parse_url(text))
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Uri, &'static str> {
    const EXPECTED: &str = "expected a URL that starts with http:// or https://";
    let url: Uri = text.trim().parse().map_err(|_| EXPECTED)?;
    let authority = url.authority().filter(|authority| !authority.host().is_empty()).ok_or(EXPECTED)?;
    if !matches!(url.scheme_str(), Some("http" | "https")) {
        Err(EXPECTED)
    } else if authority.as_str().contains('@') {
        Err("a user or password goes in its own setting or in a header, not in the URL")
    } else if authority.as_str() != authority.host() && authority.port_u16().is_none() {
        Err("the port must be a number up to 65535")
    } else {
        Ok(url)
    }
}
