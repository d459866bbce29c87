//! Digests of the files and folders in a source's artifact. They tell whether a commit has changed
//! a chart, or anything that a Kustomization builds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use document::Value;
use document::leaves::for_each_leaf;

/// What the index may take. Past it, it knows nothing.
const INDEX_BYTES: usize = 16 << 20;
/// A larger file is only hashed, and not looked into.
pub(super) const READ_FILE_BYTES: u64 = 1 << 20;
const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const CHART_FILE: &str = "Chart.yaml";

/// Whether SOPS files count in a digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SopsFiles {
    Included,
    Excluded,
}

/// What is right in one folder. A digest is a sum of hashes, so files can come in any order.
#[derive(Clone, Default)]
struct Folder {
    plain: u64,
    encrypted: u64,
    /// The paths outside it that its kustomization or Chart.yaml names, from the artifact's root.
    references: Vec<String>,
    /// One of those files cannot be read, so it could name anything.
    has_unknown_references: bool,
    chart_version: Option<String>,
}

#[derive(Clone, Default)]
pub struct Folders {
    /// By a name that ends in a slash, or is empty.
    folders: BTreeMap<String, Folder>,
    /// Each file's hash, by the hash of its name.
    files: HashMap<u64, u64>,
    bytes: usize,
}

impl Folders {
    /// `content` is `None` for a file that is too large to look into.
    pub(super) fn add(&mut self, name: &str, hash: blake3::Hash, content: Option<&[u8]>) {
        if self.is_full() {
            return;
        }
        let hash = short_hash(&[name.as_bytes(), hash.as_bytes()].concat());
        self.files.insert(short_hash(name.as_bytes()), hash);
        self.bytes += 32;

        let (path, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
        let folder = self.folders.entry(path.to_owned()).or_insert_with(|| {
            self.bytes += path.len() + 128;
            Folder::default()
        });
        let text = content.and_then(|bytes| str::from_utf8(bytes).ok());
        if text.is_some_and(sops::looks_encrypted) {
            folder.encrypted = folder.encrypted.wrapping_add(hash);
        } else {
            folder.plain = folder.plain.wrapping_add(hash);
        }

        if file != CHART_FILE && !KUSTOMIZATION_FILES.contains(&file) {
            return;
        }
        let Some(fields) = content.and_then(|bytes| document::parse_first_document(bytes).ok())
        else {
            folder.has_unknown_references = true;
            return;
        };
        for_each_leaf(&fields, &mut |_, leaf| {
            let text = leaf.expose_str().unwrap_or_default();
            for reference in outside_paths(path, text) {
                self.bytes += reference.len() + 24;
                folder.references.push(reference);
            }
        });
        if file == CHART_FILE {
            folder.chart_version = fields.get("version").map(chart_field_text);
            self.bytes += folder.chart_version.as_ref().map_or(0, String::len);
        }
    }

    pub(super) fn size(&self) -> usize {
        self.bytes
    }

    fn is_full(&self) -> bool {
        self.bytes > INDEX_BYTES
    }

    /// The version in the folder's Chart.yaml.
    pub fn chart_version(&self, folder: &str) -> Option<&str> {
        self.folders
            .get(&folder_name(&resolve("", folder)))?
            .chart_version
            .as_deref()
    }

    /// Of these files and folders. `None` if the artifact has too many files to tell.
    pub fn digest(&self, paths: &[String], sops_files: SopsFiles) -> Option<u64> {
        let digests = paths
            .iter()
            .map(|path| self.digest_of(&resolve("", path), sops_files));
        (!self.is_full()).then(|| digests.fold(0, u64::wrapping_add))
    }

    /// Of all that a build of these paths can read: they, and what their kustomizations and charts
    /// name outside them. `None` if that is not known.
    pub fn digest_with_references(&self, paths: &[String]) -> Option<u64> {
        let mut reached = BTreeSet::new();
        let mut pending: Vec<String> = paths.iter().map(|path| resolve("", path)).collect();
        while let Some(path) = pending.pop() {
            if !reached.insert(path.clone()) {
                continue;
            }
            for folder in self.below(&path) {
                if folder.has_unknown_references {
                    return None;
                }
                pending.extend(
                    folder
                        .references
                        .iter()
                        .filter(|path| !reached.contains(*path))
                        .cloned(),
                );
            }
        }
        self.digest(&Vec::from_iter(reached), SopsFiles::Included)
    }

    fn digest_of(&self, path: &str, sops_files: SopsFiles) -> u64 {
        if let Some(file) = self.files.get(&short_hash(path.as_bytes())) {
            return *file;
        }
        let sums = self.below(path).map(|folder| match sops_files {
            SopsFiles::Included => folder.plain.wrapping_add(folder.encrypted),
            SopsFiles::Excluded => folder.plain,
        });
        sums.fold(0, u64::wrapping_add)
    }

    fn below(&self, path: &str) -> impl Iterator<Item = &Folder> {
        let top = folder_name(path);
        let from_top = self.folders.range(top.clone()..);
        from_top
            .take_while(move |(name, _)| name.starts_with(&top))
            .map(|(_, folder)| folder)
    }
}

/// A field of Chart.yaml. Helm takes `version: 1.0` for a number, and prints that as `1`.
pub fn chart_field_text(value: &Value) -> String {
    match value {
        Value::Text(text) => text.expose().to_owned(),
        Value::Float(number) => number.to_string(),
        other => other.expose_json().to_string(),
    }
}

fn short_hash(bytes: &[u8]) -> u64 {
    let mut short = [0; 8];
    blake3::Hasher::new()
        .update(bytes)
        .finalize_xof()
        .fill(&mut short);
    u64::from_le_bytes(short)
}

fn folder_name(path: &str) -> String {
    if path.is_empty() {
        String::new()
    } else {
        format!("{path}/")
    }
}

/// The paths in a field's text that leave `folder`, such as those in `../base`, `key=../file` and
/// `file://../library`. Taking too much for a path only makes a digest change more often.
fn outside_paths(folder: &str, text: &str) -> Vec<String> {
    let text = text.trim_start_matches("file://");
    // A generator or transformer that is written in line can name paths too.
    let words = text.split(|c: char| c.is_whitespace() || "=,[]{}\"'".contains(c));
    let whole_path = text
        .rsplit('=')
        .next()
        .filter(|path| path.contains(' ') && !path.contains('\n'));
    let leaving = words
        .chain(whole_path)
        .filter(|word| word.split('/').any(|segment| segment == ".."));
    leaving.map(|path| resolve(folder, path)).collect()
}

/// A path from the artifact's root, above which nothing can climb.
fn resolve(folder: &str, path: &str) -> String {
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPOSITORY: [(&str, &str); 10] = [
        ("README.md", ""),
        (
            "clusters/prod/kustomization.yaml",
            "resources: [../../base]",
        ),
        ("clusters/production/other.yaml", ""),
        (
            "base/kustomization.yaml",
            "configMapGenerator: [{files: ['key=../my envs/prod.env']}]",
        ),
        ("base/deep/object.yaml", ""),
        ("my envs/prod.env", ""),
        ("my envs/staging.env", ""),
        (
            "charts/shop/Chart.yaml",
            "{version: 1.2.3, dependencies: [{repository: 'file://../lib'}]}",
        ),
        ("charts/shop/secrets.yaml", "a: ENC[AES256_GCM,data:]"),
        ("charts/lib/Chart.yaml", "version: 1.0.0"),
    ];

    fn index(changed: &str) -> Folders {
        let mut folders = Folders::default();
        for (name, text) in REPOSITORY {
            let text = if name == changed {
                format!("{text}\n# changed")
            } else {
                text.to_owned()
            };
            folders.add(name, blake3::hash(text.as_bytes()), Some(text.as_bytes()));
        }
        folders
    }

    fn files_that_count(digest: impl Fn(&Folders) -> Option<u64>) -> Vec<&'static str> {
        let names = REPOSITORY.iter().map(|(name, _)| *name);
        names
            .filter(|name| digest(&index(name)).unwrap() != digest(&index("")).unwrap())
            .collect()
    }

    #[test]
    fn a_build_reaches_its_bases_and_nothing_else() {
        assert_eq!(
            files_that_count(|folders| folders.digest_with_references(&["./clusters/prod/".into()])),
            [
                "clusters/prod/kustomization.yaml",
                "base/kustomization.yaml",
                "base/deep/object.yaml",
                "my envs/prod.env"
            ]
        );
        assert_eq!(
            files_that_count(|folders| folders.digest_with_references(&["charts/shop".into()])),
            [
                "charts/shop/Chart.yaml",
                "charts/shop/secrets.yaml",
                "charts/lib/Chart.yaml"
            ]
        );
        assert_eq!(
            files_that_count(|folders| folders.digest_with_references(&["./".into()])).len(),
            REPOSITORY.len()
        );
    }

    #[test]
    fn a_chart_has_a_version_and_a_digest_without_its_sops_files() {
        assert_eq!(index("").chart_version("./charts/shop"), Some("1.2.3"));
        assert_eq!(
            files_that_count(|folders| folders.digest(&["charts/shop".into()], SopsFiles::Excluded)),
            ["charts/shop/Chart.yaml"]
        );
    }

    #[test]
    fn a_broken_kustomization_could_reach_anything() {
        let mut folders = index("");
        folders.add(
            "base/deep/kustomization.yaml",
            blake3::hash(b"["),
            Some(b"["),
        );
        assert_eq!(
            folders.digest_with_references(&["clusters/prod".into()]),
            None
        );
    }
}
