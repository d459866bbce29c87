//! Where the parts of a build are written in the working copy.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use document::edit::Edit;
use document::{Dialect, Format, Value};

use super::draft::FileChange;
use crate::checkout::join;
use crate::manifests::applier::Applier;
use crate::manifests::place::descend;
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest, read_values_file};
use crate::workspace::Workspace;

/// A file's name from the repository's root.
pub(super) fn name_in_repository(workspace: &Workspace, path: &Path) -> Result<String> {
    let resolved = path.canonicalize().unwrap_or_default();
    let inner = resolved
        .strip_prefix(workspace.sources.root.canonicalize()?)
        .ok();
    let name = inner
        .and_then(Path::to_str)
        .context("a part of it is in another repository; run migrate there")?;
    Ok(name.to_owned())
}

pub(super) fn folder_of(file: &str) -> &str {
    file.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The path by which a kustomization in `folder` names a file.
pub(super) fn relative(folder: &str, file: &str) -> String {
    match Path::new(file).strip_prefix(folder) {
        Ok(inner) => inner.display().to_string(),
        Err(_) => format!("../{}", relative(folder_of(folder), file)),
    }
}

/// One document of a file.
#[derive(Clone, PartialEq)]
pub(super) struct Document {
    pub file: String,
    pub index: usize,
    pub content: Value,
}

impl Document {
    /// The one in which a manifest's field is written.
    pub fn with_field(workspace: &Workspace, manifest: &Manifest, path: &[&str]) -> Result<Self> {
        let place = manifest.place_of(path);
        let file = read_values_file(Path::new(&place.file))?;
        let roots = document::parse(&file.content, Format::Yaml, Dialect::Helm)?;
        let has_field = |root: &document::Node| {
            root.get("kind").and_then(|kind| kind.expose_str()) == Some(manifest.kind())
                && descend(root, path).is_ok_and(|(_, line)| line == place.line)
        };
        let index = roots.iter().position(has_field);
        let index = index.with_context(|| {
            format!(
                "its {} is set by a JSON or inline patch",
                path[path.len() - 1]
            )
        })?;
        Ok(Self {
            file: name_in_repository(workspace, Path::new(&place.file))?,
            index,
            content: roots[index].to_value()?,
        })
    }

    pub fn get(&self, path: &[&str]) -> Option<&Value> {
        path.iter()
            .try_fold(&self.content, |value, key| value.get(key))
    }

    pub fn require_unencrypted(&self) -> Result<()> {
        ensure!(
            self.get(&["sops"]).is_none(),
            "{} is encrypted itself, so only sops can edit it",
            self.file
        );
        Ok(())
    }

    pub fn edit(&self, path: &[&str], edit: Edit) -> FileChange {
        FileChange::Edit {
            file: self.file.clone(),
            document: self.index,
            path: path.iter().map(|step| (*step).to_owned()).collect(),
            edit,
        }
    }
}

/// A kustomization.yaml that a build reads.
pub(super) struct Kustomization {
    pub file: String,
    pub manifest: Manifest,
}

impl Kustomization {
    pub fn read(workspace: &Workspace, path: &Path) -> Result<Self> {
        let manifest = manifests::parse(&read_values_file(path)?)?
            .into_iter()
            .next();
        Ok(Self {
            file: name_in_repository(workspace, path)?,
            manifest: manifest.context("its kustomization is empty")?,
        })
    }

    /// The one that lists a file as a resource or a patch, with its item for that.
    pub fn listing(workspace: &Workspace, applier: &Applier, file: &str) -> Option<(Self, Value)> {
        let inputs = applier.inputs.iter();
        let candidates = inputs.filter(|input| {
            KUSTOMIZATION_FILES
                .iter()
                .any(|name| input.path.ends_with(name))
        });
        candidates
            .filter_map(|input| Self::read(workspace, &input.path).ok())
            .find_map(|kustomization| {
                let lists = ["resources", "patches", "patchesStrategicMerge"]
                    .map(|field| kustomization.manifest.list(&[field]));
                let item = lists.into_iter().flatten().find(|item| {
                    let path = item.get("path").unwrap_or(item).expose_str();
                    path.and_then(|path| kustomization.resolve(path)).as_deref() == Some(file)
                });
                let item = item?.clone();
                Some((kustomization, item))
            })
    }

    /// The name in the repository of a path that it has.
    pub fn resolve(&self, path: &str) -> Option<String> {
        join(folder_of(&self.file), path)
    }

    /// The items of its `configurations` that only tell kustomize about `valuesFrom`.
    pub fn name_references(&self, root: &Path) -> Vec<&Value> {
        let is_for_values_from = |item: &&Value| {
            let file = item.expose_str().and_then(|path| self.resolve(path));
            let content = file
                .and_then(|file| std::fs::read(root.join(file)).ok())
                .unwrap_or_default();
            let fields = document::parse_first_document(&content).unwrap_or_default();
            let references = fields
                .get("nameReference")
                .and_then(Value::as_list)
                .unwrap_or_default();
            let mut specs = references
                .iter()
                .filter_map(|one| one.get("fieldSpecs")?.as_list())
                .flatten();
            let path = Value::from("spec/valuesFrom/name");
            fields.len() == 1
                && !references.is_empty()
                && specs.all(|spec| spec.get("path") == Some(&path))
        };
        self.manifest
            .list(&["configurations"])
            .iter()
            .filter(is_for_values_from)
            .collect()
    }
}
