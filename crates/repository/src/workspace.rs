//! The manifests that a command was given, and the checkouts of their sources.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use api::HelmRelease;
use document::Value;
use serde::de::DeserializeOwned;
use values::checkout::Checkout;
use values::pipeline::ValuesFile;

use crate::field_faults::field_faults;
use crate::keys::Keys;
use crate::manifests::Manifest;
use crate::options::pick;
use crate::{WorkspaceOptions, git};

const GIT_IGNORED: &str =
    "Git ignores it, so it never reaches Flux; take it out of .gitignore, or add it with `git add --force`";

pub struct Workspace {
    pub options: WorkspaceOptions,
    pub manifests: Vec<Manifest>,
    checkouts: RefCell<HashMap<CheckoutKey, Rc<Checkout>>>,
}

/// A folder, whether its source is a GitRepository, and the source's `ignore`.
type CheckoutKey = (PathBuf, bool, Option<String>);

pub struct Release {
    pub manifest: Manifest,
    pub object: HelmRelease,
}

impl Release {
    pub fn label(&self) -> String {
        format!("{}/{}", self.object.namespace(), self.object.name())
    }

    /// Without `spec.decryption` the controller has no key, whatever keys the user has.
    pub fn require_decryption(&self, file: &ValuesFile) -> Result<(), values::Error> {
        if self.object.spec.decryption.is_some() || file.parse_encrypted().is_err() {
            return Ok(());
        }
        Err(self
            .manifest
            .error_at(&["spec", "valuesReferences"], format!("{} is encrypted; add spec.decryption", file.name)))
    }
}

/// serde's messages can quote a value, so only the expectation is kept.
pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_str(&value.expose_json().to_string()).map_err(|error| expectation(&error.to_string()))
}

fn expectation(message: &str) -> String {
    let message = message.split(" at line ").next().unwrap_or(message);
    message
        .rsplit_once(", expected ")
        .map_or(message.to_owned(), |(_, expected)| format!("a field has the wrong type or value: expected {expected}"))
}

impl Workspace {
    pub fn new(options: WorkspaceOptions, manifests: Vec<Manifest>) -> Self {
        Self { options, manifests, checkouts: RefCell::default() }
    }

    /// Fails on the first manifest file that cannot be read.
    pub fn open(options: &WorkspaceOptions) -> Result<Self> {
        let (manifests, errors) = crate::manifests::load(&options.filenames)?;
        errors.into_iter().next().map_or(Ok(Self::new(options.clone(), manifests)), |error| Err(error.into()))
    }

    fn namespace_of<'a>(&'a self, manifest: &'a Manifest) -> &'a str {
        manifest.text(&["metadata", "namespace"]).unwrap_or(&self.options.namespace)
    }

    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Manifest> {
        let is_it = |manifest: &&Manifest| {
            manifest.text(&["metadata", "name"]) == Some(name) && self.namespace_of(manifest) == namespace
        };
        self.manifests.iter().filter(|manifest| manifest.kind() == kind).rfind(is_it)
    }

    /// Every HelmRelease, or the one that `--release` names.
    pub fn release_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|manifest| manifest.kind() == "HelmRelease").filter(|manifest| {
            let name = manifest.text(&["metadata", "name"]).unwrap_or_default();
            let is_named =
                |wanted: &String| wanted == name || *wanted == format!("{}/{name}", self.namespace_of(manifest));
            self.options.release.as_ref().is_none_or(is_named)
        })
    }

    pub fn read_release(&self, manifest: &Manifest) -> Result<Release, values::Error> {
        let mut object: HelmRelease =
            typed(&Value::Map(manifest.fields.clone())).map_err(|cause| manifest.error_at(&["metadata"], cause))?;
        if let Some(cause) = &object.spec.unreadable {
            return Err(manifest.error_at(&["spec"], expectation(cause)));
        }
        object.metadata.namespace = Some(self.namespace_of(manifest).to_owned());
        Ok(Release { manifest: manifest.clone(), object })
    }

    /// The HelmReleases that have our fields; or the one that `--release` names, whatever it has.
    pub async fn releases(&self, keys: &Keys) -> Result<Vec<Release>> {
        let mut releases: Vec<Release> = Vec::new();
        for manifest in self.release_manifests() {
            // A misspelt field would mean a release without its secrets.
            if let Some(fault) = field_faults(manifest).into_iter().next() {
                bail!(fault);
            }
            let has_our_fields = ["valuesFilesEncrypted", "valuesReferences"]
                .iter()
                .any(|field| manifest.value(&["spec", field]).is_some());
            if has_our_fields || self.options.release.is_some() {
                let release = self.read_release(&manifest.decrypted(&keys.keyring).await?)?;
                if releases.iter().any(|other| other.label() == release.label()) {
                    bail!(manifest.error_at(
                        &[],
                        format!(
                            "HelmRelease {} is given twice; pass one environment, or the output of `kustomize build`",
                            release.label()
                        )
                    ));
                }
                releases.push(release);
            }
        }
        Ok(releases)
    }

    pub fn checkout(&self, kind: &str, namespace: &str, name: &str) -> Result<(Rc<Checkout>, &Path)> {
        let folder = pick(&self.options.sources, namespace, name)
            .with_context(|| format!("no checkout for {kind} {name}; pass --source {name}=DIR"))?;
        let ignore = self.find(kind, namespace, name).and_then(|source| source.text(&["spec", "ignore"]));
        let is_git = kind == "GitRepository";
        let key = (folder.to_owned(), is_git, ignore.map(str::to_owned));
        if !self.checkouts.borrow().contains_key(&key) {
            let mut checkout = Checkout::open(folder, ignore)?;
            if is_git {
                // `helm dependency build` puts there what source-controller would download.
                let is_dependency = |name: &String| {
                    name.ends_with(".tgz") && Path::new(name).parent().is_some_and(|parent| parent.ends_with("charts"))
                };
                git::ignored_files(folder)
                    .iter()
                    .filter(|name| !is_dependency(name))
                    .for_each(|name| checkout.leave_out(name, GIT_IGNORED));
            }
            self.checkouts.borrow_mut().insert(key.clone(), Rc::new(checkout));
        }
        Ok((self.checkouts.borrow()[&key].clone(), folder))
    }
}
