//! The manifests that a command was given, or that Flux would apply, and their sources.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, bail};
use api::HelmRelease;
use api::names::VALUES_ANNOTATION;
use document::Value;
use serde::de::DeserializeOwned;
use values::mask::Mask;

use super::capabilities::with_served_kinds;
use super::release::Release;
use crate::cluster::Walked;
use crate::finding::{Code, Finding, Severity};
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::manifests::annotation::ANNOTATION;
use crate::manifests::applier::Applier;
use crate::manifests::field_faults::field_faults;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;
use crate::sources::{Artifact, Cache, Sources, fetch_repository};
use crate::{Capabilities, WorkspaceOptions, cluster};

pub struct Workspace {
    pub options: WorkspaceOptions,
    pub inventory: Inventory,
    /// One for each Kustomization whose files are at hand.
    pub appliers: Vec<Rc<Applier>>,
    pub sources: Sources,
    pub cache: Cache,
    /// Those of the options, and what the manifests tell.
    pub capabilities: Capabilities,
    /// What could not be read or built, or is not at hand.
    pub findings: Vec<Finding>,
    /// The variables that come from Secrets. They can be in any path, name or address that a
    /// message quotes.
    pub secret_variables: Mask,
    /// Whether a chart's version gets its commit, as under `reconcileStrategy: Revision`. In a
    /// comparison it does not: that would differ whatever the change.
    pub names_commits: bool,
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

/// Whether its Kustomization fails before it applies anything.
pub fn is_never_applied(manifest: &Manifest) -> bool {
    let origin = manifest.origin.as_ref();
    origin.is_some_and(|origin| origin.applier.has_failed.get())
}

/// The one that is built last stands for a HelmRelease that several Kustomizations apply.
fn is_superseded(manifest: &Manifest, inventory: &Inventory) -> bool {
    let last = inventory.find(&inventory.id_of(manifest));
    manifest.origin.is_some() && last.is_some_and(|last| !std::ptr::eq(last, manifest))
}

fn applied_twice(inventory: &Inventory) -> Vec<Finding> {
    let applier_of = |manifest: &Manifest| {
        let kustomization = manifest.origin.as_ref()?.applier.kustomization.as_ref();
        Some(kustomization.map_or(
            "the cluster's own Kustomization".into(),
            ToString::to_string,
        ))
    };
    let releases = inventory.iter().filter(|one| one.kind() == "HelmRelease");
    let superseded = releases.filter(|one| is_superseded(one, inventory));
    let warn = |earlier: &Manifest| {
        let id = inventory.id_of(earlier);
        let message = format!(
            "{} and {} both apply {id}, and undo each other's work; have one apply it",
            applier_of(earlier)?,
            applier_of(inventory.find(&id)?)?
        );
        let error = earlier.error_at(&["metadata"], message);
        Some(Finding::new(Severity::Warning, Code::AppliedTwice, error))
    };
    superseded.filter_map(warn).collect()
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
        let mut walked = Walked::default();
        if let Some(folder) = &options.cluster {
            walked =
                cluster::walk(folder, options, &mut sources, &mut inventory, &keys.keyring).await?;
        }
        findings.extend(walked.findings);
        findings.extend(applied_twice(&inventory));
        let mut secret_variables = Mask::default();
        for applier in &walked.appliers {
            let mut secrets = applier.secrets.clone();
            if let Some(variables) = &applier.variables {
                variables.add_secrets_to(&mut secrets);
            }
            secret_variables.extend(secrets);
        }
        for finding in &mut findings {
            finding.message = secret_variables.apply(&finding.message);
        }
        let cache = Cache::new(options, secret_variables.clone());
        Ok(Self {
            options: options.clone(),
            capabilities: with_served_kinds(&options.capabilities, &inventory),
            inventory,
            appliers: walked.appliers,
            sources,
            cache,
            findings,
            secret_variables,
            names_commits: true,
        })
    }

    /// Fails on the first manifest that cannot be read or built, unless the release that was asked
    /// for is there.
    pub async fn open(options: &WorkspaceOptions, keys: &Keys) -> Result<Self> {
        let workspace = Self::load(options, Sources::new(options), keys).await?;
        match workspace.failures().into_iter().next() {
            Some(failure) => bail!(failure),
            None => Ok(workspace),
        }
    }

    /// The findings that keep a wanted release from being known. The others are shown as warnings.
    pub fn failures(&self) -> Vec<String> {
        let has_wanted_release = self.options.cluster.is_some()
            && self.options.release.is_some()
            && self.release_manifests().any(|one| !is_never_applied(one));
        let mut failures = Vec::new();
        for finding in &self.findings {
            if finding.severity == Severity::Error && !has_wanted_release {
                failures.push(finding.sentence());
            } else {
                self.options.console.warning(&finding.sentence());
            }
        }
        failures
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Manifest> {
        self.inventory.find(&ObjectId::new(kind, namespace, name))
    }

    /// Every HelmRelease, or the one that `--release` names.
    pub fn release_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.inventory
            .iter()
            .filter(|manifest| manifest.kind() == "HelmRelease")
            .filter(|manifest| !is_superseded(manifest, &self.inventory))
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
            let is_meant = manifest.has_our_fields() || !field_faults(manifest).is_empty();
            if !is_meant && !takes_all {
                continue;
            }
            let id = self.inventory.id_of(manifest);
            if !seen.insert(id.clone()) {
                let message =
                    format!("{id} is given twice; pass one environment, or use --cluster");
                bail!(manifest.error_at(&[], message));
            }
            selected.push(manifest);
        }
        Ok(selected)
    }

    /// A HelmRelease, decrypted and read. It fails where the cluster would not release it.
    pub async fn open_release(&self, manifest: &Manifest, keys: &Keys) -> Result<Release> {
        let opened = manifest.decrypted(&keys.keyring).await?;
        // A misspelt field would mean a release without its secrets.
        if let Some(fault) = field_faults(&opened).into_iter().next() {
            bail!(fault);
        }
        let release = self.read_release(&opened)?;
        release.validate()?;
        Ok(release)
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
