//! The crate as its users call it, on real files.
#![allow(clippy::unwrap_used)]

mod changes;
mod mistakes;
mod properties;
mod settings;

use std::{fs, path::PathBuf};

use toolweir_config::{Config, Error};

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(text: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("toolweir.toml", text);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self) -> PathBuf {
        self.path("toolweir.toml")
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn load(&self) -> Result<Config, Error> {
        Config::load(self.file())
    }
}

#[track_caller]
fn load(text: &str) -> Config {
    Folder::with(text).load().unwrap_or_else(|report| panic!("{report}"))
}

#[track_caller]
fn report(text: &str) -> String {
    Folder::with(text).load().expect_err(text).to_string()
}

fn key_entry(name: &str) -> String {
    format!("[keys.{name}]\nhash = \"{}\"\n", toolweir_config::KeyHash::of(name))
}
