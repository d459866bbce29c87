//! The manifests that a command was given, or that Flux would apply, and their sources.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, bail};
use api::HelmRelease;
use api::names::VALUES_ANNOTATION;
use document::Value;
use serde::de::DeserializeOwned;
use values::mask::Mask;

use super::release::Release;
use crate::finding::{Code, Finding, Severity};
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::manifests::annotation::ANNOTATION;
use crate::manifests::field_faults::field_faults;
use crate::manifests::inventory::Inventory;
use crate::manifests::origin::ObjectId;
use crate::sources::{Artifact, Cache, Sources, fetch_repository};
use crate::{WorkspaceOptions, cluster};

pub struct Workspace {
    pub options: WorkspaceOptions,
    pub inventory: Inventory,
    pub sources: Sources,
    pub cache: Cache,
    /// What could not be read or built, or is not at hand.
    pub findings: Vec<Finding>,
    /// The variables that come from Secrets. They can be in any path, name or address that a
    /// message quotes.
    pub secret_variables: Mask,
}

/// Whether a chart or a source that is not at hand is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetch {
    IfNeeded,
    Never,
}

/// serde's messages can quote a value, so only the expectation is kept.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_str(&value.expose_json().to_string())
        .map_err(|error| expectation(&error.to_string()))
}

fn expectation(message: &str) -> String {
    let message = message.split(" at line ").next().unwrap_or(message);
    message
        .rsplit_once(", expected ")
        .map_or(message.to_owned(), |(_, expected)| {
            format!("a field has the wrong type or value: expected {expected}")
        })
}

fn unreadable(release: &Manifest, cause: &str) -> values::Error {
    let of_annotation = format!("the annotation {VALUES_ANNOTATION}: ");
    match cause.strip_prefix(&of_annotation) {
        Some(cause) => release.error_at(&ANNOTATION, of_annotation + &expectation(cause)),
        None => release.error_at(&["spec"], expectation(cause)),
    }
}

impl Workspace {
    pub async fn load(
        options: &WorkspaceOptions,
        mut sources: Sources,
        keys: &Keys,
    ) -> Result<Self> {
        let (manifests, unreadable) = crate::manifests::load(&options.filenames)?;
        let mut findings: Vec<Finding> = unreadable
            .into_iter()
            .map(|error| Finding::new(Severity::Error, Code::Syntax, error))
            .collect();
        let mut inventory = Inventory::new(&options.namespace);
        inventory.extend(manifests);
        if let Some(folder) = &options.cluster {
            findings.extend(
                cluster::walk(folder, options, &mut sources, &mut inventory, &keys.keyring).await?,
            );
        }
        let mut secret_variables = Mask::default();
        let mut appliers = HashSet::new();
        for manifest in inventory.iter() {
            let Some(origin) = &manifest.origin else {
                continue;
            };
            // The objects of one Kustomization share their variables.
            if appliers.insert(Rc::as_ptr(&origin.applier)) {
                manifest.add_secret_variables_to(&mut secret_variables);
            }
        }
        for finding in &mut findings {
            finding.message = secret_variables.apply(&finding.message);
        }
        let cache = Cache::new(options, secret_variables.clone());
        Ok(Self {
            options: options.clone(),
            inventory,
            sources,
            cache,
            findings,
            secret_variables,
        })
    }

    /// Fails on the first manifest that cannot be read or built, unless the release that was asked
    /// for is there.
    pub async fn open(options: &WorkspaceOptions, keys: &Keys) -> Result<Self> {
        let workspace = Self::load(options, Sources::new(options), keys).await?;
        let has_wanted_release = options.cluster.is_some()
            && options.release.is_some()
            && workspace.release_manifests().next().is_some();
        for finding in &workspace.findings {
            if finding.severity == Severity::Error && !has_wanted_release {
                bail!(finding.sentence());
            }
            options.console.warning(&finding.sentence());
        }
        Ok(workspace)
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Manifest> {
        self.inventory.find(&ObjectId::new(kind, namespace, name))
    }

    /// Every HelmRelease, or the one that `--release` names.
    pub fn release_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.inventory
            .iter()
            .filter(|manifest| manifest.kind() == "HelmRelease")
            .filter(|manifest| {
                let name = manifest.name();
                let is_named = |wanted: &String| {
                    wanted == name
                        || *wanted == format!("{}/{name}", self.inventory.namespace_of(manifest))
                };
                self.options.release.as_ref().is_none_or(is_named)
            })
    }

    pub fn read_release(&self, manifest: &Manifest) -> Result<Release, values::Error> {
        let mut object: HelmRelease = typed(&Value::Map(manifest.fields.clone()))
            .map_err(|cause| manifest.error_at(&["metadata"], cause))?;
        if let Some(cause) = &object.spec.unreadable {
            return Err(unreadable(manifest, cause));
        }
        object.metadata.namespace = Some(self.inventory.namespace_of(manifest).to_owned());
        Ok(Release {
            manifest: manifest.clone(),
            object,
        })
    }

    /// The HelmReleases that have our fields. With `--cluster` or `--release`, those without them
    /// too.
    pub fn selected_manifests(&self) -> Result<Vec<&Manifest>> {
        let takes_all = self.options.release.is_some() || self.options.cluster.is_some();
        let mut selected = Vec::new();
        let mut seen = HashSet::new();
        for manifest in self.release_manifests() {
            // A misspelt field would mean a release without its secrets.
            if let Some(fault) = field_faults(manifest).into_iter().next() {
                bail!(fault);
            }
            if !manifest.has_our_fields() && !takes_all {
                continue;
            }
            let id = self.inventory.id_of(manifest);
            if !seen.insert(id.clone()) {
                let remedy = if manifest.origin.is_some() {
                    "have one Kustomization apply it"
                } else {
                    "pass one environment, or use --cluster"
                };
                bail!(manifest.error_at(&[], format!("{id} is given twice; {remedy}")));
            }
            selected.push(manifest);
        }
        Ok(selected)
    }

    /// The [selected](Self::selected_manifests) HelmReleases, decrypted and read.
    pub async fn releases(&self, keys: &Keys) -> Result<Vec<Release>> {
        let mut releases = Vec::new();
        for manifest in self.selected_manifests()? {
            manifest.require_resolved()?;
            releases.push(self.read_release(&manifest.decrypted(&keys.keyring).await?)?);
        }
        Ok(releases)
    }

    /// `None` if it is not at hand.
    pub fn artifact(&self, id: &ObjectId, fetch: Fetch) -> Result<Option<Rc<Artifact>>> {
        let at_hand = self.sources.artifact(id, &self.inventory)?;
        match self
            .inventory
            .find(id)
            .filter(|source| source.kind() == "GitRepository")
        {
            Some(source) if at_hand.is_none() && fetch == Fetch::IfNeeded => {
                source.require_resolved()?;
                self.sources
                    .open(
                        &fetch_repository(&self.cache, source)?,
                        &id.kind,
                        Some(source),
                    )
                    .map(Some)
            }
            _ if at_hand.is_none() && self.options.cluster.is_none() => bail!(no_checkout(id)),
            _ => Ok(at_hand),
        }
    }
}

pub fn no_checkout(id: &ObjectId) -> String {
    format!(
        "no checkout for {} {}; pass --source {}=DIR",
        id.kind, id.name, id.name
    )
}
