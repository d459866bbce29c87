//! Builds the cluster's folder, then the Kustomizations in it, and so on.

use std::collections::HashSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use futures::StreamExt;
use sops::keys::Keyring;
use values::mask::Mask;

use super::build::{Built, Job};
use super::controllers::Controllers;
use super::folder::not_included;
use super::own_source::{folder_of, is_kustomization, own_sources, source_of, twins};
use super::post_build::{shaping_fields, variables};
use crate::finding::{Code, Finding, Severity};
use crate::manifests::Manifest;
use crate::manifests::applier::Applier;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;
use crate::manifests::variables::Variables;
use crate::programs::kustomize::Kustomize;
use crate::sources::Sources;
use crate::{Console, WorkspaceOptions};

/// With a prefix or a suffix, a loop gives new names each time round, but comes back to a folder.
const MOST_RETURNS_TO_A_FOLDER: usize = 2;
const DEEPEST: usize = 20;

#[derive(Default)]
pub struct Walked {
    /// One for each Kustomization whose files are at hand.
    pub appliers: Vec<Rc<Applier>>,
    /// What could not be built, or is not at hand.
    pub findings: Vec<Finding>,
}

struct Walk<'a> {
    sources: &'a mut Sources,
    inventory: &'a mut Inventory,
    keyring: &'a Keyring,
    console: &'a dyn Console,
    kustomize: Kustomize,
    pending: Vec<Pending>,
    seen: HashSet<ObjectId>,
    builds: Vec<Built>,
    findings: Vec<Finding>,
}

struct Pending {
    kustomization: Manifest,
    /// The Kustomizations that led to this one, from the cluster's own down.
    ancestors: Vec<Ancestor>,
}

#[derive(Clone)]
struct Ancestor {
    id: ObjectId,
    folder: PathBuf,
}

/// Adds all that Flux would apply from `cluster` to `inventory`.
pub async fn walk(
    cluster: &Path,
    options: &WorkspaceOptions,
    sources: &mut Sources,
    inventory: &mut Inventory,
    keyring: &Keyring,
) -> Result<Walked> {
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
        builds: Vec::new(),
        pending: Vec::new(),
        seen: HashSet::new(),
        findings: Vec::new(),
    };
    walk.start(folder, &options.namespace).await?;
    while !walk.pending.is_empty() {
        walk.build_next().await?;
    }
    Ok(walk.finish())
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
            artifact: artifact.clone(),
            folder: folder.into(),
        };
        let built = job.run(applier, &self.kustomize, self.keyring).await;
        let mut top = Inventory::new(default_namespace);
        top.extend(built.manifests.clone());
        let bootstrap = top
            .iter()
            .find(|manifest| is_kustomization(manifest) && folder_of(manifest) == folder);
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
        let job = Job {
            kustomization: Some(bootstrap.clone()),
            artifact: self.sources.artifact(&source, &top)?.unwrap_or(artifact),
            folder: folder.into(),
        };
        let applier = self.applier(bootstrap, source, variables);
        let built = job.run(applier, &self.kustomize, self.keyring).await;
        self.add(built, &[Ancestor::of(top.id_of(bootstrap), &job)]);
        Ok(())
    }

    fn add(&mut self, mut built: Built, ancestors: &[Ancestor]) {
        self.console.hide(built.applier.secrets.clone());
        for kustomization in built
            .manifests
            .iter()
            .filter(|manifest| is_kustomization(manifest))
        {
            let id = self.inventory.id_of(kustomization);
            // One that applies itself is how Flux manages itself.
            let is_loop = ancestors
                .split_last()
                .is_some_and(|(_, further)| further.iter().any(|ancestor| ancestor.id == id));
            if is_loop {
                let message = format!(
                    "{id} is applied by a Kustomization that it applies itself; remove one from the other's folder"
                );
                let error = kustomization.error_at(&["metadata"], message);
                self.findings.push(Finding::error(Code::Build, error));
            } else if self.seen.insert(id) {
                self.pending.push(Pending {
                    kustomization: kustomization.clone(),
                    ancestors: ancestors.to_vec(),
                });
            }
        }
        self.inventory.extend(std::mem::take(&mut built.manifests));
        self.builds.push(built);
    }

    /// Judges what depends on the flags of Flux's controllers.
    fn finish(self) -> Walked {
        let controllers = Controllers::of(self.inventory);
        let mut walked = Walked {
            appliers: Vec::new(),
            findings: self.findings,
        };
        for built in self.builds {
            let mut findings = built.findings;
            let variables = built.applier.variables.as_ref();
            let may_be_set = variables.is_some_and(|all| all.lacks_optional_object);
            let (severity, effect) = match (controllers.refuses_unset_variables, may_be_set) {
                (true, false) => (Severity::Error, "so the Kustomization fails"),
                (true, true) => (
                    Severity::Warning,
                    "unless by an optional object that Git lacks",
                ),
                (false, _) => (Severity::Warning, "so Flux leaves it empty"),
            };
            for mut error in built.unset_variables {
                error.message += &format!(
                    ", {effect}; set it in postBuild, give it a default, or write `$${{` if it is no variable"
                );
                findings.push(Finding::new(severity, Code::Variable, error));
            }
            for mut error in built.remote_bases {
                if controllers.refuses_remote_bases {
                    error.message =
                        "--no-remote-bases forbids a remote base; copy it into the repository"
                            .into();
                    findings.push(Finding::error(Code::Build, error));
                } else {
                    error.message =
                        "a remote base is not fetched, so its objects are not checked".into();
                    findings.push(Finding::not_checked(error));
                }
            }
            for (first, finding) in built.needs_version {
                let severity = match &controllers.version {
                    Some(version) if *version >= first => continue,
                    Some(_) => Severity::Error,
                    None => Severity::Warning,
                };
                findings.push(Finding {
                    severity,
                    ..finding
                });
            }
            let has_failed = findings.iter().any(|one| one.severity == Severity::Error);
            built.applier.has_failed.set(has_failed);
            walked.findings.extend(findings);
            walked.appliers.push(built.applier);
        }
        walked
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
            let (job, applier) = match self.prepare(&kustomization).await? {
                Ok(prepared) => prepared,
                Err(finding) => {
                    self.findings.push(finding);
                    continue;
                }
            };
            ancestors.push(Ancestor::of(self.inventory.id_of(&kustomization), &job));
            if let Some(limit) = exceeded_limit(&ancestors) {
                let message = format!(
                    "limit exceeded: {limit}; remove the Kustomization that applies a folder above it"
                );
                let error = kustomization.error_at(&["spec", "path"], message);
                self.findings.push(Finding::error(Code::Build, error));
                continue;
            }
            jobs.push((job, applier, ancestors));
        }
        let (kustomize, keyring) = (&self.kustomize, self.keyring);
        let builds = futures::stream::iter(jobs).map(async |(job, applier, ancestors)| {
            (job.run(applier, kustomize, keyring).await, ancestors)
        });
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

    /// The finding says why it cannot be built here.
    async fn prepare(&self, kustomization: &Manifest) -> Result<Result<(Job, Applier), Finding>> {
        let at = |field: &str, message: String| kustomization.error_at(&["spec", field], message);
        if kustomization.value(&["spec", "kubeConfig"]).is_some() {
            let message = "it applies to another cluster; give its path as --cluster".into();
            return Ok(Err(Finding::not_checked(at("kubeConfig", message))));
        }
        let Some(source) = source_of(kustomization, self.inventory) else {
            let message = "the Kustomization needs a sourceRef with a kind and a name".into();
            return Ok(Err(Finding::error(Code::Build, at("sourceRef", message))));
        };
        let Some(artifact) = self.sources.artifact(&source, self.inventory)? else {
            let message = format!(
                "{source} is not at hand, so what this applies is not checked; pass --source {}=DIR",
                source.name
            );
            let notice = Finding::not_checked(at("sourceRef", message));
            return Ok(Err(notice.for_lack_of(&source.name)));
        };
        let folder = folder_of(kustomization);
        let is_unknown = folder.contains("${") || sops::looks_encrypted(&folder);
        if is_unknown && let Err(error) = kustomization.require_resolved() {
            return Ok(Err(Finding::not_checked(error)));
        }
        if let Some(included) = artifact.checkout.absent_source_of(&folder) {
            let notice = Finding::not_checked(at("path", not_included(included)));
            return Ok(Err(notice.for_lack_of(included)));
        }
        let variables = variables(kustomization, self.inventory, self.keyring).await;
        let job = Job {
            kustomization: Some(kustomization.clone()),
            artifact,
            folder,
        };
        Ok(Ok((job, self.applier(kustomization, source, variables))))
    }

    fn applier(
        &self,
        kustomization: &Manifest,
        source: ObjectId,
        variables: Option<Variables>,
    ) -> Applier {
        if let Some(variables) = &variables {
            // A secret variable can end up in any path, name or address that a message quotes.
            let mut secrets = Mask::default();
            variables.add_secrets_to(&mut secrets);
            self.console.hide(secrets);
        }
        let mut secrets = Mask::default();
        if shaping_fields(kustomization) != shaping_fields(&kustomization.without_secrets()) {
            kustomization.add_secrets_to(&mut secrets);
        }
        let key_secret = kustomization.text(&["spec", "decryption", "secretRef", "name"]);
        Applier {
            kustomization: Some(self.inventory.id_of(kustomization)),
            source: Some(source),
            decrypts: kustomization.value(&["spec", "decryption"]).is_some(),
            key_secret: key_secret.map(|name| {
                ObjectId::new("Secret", self.inventory.namespace_of(kustomization), name)
            }),
            variables,
            secrets,
            ..Applier::default()
        }
    }
}

impl Ancestor {
    fn of(id: ObjectId, job: &Job) -> Self {
        Self {
            id,
            folder: job.artifact.checkout.path_of(&job.folder),
        }
    }
}

/// `chain` ends in the Kustomization that is to be built.
fn exceeded_limit(chain: &[Ancestor]) -> Option<String> {
    if chain.len() > DEEPEST {
        return Some(format!(
            "Kustomizations are nested deeper than {DEEPEST} levels"
        ));
    }
    let folders: HashSet<&PathBuf> = chain.iter().map(|ancestor| &ancestor.folder).collect();
    (chain.len() - folders.len() > MOST_RETURNS_TO_A_FOLDER).then(|| {
        format!("nested Kustomizations come back to their folders more than {MOST_RETURNS_TO_A_FOLDER} times")
    })
}
