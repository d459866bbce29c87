//! Finds an encrypted values file that lies among a cluster's files, and that nothing lists.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use values::Stage;
use values::pipeline::ValuesFile;

use super::report::Report;
use crate::checkout::join;
use crate::finding::{Code, Severity};
use crate::workspace::{UsedFiles, Workspace};

/// `others` are the SOPS files that this cluster does not read, by their names in the repository.
pub(super) fn check_unlisted(
    workspace: &Workspace,
    used: &UsedFiles,
    others: &BTreeMap<String, ValuesFile>,
    report: &mut Report,
) -> Result<()> {
    let folders: HashSet<&Path> = used.keys().filter_map(|path| path.parent()).collect();
    let is_among_used = |file: &ValuesFile| {
        let path = Path::new(&file.name).canonicalize().unwrap_or_default();
        let mut above = path.ancestors().skip(1);
        let is_in_chart = above
            .clone()
            .any(|folder| folder.join("Chart.yaml").exists());
        is_in_chart || above.next().is_some_and(|folder| folders.contains(folder))
    };
    let mut candidates: Vec<(&String, &ValuesFile)> = others
        .iter()
        .filter(|(_, file)| is_values_file(file) && is_among_used(file))
        .collect();
    if candidates.is_empty() {
        return Ok(());
    }
    // Another cluster of the repository may list it.
    for (lister, path) in workspace.repository_files()? {
        let words = words_of_yaml(&path);
        candidates.retain(|(name, _)| {
            !words
                .iter()
                .any(|word| may_name(&lister, word, name, workspace))
        });
    }
    for (_, file) in candidates {
        let message = "nothing lists this encrypted values file; add it to valuesFilesEncrypted, or delete it";
        let error = Stage::File.error(message).in_file(&file.name);
        report.add(Severity::Warning, Code::UnlistedFile, error);
    }
    Ok(())
}

fn is_values_file(file: &ValuesFile) -> bool {
    let shape = file
        .parse_encrypted()
        .and_then(|encrypted| encrypted.shape());
    shape.is_ok_and(|shape| !shape.contains_key("apiVersion"))
}

/// Those that could be a file's path, outside comments.
fn words_of_yaml(path: &Path) -> Vec<String> {
    let is_yaml = path
        .extension()
        .is_some_and(|extension| extension == "yaml" || extension == "yml");
    let content = is_yaml
        .then(|| std::fs::read(path).ok())
        .flatten()
        .unwrap_or_default();
    let Ok(text) = document::decode_text(&content) else {
        return Vec::new();
    };
    let code = text
        .expose()
        .lines()
        .filter_map(|line| line.split('#').next());
    let words =
        code.flat_map(|line| line.split(|c: char| c.is_whitespace() || "[]=,'\"".contains(c)));
    words
        .filter(|word| word.contains('.'))
        .map(str::to_owned)
        .collect()
}

/// Whether `word`, in the file `lister`, can be a path of the file `name`.
fn may_name(lister: &str, word: &str, name: &str, workspace: &Workspace) -> bool {
    if let Some((_, ending)) = word.rsplit_once('}') {
        return word.contains("${") && ending.contains('.') && name.ends_with(ending);
    }
    let folder = lister.rsplit_once('/').map_or("", |(folder, _)| folder);
    if join(folder, word).as_deref() == Some(name) {
        return true;
    }
    let Some(start) = join("", word).and_then(|path| name.strip_suffix(&path)) else {
        return false;
    };
    start.is_empty()
        || workspace
            .sources
            .root
            .join(start)
            .join("Chart.yaml")
            .exists()
}
