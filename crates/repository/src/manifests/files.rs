//! Finds and reads the files that hold manifests.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use values::pipeline::ValuesFile;

use super::manifest::{Manifest, parse};

pub const STANDARD_INPUT: &str = "<stdin>";

/// Reads a file, or standard input for `-`. It stops one byte past the size limit, so that the
/// parser refuses the file and names the limit.
pub fn read_values_file(path: &Path) -> Result<ValuesFile> {
    let is_standard_input = path == Path::new("-");
    let name = if is_standard_input {
        STANDARD_INPUT.to_owned()
    } else {
        path.display().to_string()
    };
    let mut content = Vec::new();
    let most = document::limits::FILE_BYTES as u64 + 1;
    let read = if is_standard_input {
        std::io::stdin().take(most).read_to_end(&mut content)
    } else {
        std::fs::File::open(path).and_then(|file| {
            content.reserve(file.metadata()?.len().min(most) as usize + 1);
            file.take(most).read_to_end(&mut content)
        })
    };
    read.with_context(|| format!("cannot read {name}"))?;
    Ok(ValuesFile {
        name,
        content: content.into(),
    })
}

pub const KUSTOMIZATION_FILES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub fn is_kustomization(folder: &Path) -> bool {
    KUSTOMIZATION_FILES
        .iter()
        .any(|name| folder.join(name).exists())
}

/// The YAML and JSON files under a folder, in order. Charts and hidden folders hold no manifests.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries
        .iter()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
    {
        let path = entry.path();
        let is_folder = entry.file_type()?.is_dir();
        let extension = path.extension().and_then(|extension| extension.to_str());
        if is_folder && !path.join("Chart.yaml").exists() {
            files.extend(files_in(&path)?);
        } else if !is_folder && matches!(extension, Some("yaml" | "yml" | "json")) {
            files.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    Ok(files)
}

/// The manifests, and an error for each file that cannot be read as any.
pub fn load(paths: &[PathBuf]) -> Result<(Vec<Manifest>, Vec<values::Error>)> {
    let mut manifests = Vec::new();
    let mut errors = Vec::new();
    for path in paths {
        let found = if path.is_dir() {
            files_in(path)?
        } else {
            vec![path.clone()]
        };
        for found in found {
            let file = read_values_file(&found)?;
            match parse(&file) {
                Ok(parsed) => manifests.extend(parsed),
                // A folder holds other YAML too, such as templates.
                Err(_) if path.is_dir() && !mentions_a_release(&file) => {}
                Err(error) => errors.push(error),
            }
        }
    }
    Ok((manifests, errors))
}

fn mentions_a_release(file: &ValuesFile) -> bool {
    match document::decode_text(&file.content) {
        Ok(text) => text.expose().contains("HelmRelease"),
        // Broken UTF-16 has a zero byte beside each letter.
        Err(_) => String::from_utf8_lossy(&file.content)
            .replace('\0', "")
            .contains("HelmRelease"),
    }
}
