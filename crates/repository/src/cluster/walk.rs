//! Builds the cluster's folder, then the Kustomizations in it, and so on.

use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use futures::StreamExt;
use sops::keys::Keyring;
use values::mask::Mask;

use super::build::Job;
use super::mirror::Mirror;
use super::objects::Built;
use super::own_source::{folder_of, is_kustomization, own_sources, source_of, twins};
use super::post_build::variables;
use crate::finding::{Code, Finding, Severity};
use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;
use crate::manifests::origin::{Applier, ObjectId};
use crate::manifests::variables::Variables;
use crate::programs::kustomize::Kustomize;
use crate::sources::{Artifact, Sources};
use crate::{Console, WorkspaceOptions};

/// With a prefix or a suffix, a loop gives a new name each time round.
const DEEPEST: usize = 20;

struct Walk<'a> {
    sources: &'a mut Sources,
    inventory: &'a mut Inventory,
    keyring: &'a Keyring,
    console: &'a dyn Console,
    kustomize: Kustomize,
    mirrors: HashMap<*const Artifact, Rc<Mirror>>,
    pending: Vec<Pending>,
    seen: HashSet<ObjectId>,
    findings: Vec<Finding>,
}

struct Pending {
    kustomization: Manifest,
    /// The Kustomizations that led to this one, from the cluster's own down.
    ancestors: Vec<ObjectId>,
}

/// Adds all that Flux would apply from `cluster` to `inventory`. Returns what could not be built,
/// or is not at hand.
pub async fn walk(
    cluster: &Path,
    options: &WorkspaceOptions,
    sources: &mut Sources,
    inventory: &mut Inventory,
    keyring: &Keyring,
) -> Result<Vec<Finding>> {
    let absolute = cluster
        .canonicalize()
        .with_context(|| format!("cannot read {}; check --cluster", cluster.display()))?;
    let folder = absolute
        .strip_prefix(sources.root.canonicalize()?)
        .ok()
        .and_then(Path::to_str);
    let folder = folder.with_context(|| {
        format!(
            "{} is outside the repository; name its root with --source",
            cluster.display()
        )
    })?;
    let mut walk = Walk {
        sources,
        inventory,
        keyring,
        console: options.console,
        kustomize: Kustomize::find(options.programs.kustomize.as_deref())?,
        mirrors: HashMap::new(),
        pending: Vec::new(),
        seen: HashSet::new(),
        findings: Vec::new(),
    };
    walk.start(folder, &options.namespace).await?;
    while !walk.pending.is_empty() {
        walk.build_next().await?;
    }
    Ok(walk.findings)
}

impl Walk<'_> {
    async fn start(&mut self, folder: &str, default_namespace: &str) -> Result<()> {
        let artifact = self
            .sources
            .open(&self.sources.root, "GitRepository", None)?;
        let applier = Applier {
            decrypts: true,
            ..Applier::default()
        };
        let job = Job {
            kustomization: None,
            mirror: self.mirror(&artifact)?,
            artifact: artifact.clone(),
            folder: folder.into(),
            applier,
        };
        let built = job.run(&self.kustomize).await;
        let mut top = Inventory::new(default_namespace);
        top.extend(built.manifests.clone());
        let bootstrap = top.iter().find(|manifest| {
            is_kustomization(manifest) && folder_of(manifest).as_deref() == Some(folder)
        });
        self.sources.own = Some(own_sources(&top, bootstrap, &artifact.checkout));
        let Some(bootstrap) = bootstrap else {
            self.add(built, &[]);
            return Ok(());
        };
        // The fields of that Kustomization and of its source apply to the folder too, so it is
        // built again.
        self.seen.insert(top.id_of(bootstrap));
        let variables = variables(bootstrap, &top, self.keyring).await;
        let source =
            source_of(bootstrap, &top).context("the cluster's Kustomization has no sourceRef")?;
        let artifact = self.sources.artifact(&source, &top)?.unwrap_or(artifact);
        let built = self
            .job(bootstrap, source, artifact, folder.into(), variables)?
            .run(&self.kustomize)
            .await;
        self.add(built, &[top.id_of(bootstrap)]);
        Ok(())
    }

    fn add(&mut self, built: Built, ancestors: &[ObjectId]) {
        self.findings.extend(built.findings);
        for kustomization in built
            .manifests
            .iter()
            .filter(|manifest| is_kustomization(manifest))
        {
            let id = self.inventory.id_of(kustomization);
            // One that applies itself is how Flux manages itself.
            let is_loop = ancestors
                .split_last()
                .is_some_and(|(_, further)| further.contains(&id));
            if is_loop || ancestors.len() > DEEPEST {
                let message = format!(
                    "{id} is applied by a Kustomization that it applies itself; remove one from the other's folder"
                );
                self.findings.push(Finding::new(
                    Severity::Error,
                    Code::Build,
                    kustomization.error_at(&["metadata"], message),
                ));
            } else if self.seen.insert(id) {
                self.pending.push(Pending {
                    kustomization: kustomization.clone(),
                    ancestors: ancestors.to_vec(),
                });
            }
        }
        self.inventory.extend(built.manifests);
    }

    /// Builds the pending Kustomizations whose source and variables are at hand. If there are none,
    /// it builds one with what there is.
    async fn build_next(&mut self) -> Result<()> {
        if let Some(own) = &mut self.sources.own {
            own.extend(twins(own, self.inventory));
        }
        let (mut ready, waiting): (Vec<_>, Vec<_>) = std::mem::take(&mut self.pending)
            .into_iter()
            .partition(|pending| self.is_ready(&pending.kustomization));
        self.pending = waiting;
        if ready.is_empty() {
            let has_source = |pending: &Pending| self.has_source(&pending.kustomization);
            let next = self.pending.iter().position(has_source).unwrap_or(0);
            ready.push(self.pending.remove(next));
        }
        let mut jobs = Vec::new();
        for Pending {
            kustomization,
            mut ancestors,
        } in ready
        {
            ancestors.push(self.inventory.id_of(&kustomization));
            if let Some(job) = self.prepare(&kustomization).await? {
                jobs.push((job, ancestors));
            }
        }
        let kustomize = &self.kustomize;
        let builds = futures::stream::iter(jobs)
            .map(async |(job, ancestors)| (job.run(kustomize).await, ancestors));
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let results: Vec<_> = builds.buffered(cores + 1).collect().await;
        for (built, ancestors) in results {
            self.add(built, &ancestors);
        }
        Ok(())
    }

    fn has_source(&self, kustomization: &Manifest) -> bool {
        let source = source_of(kustomization, self.inventory);
        source.is_some_and(|source| {
            self.sources
                .artifact(&source, self.inventory)
                .is_ok_and(|artifact| artifact.is_some())
        })
    }

    fn is_ready(&self, kustomization: &Manifest) -> bool {
        let mut references = kustomization
            .list(&["spec", "postBuild", "substituteFrom"])
            .iter();
        let is_known = |reference| {
            self.inventory
                .referent(kustomization, reference)
                .is_some_and(|id| self.inventory.find(&id).is_some())
        };
        self.has_source(kustomization) && references.all(is_known)
    }

    /// `None`, with a finding, if it cannot be built here.
    async fn prepare(&mut self, kustomization: &Manifest) -> Result<Option<Job>> {
        let mut skip = |severity, code, error| {
            self.findings.push(Finding::new(severity, code, error));
            Ok(None)
        };
        let at = |field: &str, message: String| kustomization.error_at(&["spec", field], message);
        if kustomization.value(&["spec", "kubeConfig"]).is_some() {
            return skip(
                Severity::Notice,
                Code::NotChecked,
                at(
                    "kubeConfig",
                    "it applies to another cluster; give its path as --cluster".into(),
                ),
            );
        }
        let Some(source) = source_of(kustomization, self.inventory) else {
            return skip(
                Severity::Error,
                Code::Build,
                at(
                    "sourceRef",
                    "the Kustomization needs a sourceRef with a kind and a name".into(),
                ),
            );
        };
        let Some(artifact) = self.sources.artifact(&source, self.inventory)? else {
            let message = format!(
                "{source} is not at hand, so what this applies is not checked; pass --source {}=DIR",
                source.name
            );
            return skip(Severity::Notice, Code::NotChecked, at("sourceRef", message));
        };
        let Some(folder) = folder_of(kustomization) else {
            return skip(
                Severity::Error,
                Code::Build,
                at(
                    "path",
                    "the path leaves the repository; it starts at the source's root".into(),
                ),
            );
        };
        if folder.contains("${")
            && let Err(error) = kustomization.require_resolved()
        {
            return skip(Severity::Notice, Code::NotChecked, error);
        }
        let variables = variables(kustomization, self.inventory, self.keyring).await;
        self.job(kustomization, source, artifact, folder, variables)
            .map(Some)
    }

    fn job(
        &mut self,
        kustomization: &Manifest,
        source: ObjectId,
        artifact: Rc<Artifact>,
        folder: String,
        variables: Option<Variables>,
    ) -> Result<Job> {
        if let Some(variables) = &variables {
            // A secret variable can end up in any path, name or address that a message quotes.
            let mut secrets = Mask::default();
            variables.add_secrets_to(&mut secrets);
            self.console.hide(secrets);
        }
        let key_secret = kustomization.text(&["spec", "decryption", "secretRef", "name"]);
        let applier = Applier {
            kustomization: Some(self.inventory.id_of(kustomization)),
            source: Some(source),
            decrypts: kustomization.value(&["spec", "decryption"]).is_some(),
            key_secret: key_secret.map(|name| {
                ObjectId::new("Secret", self.inventory.namespace_of(kustomization), name)
            }),
            variables,
            ..Applier::default()
        };
        Ok(Job {
            kustomization: Some(kustomization.clone()),
            mirror: self.mirror(&artifact)?,
            artifact,
            folder,
            applier,
        })
    }

    fn mirror(&mut self, artifact: &Rc<Artifact>) -> Result<Rc<Mirror>> {
        if let Some(known) = self.mirrors.get(&Rc::as_ptr(artifact)) {
            return Ok(known.clone());
        }
        let mirror = Rc::new(Mirror::of(&artifact.checkout)?);
        self.mirrors.insert(Rc::as_ptr(artifact), mirror.clone());
        Ok(mirror)
    }
}
