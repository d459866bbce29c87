//! A planned migration: its patch, and writing it.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::manifests::place::shown;

#[derive(Default)]
pub struct Migration {
    /// Each file with its text before and after. `None` stands for no file.
    pub(super) files: Vec<(PathBuf, [Option<String>; 2])>,
    /// By namespace and name.
    pub converted: Vec<String>,
    /// Each release with secrets that is not converted, with the reason.
    pub left: Vec<(String, String)>,
    /// What has to be in the cluster before the change is pushed.
    pub preconditions: BTreeSet<String>,
    /// Why a generator or a Secret is not removed.
    pub leftovers: BTreeSet<String>,
    /// A conversion was made, and has not stood the proof.
    pub(super) has_refusals: bool,
    /// A release whose values could not be compared, for lack of a key.
    pub unproven: Option<String>,
}

/// A file's name as Git writes it in a patch, so that a control character in it stays text.
fn quoted(name: &str) -> String {
    if !name.contains(char::is_control) {
        return name.to_owned();
    }
    let escape = |byte: u8| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", name.bytes().map(escape).collect::<String>())
}

impl Migration {
    /// The change, as `git apply` takes it.
    pub fn patch(&self) -> String {
        let file_patch = |(path, [old, new]): &(PathBuf, [Option<String>; 2])| {
            let name = |side: &str, text: &Option<String>| match text {
                Some(_) => quoted(&format!("{side}/{}", shown(path))),
                None => "/dev/null".to_owned(),
            };
            similar::TextDiff::from_lines(
                old.as_deref().unwrap_or_default(),
                new.as_deref().unwrap_or_default(),
            )
            .unified_diff()
            .header(&name("a", old), &name("b", new))
            .to_string()
        };
        self.files.iter().map(file_patch).collect()
    }

    /// Writes nothing unless the values are proven to stay the same.
    pub fn write(&self) -> Result<()> {
        if let Some(label) = &self.unproven {
            bail!(
                "nothing was written: without a key for {label}, its values cannot be compared; pass --key, or --release for another"
            );
        }
        if self.has_refusals && self.files.is_empty() {
            bail!("nothing was written, as no conversion has stood the proof");
        }
        // Every file is ready beside its original before any takes its place.
        let mut drafts = Vec::new();
        for (path, [_, edited]) in &self.files {
            let cannot = || format!("nothing was written: cannot write beside {}", shown(path));
            let draft = tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?)
                .with_context(cannot)?
                .into_temp_path();
            std::fs::write(&draft, edited.as_deref().unwrap_or_default()).with_context(cannot)?;
            let usual = std::fs::Permissions::from_mode(0o644);
            std::fs::set_permissions(
                &draft,
                std::fs::metadata(path).map_or(usual, |old| old.permissions()),
            )?;
            drafts.push((draft, path, edited.is_some()));
        }
        for (draft, path, is_kept) in drafts {
            if is_kept {
                draft.persist(path)?;
            } else {
                std::fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
