//! A HelmRelease during one reconciliation, and every write to it.

use std::sync::Arc;

use api::conditions::Reason;
use api::names::VALUES_ANNOTATION;
use api::{HelmRelease, Status};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value as Json, json};

use super::record::Record;
use super::status::Edit;
use crate::helmrelease::watched::changes::{has_finalizer, release_changed};
use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::kinds::HELM_RELEASE;
use crate::helmrelease::watched::memory::Remembered;
use crate::runtime::cache::epoch::Epoch;
use crate::runtime::kubernetes::conditions::merge_patch;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Key, Outcome, Runtime, patch_params};

const CONFLICT_RETRIES: usize = 8;

/// Which endpoint a patch goes to.
#[derive(Clone, Copy)]
enum Part {
    Object,
    Status,
}

/// What the Kustomization that applies the HelmRelease is doing, as far as a report must know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Audience {
    #[default]
    Nobody,
    Suspended,
    Applying,
    /// It waits for the release to become ready.
    HealthCheck,
    /// The same, but the release is held until it has run again.
    BlockedHealthCheck {
        /// The commit that it waits for is the published one.
        is_for_published_commit: bool,
    },
}

pub(crate) struct Reconciliation {
    pub context: Arc<Context>,
    /// The spec that this reconciliation works on.
    pub release: Arc<HelmRelease>,
    /// The object as last read or written. Its spec may be newer.
    pub latest: Arc<HelmRelease>,
    /// The record that it had when this reconciliation began.
    pub record: Option<Record>,
    pub audience: Audience,
    /// It depends on something that no watch of ours sees.
    pub must_poll: bool,
    /// That of the stores when it began.
    pub epoch: Option<Epoch>,
}

impl Reconciliation {
    pub fn new(context: Arc<Context>, release: Arc<HelmRelease>) -> Self {
        Self {
            epoch: context.runtime.epochs.current(),
            context,
            record: Record::of(&release),
            latest: release.clone(),
            release,
            audience: Audience::Nobody,
            must_poll: false,
        }
    }

    pub fn status(&self) -> &Status {
        &self.latest.status
    }

    pub fn key(&self) -> Key {
        HELM_RELEASE.key_of(&self.latest.metadata)
    }

    pub fn api(&self) -> Api<HelmRelease> {
        self.runtime().api(self.release.namespace())
    }

    pub fn owner_reference(&self) -> Option<OwnerReference> {
        // Blocking the owner's deletion would need a further permission, and gains nothing.
        self.release
            .controller_owner_ref(&())
            .map(|owner| OwnerReference {
                block_owner_deletion: None,
                ..owner
            })
    }

    pub fn runtime(&self) -> &Runtime {
        &self.context.runtime
    }

    /// Reads or changes what is remembered of this release.
    pub fn with_memory<T>(&self, work: impl FnOnce(&mut Remembered) -> T) -> T {
        let valid_for = (self.release.uid(), self.epoch);
        self.context.memory.with(&self.key(), |remembered| {
            if remembered.valid_for != valid_for {
                *remembered = Remembered {
                    valid_for,
                    ..Remembered::default()
                };
            }
            work(remembered)
        })
    }

    /// Puts a state that we have read or written into the store. Returns the one that it replaced.
    fn remember(&mut self, release: HelmRelease) -> Option<Arc<HelmRelease>> {
        self.latest = Arc::new(release);
        self.context
            .releases
            .update(&self.key(), self.latest.clone())
    }

    pub async fn refresh(&mut self) -> Outcome<()> {
        let fresh = self.api().get_opt(self.release.name()).await?;
        let fresh = fresh
            .filter(|fresh| fresh.uid() == self.release.uid())
            .ok_or(Failure::Stale)?;
        // The watch will now find nothing new in this state, so changes by others are acted on
        // here.
        if self
            .remember(fresh)
            .is_some_and(|old| release_changed(&old, &self.latest))
        {
            self.runtime().notify_change(&self.key());
        }
        Ok(())
    }

    /// Sends the merge patch that `build` makes of the latest object, again on a fresh one if that
    /// was outdated. `build` returns `None` for nothing to write.
    async fn write(
        &mut self,
        part: Part,
        build: impl Fn(&HelmRelease) -> Outcome<Option<Json>>,
    ) -> Outcome<()> {
        for _ in 0..CONFLICT_RETRIES {
            let Some(mut patch) = build(&self.latest)? else {
                return Ok(());
            };
            patch["metadata"]["resourceVersion"] = json!(self.latest.resource_version());
            let patch = Patch::Merge(patch);
            let outcome = match part {
                Part::Object => {
                    self.api()
                        .patch(self.release.name(), &patch_params(), &patch)
                        .await
                }
                Part::Status => {
                    self.api()
                        .patch_status(self.release.name(), &patch_params(), &patch)
                        .await
                }
            };
            match outcome {
                Ok(written) => {
                    self.remember(written);
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                    self.refresh().await?
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(Failure::Stale)
    }

    /// Fails as stale if the spec is no longer the one that this reconciliation works on.
    pub async fn patch_this_spec(
        &mut self,
        build: impl Fn(&HelmRelease) -> Option<Json>,
    ) -> Outcome<()> {
        let release = self.release.clone();
        self.write(Part::Object, |latest| {
            require_same_spec(&release, latest).map(|()| build(latest))
        })
        .await
    }

    /// Sets annotations, and removes those that are `None`, for the spec that this reconciliation
    /// works on. Writes nothing if they are so already.
    pub async fn annotate(
        &mut self,
        build: impl Fn(&HelmRelease) -> Vec<(&'static str, Option<String>)>,
    ) -> Outcome<()> {
        self.patch_this_spec(|latest| {
            let mut changes = build(latest);
            changes.retain(|(name, value)| latest.annotations().get(*name) != value.as_ref());
            if changes.is_empty() {
                return None;
            }
            Some(json!({"metadata": {"annotations": Json::from_iter(changes)}}))
        })
        .await
    }

    /// Writes only what `edit` changes, and nothing if it changes nothing.
    pub async fn update_status(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let generation = self.release.metadata.generation;
        self.write(Part::Status, |latest| {
            Ok(status_patch(latest, generation, &edit))
        })
        .await
    }

    /// Fails as stale if the spec is no longer the one that this reconciliation works on.
    pub async fn update_status_of_this_spec(
        &mut self,
        edit: impl Fn(&mut Edit<'_>),
    ) -> Outcome<()> {
        let release = self.release.clone();
        self.write(Part::Status, |latest| {
            require_same_spec(&release, latest)?;
            Ok(status_patch(latest, release.metadata.generation, &edit))
        })
        .await
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        has_finalizer(&self.latest, name)
    }

    pub async fn set_finalizer(&mut self, name: &str, is_wanted: bool) -> Outcome<()> {
        self.write(Part::Object, |latest| {
            if has_finalizer(latest, name) == is_wanted {
                return Ok(None);
            }
            let others = latest
                .finalizers()
                .iter()
                .map(String::as_str)
                .filter(|other| *other != name);
            let wanted: Vec<&str> = others.chain(is_wanted.then_some(name)).collect();
            Ok(Some(json!({"metadata": {"finalizers": wanted}})))
        })
        .await
    }

    pub fn announce(&self, tone: Tone, reason: Reason, message: &str) {
        let revision = Record::of(&self.latest).map(|record| record.chart_revision);
        self.runtime()
            .events
            .publish(&*self.latest, tone, reason, message, revision);
    }
}

fn require_same_spec(release: &HelmRelease, latest: &HelmRelease) -> Outcome<()> {
    let has_same_fields =
        latest.annotations().get(VALUES_ANNOTATION) == release.annotations().get(VALUES_ANNOTATION);
    let has_same_applier = Key::of_applier(&latest.metadata) == Key::of_applier(&release.metadata);
    let is_same = latest.metadata.generation == release.metadata.generation
        && has_same_fields
        && has_same_applier;
    if is_same { Ok(()) } else { Err(Failure::Stale) }
}

fn status_patch(
    latest: &HelmRelease,
    generation: Option<i64>,
    edit: &impl Fn(&mut Edit<'_>),
) -> Option<Json> {
    let mut status = latest.status.clone();
    let mut editor = Edit {
        status: &mut status,
        generation,
        shown: None,
        is_shown_new: false,
    };
    edit(&mut editor);
    let Edit {
        shown,
        is_shown_new,
        ..
    } = editor;
    if status == latest.status && !is_shown_new {
        return None;
    }
    let mut patch = merge_patch(&json!(latest.status), &json!(status));
    if let Some(shown) = shown {
        patch["encryptedValues"] = json!(shown);
    }
    Some(json!({"status": patch}))
}
