//! A fingerprint of the file's settings. Comments, layout, order and literal secrets do not count,
//! so replicas that behave alike agree, and the digest cannot be used to guess a password.

use std::collections::HashSet;

use ring::digest::{Context, SHA256};
use toml_edit::{Item, TableLike, Value};

use crate::Secret;

/// The digest of `root` and of `more`, without the values that start at `secret_offsets`.
pub(super) fn of<'a>(
    root: &toml_edit::Table,
    secret_offsets: &HashSet<usize>,
    more: impl IntoIterator<Item = &'a Secret>,
) -> String {
    let mut digest = Digest { hash: Context::new(&SHA256), secret_offsets };
    digest.table(root);
    more.into_iter().for_each(|secret| digest.text(secret.expose()));
    hex::encode(&digest.hash.finish().as_ref()[..8])
}

struct Digest<'a> {
    hash: Context,
    secret_offsets: &'a HashSet<usize>,
}

impl Digest<'_> {
    fn table(&mut self, table: &dyn TableLike) {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        self.mark(b'{', entries.len());
        for (key, item) in entries {
            self.text(key);
            match item {
                Item::Value(value) => self.value(value),
                Item::Table(table) => self.table(table),
                Item::None | Item::ArrayOfTables(_) => {}
            }
        }
    }

    fn value(&mut self, value: &Value) {
        if value.span().is_some_and(|span| self.secret_offsets.contains(&span.start)) {
            return self.mark(b'?', 0);
        }
        match value {
            Value::String(text) => self.text(text.value()),
            Value::Integer(number) => self.text(&number.value().to_string()),
            Value::Float(number) => self.text(&number.value().to_string()),
            Value::Boolean(flag) => self.text(&flag.value().to_string()),
            Value::Datetime(time) => self.text(&time.value().to_string()),
            Value::InlineTable(table) => self.table(table),
            Value::Array(array) => {
                self.mark(b'[', array.len());
                array.iter().for_each(|element| self.value(element));
            }
        }
    }

    fn text(&mut self, text: &str) {
        self.mark(b'"', text.len());
        self.hash.update(text.as_bytes());
    }

    fn mark(&mut self, kind: u8, length: usize) {
        self.hash.update(&[kind]);
        self.hash.update(&(length as u64).to_le_bytes());
    }
}
