//! `argocd discover`. Argo CD asks plugins before its own tools, so a guess would break other people's Applications.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use values::checkout::Checkout;
use values::pipeline::ValuesFile;

use super::application::{Parameters, Repository, is_chart};
use super::folder::{Kustomizing, manifest_files};
use crate::manifests;

/// Whether the application in the current folder needs the plugin.
pub fn discover(kustomizing: Kustomizing) -> Result<bool> {
    let repository = Repository::locate()?;
    // Wrong parameters are still meant for a plugin, and `generate` reports them.
    if !Parameters::from_environment().is_ok_and(|parameters| parameters == Parameters::default()) {
        return Ok(true);
    }
    let paths = if is_chart() {
        [vec!["values.yaml".into()], manifests::files_in(Path::new("templates")).unwrap_or_default()].concat()
    } else {
        match manifest_files(&repository, kustomizing) {
            Ok(files) => return Ok(files.iter().any(has_marks)),
            // Argo CD's own kustomize may build what ours cannot, and would then deploy the placeholders.
            Err(_) => yaml_files_with_charts()?,
        }
    };
    Ok(paths.iter().filter_map(|path| repository.read(path).ok()).any(|file| has_marks(&file)))
}

fn yaml_files_with_charts() -> Result<Vec<PathBuf>> {
    let folder = Checkout::open_unfiltered(Path::new("."))?;
    let is_yaml = |name: &&str| [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
    Ok(folder.names_under("").filter(is_yaml).map(PathBuf::from).collect())
}

fn has_marks(file: &ValuesFile) -> bool {
    // A Flask route such as `<path:filename>` has no key.
    let has_placeholder = |text: &str| {
        text.split("<path:")
            .skip(1)
            .any(|rest| rest.split_once('>').is_some_and(|(inside, _)| inside.contains('#') && !inside.contains('\n')))
    };
    let is_marked =
        |text: &str| has_placeholder(text) || text.contains("avp.kubernetes.io/") || sops::looks_encrypted(text);
    let text = String::from_utf8_lossy(&file.content);
    // What a secretGenerator makes is in base64.
    let hides_marks =
        |word: &str| BASE64_STANDARD.decode(word).is_ok_and(|bytes| is_marked(&String::from_utf8_lossy(&bytes)));
    is_marked(&text) || text.split([' ', '\n', '\r', '"', '\'']).any(hides_marks)
}
