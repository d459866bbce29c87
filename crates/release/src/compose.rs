//! All the values of a HelmRelease, in helm-controller's order: `valuesFrom`, with our files at our
//! entry, and `values`.

use std::collections::BTreeMap;

use api::{ChartSpec, HelmRelease, ValuesFrom, non_empty};
use document::{Dialect, Format, Map, SecretBytes, Value};
use values::Stage;
use values::layers::{Layer, hidden_warning};
use values::mask::Mask;

pub const CHART_VERSION_WARNING: &str = "with reconcileStrategy: ChartVersion, source-controller keeps the old chart \
    until its version changes, so a changed secret is not released; set reconcileStrategy: Revision, or read the \
    files through valuesFilesSourceRef";

/// What an entry of `valuesFrom` names.
pub struct Entry {
    pub content: SecretBytes,
    /// Its values must be masked in messages.
    pub is_secret: bool,
}

pub struct Composed {
    pub values: Map,
    pub warnings: Vec<String>,
    /// The entries of `valuesFrom` that are not optional and were not given, by index, with a label
    /// for messages.
    pub missing: Vec<(usize, String)>,
}

/// The entries of `valuesFrom` that name something other than our own Secret, by index.
pub fn other_entries(release: &HelmRelease) -> impl Iterator<Item = (usize, &ValuesFrom)> {
    release
        .spec
        .values_from
        .iter()
        .enumerate()
        .filter(|(_, entry)| !release.is_our_secret(entry))
}

/// `files` are our files, merged. `entries` has those of [`other_entries`] that the caller could
/// read. The secrets among those are added to `mask`.
pub fn compose(
    release: &HelmRelease,
    files: Map,
    mut entries: BTreeMap<usize, Entry>,
    mask: &mut Mask,
) -> Result<Composed, values::Error> {
    let mut inline = inline_values(release)?;
    // Overriding a plain file is usual, and merged values do not tell which file set them.
    let is_all_secret = release.spec.values_files_plain.is_empty();
    let mut warnings = Vec::from_iter(hidden_warning(&files, &inline).filter(|_| is_all_secret));
    let mut missing = Vec::new();
    // Where the entry is left out, the mutating policy puts it first.
    let mut values = if release.has_our_reference() {
        Map::new()
    } else {
        files.clone()
    };
    for (index, reference) in release.spec.values_from.iter().enumerate() {
        if release.is_our_reference(reference) {
            Value::merge_maps(&mut values, files.clone());
        }
        if release.is_our_secret(reference) {
            continue;
        }
        let label = format!(
            "{} {}, key {}",
            reference.kind,
            reference.name,
            reference.key()
        );
        let Some(entry) = entries.remove(&index) else {
            if !reference.optional {
                missing.push((index, label));
            }
            continue;
        };
        let target_path = non_empty(&reference.target_path).map(str::to_owned);
        let layer = Layer {
            label,
            content: entry.content,
            target_path,
            literal: reference.literal,
        };
        if entry.is_secret {
            layer.add_to(mask);
        }
        warnings.extend(layer.apply_beside_inline(&mut values, &mut inline)?);
    }
    Value::merge_maps(&mut values, inline);
    Ok(Composed {
        values,
        warnings,
        missing,
    })
}

/// Whether [`CHART_VERSION_WARNING`] applies: the files are in a chart that is rebuilt only for a
/// new version.
pub fn keeps_old_files(release: &HelmRelease, chart: &ChartSpec) -> bool {
    release.spec.values_files_source_ref.is_none()
        && chart.source_ref.kind.holds_folders()
        && !chart.follows_revision()
}

/// `spec.values`.
pub fn inline_values(release: &HelmRelease) -> Result<Map, values::Error> {
    let Some(text) = &release.spec.values else {
        return Ok(Map::new());
    };
    let root = document::parse(text.get().as_bytes(), Format::Json, Dialect::Helm)
        .and_then(|documents| documents[0].to_map());
    root.map_err(|error| Stage::Values.error(format!("spec.values: {}", error.kind)))
}
