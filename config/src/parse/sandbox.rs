//! An upstream's `sandbox`, and the list of the gateway's own files that every sandbox protects.

use std::{path::PathBuf, sync::Arc};

use super::{
    Context, Secrets,
    field::{Field, Section},
};
use crate::{BackupList, Config, Error, LockFile, Sandbox, Template, Transport, imported::ImportedFiles};

/// `None` for `sandbox = false`.
pub(super) fn read(field: Option<Field>) -> Option<Sandbox> {
    let Some(field) = field else { return Some(Sandbox::default()) };
    match field.value.and_then(toml_edit::Value::as_bool) {
        Some(enabled) => enabled.then(Sandbox::default),
        None if field.is_table() => field.table(rules),
        None => field.expected("true, false or a table such as { write = [\"work\"], network = false }"),
    }
}

fn rules(table: &Section) -> Sandbox {
    let read = table.read("read", |list| list.list(readable_path));
    let write = table.read("write", |list| list.list(Field::path));
    Sandbox {
        // A child that could write anywhere could move any file to where it may read.
        write: write.or_else(|| read.is_some().then(Vec::new)),
        read,
        network: table.read("network", Field::boolean).unwrap_or(true),
        ..Sandbox::default()
    }
}

fn readable_path(field: &Field) -> Option<PathBuf> {
    let path = field.path()?;
    if field.secrets == Secrets::Required && !path.exists() && Template::of_path(&path).is_fixed() {
        field.warn(format_args!("names {}, which does not exist", path.display()), || {
            Some(format!("a relative path starts at {}", field.context.folder().display()))
        });
    }
    Some(path)
}

/// Gives `config` and each of its sandboxes the list of the gateway's files, which is complete only once all is read.
pub(super) fn list_own_files(context: &Context, secrets: Secrets, config: &mut Config) -> Result<(), Error> {
    let mut files = context.own_files.take();
    files.hidden.extend([context.path.into(), context.data_dir.clone()]);
    if secrets == Secrets::Required {
        let backups = BackupList::new(&context.data_dir);
        context.inputs.borrow_mut().note(&backups.path());
        files.hidden.extend(backups.read()?);
        files.hidden.extend(ImportedFiles::new(&context.data_dir).with_secrets(|| context.stored().as_ref().ok())?);
    }
    files.read_only.insert(LockFile::beside(context.path).path().into());
    config.own_files = Arc::new(files);
    for upstream in config.upstreams.values_mut() {
        if let Transport::Stdio(child) = &mut Arc::make_mut(upstream).transport
            && let Some(sandbox) = &mut child.sandbox
        {
            sandbox.own_files = config.own_files.clone();
        }
    }
    Ok(())
}
