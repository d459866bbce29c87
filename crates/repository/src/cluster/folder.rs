//! What kustomize would read from a folder: its kustomization, or the one that Flux generates, and
//! all that it names.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use document::{Map, Value};
use values::Stage;
use values::pipeline::ValuesFile;

use crate::checkout::{Checkout, join};
use crate::finding::{Code, Finding, Severity};
use crate::manifests::origin::{Patch, Place, shown};
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest};

/// The fields that list files or folders of manifests.
const RESOURCE_FIELDS: [&str; 6] = [
    "resources",
    "bases",
    "components",
    "generators",
    "transformers",
    "validators",
];
const PATCH_FIELDS: [&str; 3] = ["patchesStrategicMerge", "patches", "patchesJson6902"];

fn read(checkout: &Checkout, name: &str) -> Result<ValuesFile, values::Error> {
    Ok(ValuesFile {
        name: shown(&checkout.path_of(name)),
        content: checkout.read(name)?.unwrap_or_default().into(),
    })
}

fn kustomization_name(checkout: &Checkout, folder: &str) -> Option<String> {
    KUSTOMIZATION_FILES
        .iter()
        .filter_map(|file| join(folder, file))
        .find(|name| checkout.has(name))
}

/// A folder's kustomization, with its name in the artifact.
pub fn kustomization_in(
    checkout: &Checkout,
    folder: &str,
) -> Result<Option<(String, Manifest)>, values::Error> {
    let Some(name) = kustomization_name(checkout, folder) else {
        return Ok(None);
    };
    Ok(manifests::parse(&read(checkout, &name)?)?
        .into_iter()
        .next()
        .map(|manifest| (name, manifest)))
}

pub(super) struct Survey<'a> {
    checkout: &'a Checkout,
    visited: HashSet<String>,
    pub patches: Vec<Patch>,
    pub findings: Vec<Finding>,
    /// Each kustomization file that names a remote base, with its fields less those bases.
    pub localized: Vec<(String, Map)>,
    /// A kustomization has an `openapi` field.
    pub has_own_schema: bool,
}

impl<'a> Survey<'a> {
    pub fn new(checkout: &'a Checkout) -> Self {
        Self {
            checkout,
            visited: HashSet::new(),
            patches: Vec::new(),
            findings: Vec::new(),
            localized: Vec::new(),
            has_own_schema: false,
        }
    }

    /// Returns the kustomization to build. Fails if anything that it names is outside the artifact.
    pub fn root(&mut self, folder: &str) -> Result<Map, values::Error> {
        if let Some(fields) = self.visit(folder)? {
            return Ok(fields);
        }
        // An empty kustomization applies nothing.
        if kustomization_name(self.checkout, folder).is_some() {
            return Ok(Map::new());
        }
        // As Flux does, list each YAML file, and each subfolder that has a kustomization in place
        // of its files.
        let mut resources = BTreeSet::new();
        for name in self.checkout.names_under(folder) {
            let start = if folder.is_empty() {
                0
            } else {
                folder.len() + 1
            };
            let mut inner_folders = name
                .match_indices('/')
                .map(|(end, _)| &name[..end])
                .filter(|inner| inner.len() > start.saturating_sub(1));
            if let Some(inner) =
                inner_folders.find(|inner| kustomization_name(self.checkout, inner).is_some())
            {
                self.visit(inner)?;
                resources.insert(&inner[start..]);
            } else if (name.ends_with(".yaml") || name.ends_with(".yml"))
                && self.is_manifest(name)?
            {
                resources.insert(&name[start..]);
            }
        }
        let resources = resources
            .into_iter()
            .map(|name| format!("./{name}").as_str().into())
            .collect();
        Ok(Map::from([(
            "resources".to_owned(),
            Value::List(resources),
        )]))
    }

    /// Flux's build fails at a file that is no manifest. We report that file, and still build the
    /// others.
    fn is_manifest(&mut self, name: &str) -> Result<bool, values::Error> {
        let file = read(self.checkout, name)?;
        let (code, error) = match manifests::parse(&file) {
            Ok(parsed)
                if parsed
                    .iter()
                    .all(|manifest| !manifest.kind().is_empty() && !manifest.name().is_empty()) =>
            {
                return Ok(true);
            }
            Ok(_) => {
                let message = "the Kustomization takes this file for a manifest, and fails; add a kustomization.yaml that lists the manifests";
                (
                    Code::StrayValues,
                    Stage::File.error(message).in_file(&file.name),
                )
            }
            Err(error) => (Code::Syntax, error),
        };
        self.findings
            .push(Finding::new(Severity::Error, code, error));
        Ok(false)
    }

    /// `None` for a folder that has no kustomization, or was visited before.
    pub fn visit(&mut self, folder: &str) -> Result<Option<Map>, values::Error> {
        if !self.visited.insert(folder.to_owned()) {
            return Ok(None);
        }
        let Some((name, kustomization)) = kustomization_in(self.checkout, folder)? else {
            return Ok(None);
        };
        let mut fields = kustomization.fields.clone();
        self.has_own_schema |= fields.contains_key("openapi");
        for field in RESOURCE_FIELDS {
            let mut local = Vec::new();
            for (index, item) in kustomization.list(&[field]).iter().enumerate() {
                let place = [field, &index.to_string()];
                let path = item.expose_str().unwrap_or_default();
                if self.is_remote(folder, path) {
                    let error = kustomization.error_at(
                        &place,
                        "a remote base is not fetched, so its objects are not checked",
                    );
                    self.findings
                        .push(Finding::new(Severity::Notice, Code::NotChecked, error));
                    continue;
                }
                local.push(item.clone());
                if !path.contains('\n') {
                    self.visit(&inside(folder, path, &kustomization, &place)?)?;
                }
            }
            if local.len() < kustomization.list(&[field]).len() {
                fields.insert(field.into(), Value::List(local));
            }
        }
        for (field, path) in named_files(&kustomization) {
            inside(folder, path, &kustomization, &[field])?;
        }
        for field in PATCH_FIELDS {
            self.add_patches(folder, &kustomization, &[field])?;
        }
        if fields != kustomization.fields {
            self.localized.push((name, fields.clone()));
        }
        Ok(Some(fields))
    }

    fn is_remote(&self, folder: &str, path: &str) -> bool {
        let is_local = join(folder, path).is_some_and(|name| {
            self.checkout.has(&name) || self.checkout.names_under(&name).next().is_some()
        });
        let starts_with_host = path
            .split_once(['/', ':'])
            .is_some_and(|(first, _)| first.contains('.') && !first.starts_with('.'));
        !is_local && !path.contains('\n') && (path.contains("://") || starts_with_host)
    }

    /// Adds the patches that a kustomization, or a Flux Kustomization, lists at `field`.
    pub fn add_patches(
        &mut self,
        folder: &str,
        owner: &Manifest,
        field: &[&str],
    ) -> Result<(), values::Error> {
        for (index, item) in owner.list(field).iter().enumerate() {
            let index = index.to_string();
            let mut place = [field, &[&index]].concat();
            if item.get("patch").is_some() {
                place.push("patch");
            }
            let inline = item
                .get("patch")
                .and_then(Value::expose_str)
                .or(item.expose_str().filter(|text| text.contains('\n')));
            if let Some(text) = inline {
                let mut start = owner.place_of(&place);
                // Only a block starts on the line after its key.
                if !text.contains('\n') {
                    start.line -= 1;
                }
                self.patches
                    .extend(Patch::parse(text.as_bytes(), &start, item.get("target")));
            } else if let Some(path) = item.get("path").unwrap_or(item).expose_str() {
                let file = read(self.checkout, &inside(folder, path, owner, &place)?)?;
                self.patches.extend(Patch::parse(
                    &file.content,
                    &Place {
                        file: file.name,
                        line: 0,
                    },
                    item.get("target"),
                ));
            }
        }
        Ok(())
    }
}

/// The name in the artifact of a path that `owner` has at `field`.
pub(super) fn inside(
    folder: &str,
    path: &str,
    owner: &Manifest,
    field: &[&str],
) -> Result<String, values::Error> {
    match join(folder, path) {
        Some(name) if !path.starts_with('/') => Ok(name),
        _ => {
            let message =
                format!("{path} leaves the repository, which Flux refuses; use a path inside it");
            Err(owner.error_at(field, message))
        }
    }
}

/// The files that a kustomization names besides resources and patches, each with its field.
fn named_files(kustomization: &Manifest) -> Vec<(&'static str, &str)> {
    let mut files = Vec::from_iter(
        kustomization
            .text(&["openapi", "path"])
            .map(|path| ("openapi", path)),
    );
    for field in ["configurations", "crds", "replacements"] {
        let paths = kustomization
            .list(&[field])
            .iter()
            .filter_map(|item| item.get("path").unwrap_or(item).expose_str());
        files.extend(paths.map(|path| (field, path)));
    }
    for field in ["configMapGenerator", "secretGenerator"] {
        for generator in kustomization.list(&[field]) {
            let listed = ["files", "envs"]
                .into_iter()
                .filter_map(|part| generator.get(part)?.as_list())
                .flatten();
            let entries = listed
                .chain(generator.get("env"))
                .filter_map(Value::expose_str);
            files.extend(
                entries.map(|entry| (field, entry.split_once('=').map_or(entry, |(_, path)| path))),
            );
        }
    }
    files
}
