//! Plans the migration of a cluster's folder, proves it, and writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use document::Map;
use values::Cause;

use super::form::Form;
use super::recipe::{convert, read_text, recipe_entries, remove_empty_list};
use crate::WorkspaceOptions;
use crate::finding::Severity;
use crate::keys::{Keys, Reach};
use crate::manifests::Manifest;
use crate::manifests::line_edits::Edits;
use crate::manifests::object_id::ObjectId;
use crate::manifests::place::shown;
use crate::sources::Sources;
use crate::workspace::{Fetch, Placeholders, Workspace};

pub struct Migration {
    /// For each file, its text before and after.
    files: BTreeMap<PathBuf, [String; 2]>,
    /// By namespace and name.
    pub converted: Vec<String>,
    /// Each release that has to be converted by hand, with the reason.
    pub left: Vec<(String, String)>,
    /// What has to be in the cluster before the change is pushed.
    pub preconditions: BTreeSet<String>,
    pub proof: Proof,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Proof {
    /// Every converted release has the same values before and after.
    Same,
    /// No key opens the files of the release that this names.
    NoKey(String),
    Failed(String),
}

pub async fn plan(options: &WorkspaceOptions, form: Form) -> Result<Migration> {
    let keys = Keys::load(&options.keys, Reach::Everything)?;
    let before = Workspace::open(options, &keys).await?;
    let mut migration = Migration {
        files: BTreeMap::new(),
        converted: Vec::new(),
        left: Vec::new(),
        preconditions: BTreeSet::new(),
        proof: Proof::Same,
    };
    let mut edits = BTreeMap::<PathBuf, Edits>::new();
    for manifest in before.selected_manifests()? {
        let Ok(release) = before.read_release(manifest) else {
            continue;
        };
        if recipe_entries(&before, &release).is_empty() {
            continue;
        }
        let conversion = match convert(&before, &release, form) {
            Ok(conversion) if is_built_once(&before, manifest) => conversion,
            Ok(_) => {
                migration.left.push((
                    release.label(),
                    "several releases are built from its file".into(),
                ));
                continue;
            }
            Err(reason) => {
                migration
                    .left
                    .push((release.label(), format!("{reason:#}")));
                continue;
            }
        };
        for (path, more) in conversion.edits {
            edits.entry(path).or_default().extend(more);
        }
        let namespace = release.object.namespace();
        if conversion.key_secret.namespace != namespace {
            let key = &conversion.key_secret;
            migration.preconditions.insert(format!(
                "namespace {namespace} needs a Secret {}, with a key as in {key}",
                key.name
            ));
        }
        if conversion.source.namespace != namespace {
            migration.preconditions.insert(format!(
                "{} is read from other namespaces, which --no-cross-namespace-refs forbids",
                conversion.source
            ));
        }
        migration.converted.push(release.label());
    }
    for (path, mut edits) in edits {
        let text = read_text(&path)?;
        remove_empty_list(&text, &mut edits);
        let edited = edits.apply(&text);
        migration.files.insert(path, [text, edited]);
    }
    if !migration.files.is_empty() {
        migration.proof = migration.prove(&before, &keys).await?;
    }
    Ok(migration)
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

fn is_built_once(workspace: &Workspace, manifest: &Manifest) -> bool {
    let file = |manifest: &Manifest| manifest.origin.as_ref().map(|origin| origin.file.clone());
    let from_that_file = workspace
        .inventory
        .iter()
        .filter(|other| other.kind() == "HelmRelease" && file(other) == file(manifest));
    let place = manifest.place_of(&["spec", "valuesFrom"]);
    from_that_file
        .filter(|other| other.place_of(&["spec", "valuesFrom"]) == place)
        .count()
        == 1
}

async fn values_of(workspace: &Workspace, label: &str, keys: &Keys) -> Result<Map> {
    let (namespace, name) = label.split_once('/').unwrap_or_default();
    let manifest = workspace
        .inventory
        .find(&ObjectId::new("HelmRelease", namespace, name))
        .context("it is no longer built")?;
    let release = workspace.read_release(manifest)?;
    let chart = workspace.chart(&release, Fetch::Never).ok().flatten();
    let files = workspace.listed_files(&release, chart.as_ref())?;
    Ok(workspace
        .merge(&release, &files, keys, Placeholders::Keep)
        .await?
        .values)
}

impl Migration {
    /// Builds the cluster again with the edited files, which lie in a temporary folder.
    async fn prove(&self, before: &Workspace, keys: &Keys) -> Result<Proof> {
        let scratch = tempfile::tempdir()?;
        let mut sources = Sources::new(&before.options);
        for (number, (path, [_, edited])) in self.files.iter().enumerate() {
            let draft = scratch.path().join(number.to_string());
            std::fs::write(&draft, edited)?;
            sources.drafts.insert(path.clone(), draft);
        }
        let after = Workspace::load(&before.options, sources, keys).await?;
        let errors = |workspace: &Workspace| {
            workspace
                .findings
                .iter()
                .filter(|finding| finding.severity == Severity::Error)
                .count()
        };
        if errors(&after) > errors(before) {
            let messages: Vec<&str> = after
                .findings
                .iter()
                .map(|finding| finding.message.as_str())
                .collect();
            return Ok(Proof::Failed(format!(
                "the change would not build: {}",
                messages.join("; ")
            )));
        }
        for label in &self.converted {
            match (
                values_of(before, label, keys).await,
                values_of(&after, label, keys).await,
            ) {
                (Ok(old), Ok(new)) if old == new => {}
                (Ok(_), Ok(_)) => {
                    return Ok(Proof::Failed(format!("{label} would get other values")));
                }
                (Err(error), _)
                    if error
                        .downcast_ref::<values::Error>()
                        .is_some_and(|error| error.cause == Cause::NoKey) =>
                {
                    return Ok(Proof::NoKey(label.clone()));
                }
                (Err(error), _) | (_, Err(error)) => {
                    return Ok(Proof::Failed(format!("{label}: {error:#}")));
                }
            }
        }
        Ok(Proof::Same)
    }

    /// The change, as `git apply` takes it.
    pub fn patch(&self) -> String {
        let file_patch = |(path, [old, new]): (&PathBuf, &[String; 2])| {
            let name = shown(path);
            similar::TextDiff::from_lines(old, new)
                .unified_diff()
                .header(&quoted(&format!("a/{name}")), &quoted(&format!("b/{name}")))
                .to_string()
        };
        self.files.iter().map(file_patch).collect()
    }

    /// Writes nothing unless the values are proven to stay the same.
    pub fn write(&self) -> Result<()> {
        match &self.proof {
            Proof::Same => {}
            Proof::NoKey(label) => bail!(
                "nothing was written: without a key for {label}, its values cannot be compared; pass --key, or --release for another"
            ),
            Proof::Failed(cause) => bail!("nothing was written: {cause}"),
        }
        // Every file is ready beside its original before any takes its place.
        let mut drafts = Vec::new();
        for (path, [_, edited]) in &self.files {
            let cannot = || format!("nothing was written: cannot write beside {}", shown(path));
            let draft = tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?)
                .with_context(cannot)?
                .into_temp_path();
            std::fs::write(&draft, edited).with_context(cannot)?;
            std::fs::set_permissions(&draft, std::fs::metadata(path)?.permissions())?;
            drafts.push((draft, path));
        }
        drafts
            .into_iter()
            .try_for_each(|(draft, path)| Ok(draft.persist(path)?))
    }
}
