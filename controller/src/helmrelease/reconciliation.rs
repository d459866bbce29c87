//! A HelmRelease during one reconciliation, and every write to it.

use std::sync::Arc;

use api::conditions::reason;
use api::{EncryptedValuesStatus, HelmRelease, Kustomization, Status};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value as Json, json};

use super::changes::release_changed;
use super::context::Context;
use super::kustomization::AppliedCommit;
use super::status::Edit;
use super::unwritten::revisions_in;
use crate::runtime::conditions::merge_patch;
use crate::runtime::epoch::Epoch;
use crate::runtime::events::Tone;
use crate::runtime::{Failure, Key, Kind, Outcome, Runtime, patch_params};

const CONFLICT_RETRIES: usize = 8;

/// Which endpoint a patch goes to.
#[derive(Clone, Copy)]
enum Part {
    Object,
    Status,
}

pub(crate) struct Reconciliation {
    pub context: Arc<Context>,
    /// The spec that this reconciliation works on.
    pub release: Arc<HelmRelease>,
    /// The object as last read or written. Its spec may be newer.
    pub latest: Arc<HelmRelease>,
    /// The Kustomization that applies it, once that has been looked up.
    pub applier: Option<Arc<Kustomization>>,
    /// The commit that the spec belongs to, if the release follows that Kustomization.
    pub commit: Option<AppliedCommit>,
    /// That of the stores when it began.
    pub epoch: Option<Epoch>,
}

impl Reconciliation {
    pub fn new(context: Arc<Context>, release: Arc<HelmRelease>) -> Self {
        let latest = release.clone();
        let mut release = Arc::unwrap_or_clone(release);
        if let Some(ours) = &mut release.status.encrypted_values {
            context.unwritten.apply(&Kind::HelmRelease.key_of(&latest.metadata), ours);
        }
        Self {
            epoch: context.runtime.epochs.current(),
            context,
            latest,
            release: Arc::new(release),
            applier: None,
            commit: None,
        }
    }

    pub fn status(&self) -> &Status {
        &self.latest.status
    }

    pub fn ours(&self) -> EncryptedValuesStatus {
        let mut ours = self.status().encrypted_values.clone().unwrap_or_default();
        self.context.unwritten.apply(&self.key(), &mut ours);
        ours
    }

    pub fn key(&self) -> Key {
        Kind::HelmRelease.key_of(&self.latest.metadata)
    }

    pub fn api(&self) -> Api<HelmRelease> {
        self.runtime().api(self.release.namespace())
    }

    pub fn owner_reference(&self) -> Option<OwnerReference> {
        // Blocking the owner's deletion would need a further permission, and gains nothing.
        self.release.controller_owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: None, ..owner })
    }

    pub fn runtime(&self) -> &Runtime {
        &self.context.runtime
    }

    /// Puts a state that we have read or written into the store. Returns the one that it replaced.
    fn remember(&mut self, release: HelmRelease) -> Option<Arc<HelmRelease>> {
        self.latest = Arc::new(release);
        self.context.releases.update(&self.key(), self.latest.clone())
    }

    pub async fn refresh(&mut self) -> Outcome<()> {
        let fresh = self.api().get_opt(self.release.name()).await?;
        let fresh = fresh.filter(|fresh| fresh.uid() == self.release.uid()).ok_or_else(Failure::stale)?;
        // The watch will now find nothing new in this state, so changes by others are acted on here.
        if self.remember(fresh).is_some_and(|old| release_changed(&old, &self.latest)) {
            self.runtime().notify_change(&self.key());
        }
        Ok(())
    }

    /// Sends the merge patch that `build` makes of the latest object, again on a fresh one if that was outdated.
    /// `build` returns `None` for nothing to write.
    async fn write(&mut self, part: Part, build: impl Fn(&HelmRelease) -> Outcome<Option<Json>>) -> Outcome<()> {
        for _ in 0..CONFLICT_RETRIES {
            let Some(mut patch) = build(&self.latest)? else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = json!(self.latest.resource_version());
            let patch = Patch::Merge(patch);
            let outcome = match part {
                Part::Object => self.api().patch(self.release.name(), &patch_params(), &patch).await,
                Part::Status => self.api().patch_status(self.release.name(), &patch_params(), &patch).await,
            };
            match outcome {
                Ok(written) => {
                    self.remember(written);
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => self.refresh().await?,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Failure::stale())
    }

    pub async fn patch(&mut self, build: impl Fn(&HelmRelease) -> Outcome<Option<Json>>) -> Outcome<()> {
        self.write(Part::Object, build).await
    }

    /// Writes only what `edit` changes, and nothing if it changes nothing.
    pub async fn update_status(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        self.update_status_if(|_| true, edit).await
    }

    /// Fails as stale if the spec is no longer the one that this reconciliation works on.
    pub async fn update_status_of_this_spec(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let generation = self.release.metadata.generation;
        self.update_status_if(|latest| latest.metadata.generation == generation, edit).await
    }

    pub async fn update_status_if(
        &mut self,
        holds: impl Fn(&HelmRelease) -> bool,
        edit: impl Fn(&mut Edit<'_>),
    ) -> Outcome<()> {
        let generation = self.release.metadata.generation;
        let commit = self.commit.clone();
        self.write(Part::Status, |latest| {
            if !holds(latest) {
                return Err(Failure::stale());
            }
            let status = edited(latest, generation, commit.as_ref(), &edit);
            Ok((status != latest.status).then(|| json!({"status": merge_patch(&json!(latest.status), &json!(status))})))
        })
        .await
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.latest.finalizers().iter().any(|other| other == name)
    }

    pub async fn set_finalizer(&mut self, name: &str, is_wanted: bool) -> Outcome<()> {
        self.patch(|latest| {
            let others = latest.finalizers().iter().map(String::as_str).filter(|other| *other != name);
            let wanted: Vec<&str> = others.chain(is_wanted.then_some(name)).collect();
            Ok((wanted.len() != latest.finalizers().len()).then(|| json!({"metadata": {"finalizers": wanted}})))
        })
        .await
    }

    pub fn announce(&self, tone: Tone, reason: &str, message: &str) {
        let revision = self.status().encrypted_values.as_ref().and_then(|ours| ours.chart_revision.clone());
        self.runtime().events.publish(&*self.latest, tone, reason, message, revision);
    }

    /// As [`Self::record_with_warnings`]. But if only the revision has moved, the write waits behind real changes.
    pub async fn record_same_values(&mut self, warnings: &[String], edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let status = edited(&self.latest, self.release.metadata.generation, self.commit.as_ref(), &edit);
        let key = self.key();
        let can_wait =
            status != *self.status() && without_revisions(status.clone()) == without_revisions(self.status().clone());
        if can_wait && !self.runtime().backlog.take_turn(&key) {
            let written = self.status().encrypted_values.clone().unwrap_or_default();
            self.context.unwritten.note(key, written, status.encrypted_values.unwrap_or_default());
            return Ok(());
        }
        self.record_with_warnings(warnings, edit).await?;
        self.context.unwritten.forget(&key);
        Ok(())
    }

    /// Writes a status that has these warnings, and announces those that it did not have before.
    pub async fn record_with_warnings(&mut self, warnings: &[String], edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let known = self.ours().warnings.unwrap_or_default();
        self.update_status_of_this_spec(edit).await?;
        for warning in warnings.iter().filter(|warning| !known.contains(warning)) {
            self.announce(Tone::Error, reason::VALUES_WARNING, warning);
        }
        Ok(())
    }
}

/// `generation` and `commit` are those of the spec that the reconciliation works on.
fn edited(
    latest: &HelmRelease,
    generation: Option<i64>,
    commit: Option<&AppliedCommit>,
    edit: &impl Fn(&mut Edit<'_>),
) -> Status {
    let mut status = latest.status.clone();
    let mut editor = Edit { status: &mut status, generation };
    if let Some(commit) = commit.filter(|_| latest.metadata.generation == generation) {
        editor.ours().applied_revision = Some(commit.revision.clone());
        editor.ours().applied_at = commit.applied_at.clone();
    }
    edit(&mut editor);
    status
}

/// Whether each is there still counts: without one, a restart would know less than before.
fn without_revisions(mut status: Status) -> Status {
    if let Some(ours) = &mut status.encrypted_values {
        revisions_in(ours).into_iter().flatten().for_each(String::clear);
    }
    status
}
