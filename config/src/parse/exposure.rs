//! Refuses a child that is handed a folder with our secrets in it, as `server-filesystem .` would be.
//! This catches a slip by the operator, which matters most for a child without a sandbox.

use std::path::{Path, PathBuf};

use super::{Context, field::Field};
use crate::{Stdio, Template, paths};

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// Anything longer is no path to the system.
const MAX_PATH: usize = 4096;

pub(super) struct ExposureCheck {
    /// Real folders, each with what it holds.
    protected: [(PathBuf, &'static str); 3],
    cwd: PathBuf,
    home: Option<String>,
    runs_shell: bool,
}

impl ExposureCheck {
    pub fn new(context: &Context, child: &Stdio) -> Self {
        let file = "the configuration file";
        Self {
            protected: [
                (paths::real(context.folder()), file),
                (paths::folder_of(&paths::real(context.path)).into(), file),
                (paths::real(&context.data_dir), "`data_dir`"),
            ],
            cwd: child.cwd.clone(),
            home: child.env.get("HOME").map(|home| home.expose().into()),
            runs_shell: child.command.file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell)),
        }
    }

    pub fn check(&self, field: &Field, arg: &str) {
        let exposed = self.possible_paths(arg).find_map(|written| {
            let folder = self.locate(written);
            let (_, what) = self.protected.iter().find(|(protected, _)| {
                protected.starts_with(&folder) || (written.contains('/') && may_hold(&folder, protected))
            })?;
            Some((folder, what))
        });
        if let Some((folder, what)) = exposed {
            let message = format_args!(
                "gives the child {}, which holds {what}: an agent could read the gateway's secrets through it",
                folder.display()
            );
            field.error_with(message, || {
                "name a narrower folder (relative ones start at `cwd`), or move this file and `server.data_dir` out of it"
                    .into()
            });
        }
    }

    /// A `cwd` such as `{actor}` must not be one of ours for a caller with the right name.
    pub fn check_callers_folder(&self, field: &Field) {
        let folder = paths::real(&self.cwd);
        if let Some((_, what)) = self.protected.iter().find(|(protected, _)| may_hold(&folder, protected)) {
            field.error_with(format_args!("could, for one caller's name, be a folder that holds {what}"), || {
                "give callers' folders one of their own, as in \"people/{actor}\"".into()
            });
        }
    }

    /// The argument, the value of `--option=DIR`, each part of `DIR:/mount` or `src=DIR,dst=…`, and a shell's words.
    fn possible_paths<'a>(&self, arg: &'a str) -> impl Iterator<Item = &'a str> {
        let value = arg.split_once('=').map(|(_, value)| value);
        let is_compound = self.runs_shell || !arg.contains(char::is_whitespace);
        let parts = is_compound.then(|| arg.split(|c: char| c.is_whitespace() || "=:,;\"'".contains(c)));
        [arg]
            .into_iter()
            .chain(value)
            .chain(parts.into_iter().flatten())
            .filter(|path| (1..MAX_PATH).contains(&path.len()))
    }

    fn locate(&self, written: &str) -> PathBuf {
        let path = Path::new(written);
        let below_home = ["~", "$HOME", "${HOME}"].iter().find_map(|home| path.strip_prefix(home).ok());
        let at_home = self.home.as_ref().zip(below_home).map(|(home, rest)| Path::new(home).join(rest));
        paths::real(&self.cwd.join(at_home.as_deref().unwrap_or(path)))
    }
}

/// Whether a `folder` with placeholders could hold `protected`. No caller's name starts with a dot there.
fn may_hold(folder: &Path, protected: &Path) -> bool {
    let differs_by_caller = |path: &Path| !Template::of_path(path).is_fixed();
    let mut theirs = protected.iter();
    differs_by_caller(folder)
        && folder.iter().all(|ours| {
            let is_open = |other: &[u8]| differs_by_caller(ours.as_ref()) && !other.starts_with(b".");
            theirs.next().is_some_and(|other| ours == other || is_open(other.as_encoded_bytes()))
        })
}
