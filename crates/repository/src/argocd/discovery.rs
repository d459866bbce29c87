//! `argocd discover`. Argo CD asks plugins before its own tools, so a guess would break other
//! people's Applications. Only the marks of argocd-vault-plugin count: its placeholders and its
//! annotations.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use document::leaves::for_each_leaf;
use regex::Regex;
use values::pipeline::ValuesFile;

use super::application::{Layout, Parameters, Repository};
use super::chart::{fetch_dependency, read_chart};
use super::folder::{candidates, is_skipped};
use super::kustomization::{Kustomizing, build_kustomization};
use crate::checkout::Chart;
use crate::manifests::{self, Manifest};

/// Packaged subcharts are opened to this depth.
const DEEPEST_ARCHIVE: usize = 8;

/// A Flask route such as `<path:filename>` has no key, and is no placeholder.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"<path:[^>\n]*#[^>\n]*>"));
/// An annotation's name as a key, in text that is not YAML yet.
static ANNOTATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"avp\.kubernetes\.io/[a-z-]+["']?\s*:"#));
/// A comment in YAML or in a Go template.
static COMMENT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)(^|\s)#.*$|(?s)\{\{-?\s*/\*.*?\*/"));
/// The files of a chart, or of an unpacked subchart, that decide what it renders.
static CHART_FILE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(charts/[^/]+/)*(values\.yaml|templates/.+|(?<archive>charts/[^/]+\.tgz))$")
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

/// Whether the application in the current folder needs the plugin.
pub fn discover(helm: &Path, kustomizing: Kustomizing) -> Result<bool> {
    let repository = Repository::locate()?;
    // Parameters that we do not know are another plugin's.
    let Ok(parameters) = Parameters::from_environment() else {
        return Ok(false);
    };
    // Argo CD's own helm or kustomize may build what we cannot, and would then deploy the
    // placeholders.
    let anywhere_below = || files_have_marks(&repository, true);
    match Layout::detect(&parameters) {
        Layout::Folder => files_have_marks(&repository, parameters.recurse == Some(true)),
        Layout::Kustomization => match build_kustomization(kustomizing) {
            Ok(built) => Ok(file_has_marks(&built)),
            Err(_) => anywhere_below(),
        },
        Layout::Chart => match read_chart(&repository) {
            Ok(chart) if chart.omitted_link().is_some() => {
                Ok(chart_has_marks(&chart, 0) || anywhere_below()?)
            }
            Ok(chart) => Ok(chart_has_marks(&chart, 0) || dependencies_have_marks(&chart, helm)),
            Err(_) => anywhere_below(),
        },
    }
}

fn files_have_marks(repository: &Repository, recurse: bool) -> Result<bool> {
    let paths = candidates(Path::new("."), recurse)?;
    let mut files = paths.iter().filter_map(|path| repository.read(path).ok());
    Ok(files.any(|file| !is_skipped(&file) && file_has_marks(&file)))
}

fn file_has_marks(file: &ValuesFile) -> bool {
    match manifests::parse_with_duplicate_keys(file) {
        Ok(parsed) => parsed.iter().any(manifest_has_marks),
        Err(_) => text_has_marks(&file.content),
    }
}

fn manifest_has_marks(manifest: &Manifest) -> bool {
    if manifest.kind().is_empty() {
        return false;
    }
    let annotations = manifest
        .value(&["metadata", "annotations"])
        .and_then(document::Value::as_map);
    let mut names = annotations
        .into_iter()
        .flat_map(|annotations| annotations.keys());
    let mut is_marked = names.any(|name| name.starts_with("avp.kubernetes.io/"));
    for_each_leaf(&manifest.fields, &mut |path, leaf| {
        let text = leaf.expose_str().unwrap_or_default();
        is_marked |= PLACEHOLDER.is_match(text);
        if manifest.kind() == "Secret" && path.starts_with("data.") {
            let decoded = BASE64_STANDARD
                .decode(text.replace('\n', ""))
                .unwrap_or_default();
            is_marked |= PLACEHOLDER.is_match(&String::from_utf8_lossy(&decoded));
        }
    });
    is_marked
}

/// For a template or a values file. Many public charts mention the marks in a comment.
fn text_has_marks(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    let text = COMMENT.replace_all(&text, "");
    let hides_placeholder = |word: &str| {
        let decoded = BASE64_STANDARD.decode(word).unwrap_or_default();
        PLACEHOLDER.is_match(&String::from_utf8_lossy(&decoded))
    };
    let mut words = text.split([' ', '\n', '\r', '"', '\'']);
    PLACEHOLDER.is_match(&text) || ANNOTATION.is_match(&text) || words.any(hides_placeholder)
}

fn chart_has_marks(chart: &Chart, depth: usize) -> bool {
    chart.files().any(|(name, content)| {
        let Some(role) = CHART_FILE.captures(name) else {
            return false;
        };
        if role.name("archive").is_none() {
            return !name.ends_with("NOTES.txt") && text_has_marks(content);
        }
        depth < DEEPEST_ARCHIVE
            && Chart::from_archive(content).is_ok_and(|inner| chart_has_marks(&inner, depth + 1))
    })
}

/// A dependency that needs a login cannot be looked at.
fn dependencies_have_marks(chart: &Chart, helm: &Path) -> bool {
    let missing = chart.missing_dependencies();
    let mut fetched = missing
        .iter()
        .filter_map(|dependency| fetch_dependency(dependency, helm).ok());
    fetched.any(|dependency| chart_has_marks(&dependency, 0))
}
