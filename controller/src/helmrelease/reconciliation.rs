//! A HelmRelease during one pass, and every write to it.

use std::sync::Arc;

use api::conditions::{VALUES_DECRYPTED, reason};
use api::{EncryptedValuesStatus, HelmRelease, Status, find_condition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference, Time};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value as Json, json};

use crate::context::Context;
use crate::events::Tone;
use crate::failure::{Failure, Outcome, Severity};

const CONFLICT_RETRIES: usize = 8;
/// The CRD allows a condition's message twice as much.
const MESSAGE_BYTES: usize = 16 << 10;

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(api::names::MANAGER.into()), ..Default::default() }
}

/// Sets a condition; `None` is `Unknown`. Its time moves only with its status.
pub(crate) fn set_condition(
    conditions: &mut Vec<Condition>,
    generation: Option<i64>,
    type_: &str,
    is_true: Option<bool>,
    reason: &str,
    message: &str,
) {
    let status = is_true.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
    let unchanged_since = find_condition(conditions, type_)
        .filter(|old| old.status == status)
        .map(|old| old.last_transition_time.clone());
    let new = Condition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
        observed_generation: generation,
        last_transition_time: unchanged_since.unwrap_or_else(|| Time(jiff::Timestamp::now())),
    };
    match conditions.iter_mut().find(|old| old.type_ == type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// The JSON merge patch from `old` to `new`.
pub(crate) fn merge_patch(old: &Json, new: &Json) -> Json {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), merge_patch(old.get(key).unwrap_or(&Json::Null), value)));
    changed.chain(old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Json::Null))).collect()
}

pub(crate) struct Pass {
    pub context: Arc<Context>,
    /// The spec that this pass works on.
    pub release: Arc<HelmRelease>,
    /// The object as last read or written. Its spec may be newer.
    pub latest: Arc<HelmRelease>,
}

/// A status being edited.
pub(crate) struct Edit<'a> {
    pub status: &'a mut Status,
    generation: Option<i64>,
}

impl Edit<'_> {
    pub fn set(&mut self, type_: &str, is_true: Option<bool>, reason: &str, message: &str) {
        set_condition(&mut self.status.conditions, self.generation, type_, is_true, reason, message);
    }

    pub fn remove(&mut self, types: &[&str]) {
        self.status.conditions.retain(|condition| !types.contains(&condition.type_.as_str()));
    }

    pub fn ours(&mut self) -> &mut EncryptedValuesStatus {
        self.status.encrypted_values.get_or_insert_default()
    }

    /// Reports a failure in `ValuesDecrypted`, and keeps the record of the last good values.
    pub fn fail_decryption(&mut self, delivery: crate::Delivery, failure: &Failure) {
        self.ours().delivery = Some(delivery.name().into());
        self.ours().observed_inputs = None;
        self.set(
            VALUES_DECRYPTED,
            (failure.severity != Severity::Wait).then_some(false),
            failure.reason,
            &failure.message,
        );
    }
}

impl Pass {
    pub fn status(&self) -> &Status {
        &self.latest.status
    }

    pub fn ours(&self) -> EncryptedValuesStatus {
        self.status().encrypted_values.clone().unwrap_or_default()
    }

    pub fn api(&self) -> Api<HelmRelease> {
        self.context.api(self.release.namespace())
    }

    pub fn owner_reference(&self) -> Option<OwnerReference> {
        // Blocking the owner's deletion would need a further permission, and gains nothing.
        self.release.controller_owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: None, ..owner })
    }

    fn remember(&mut self, release: HelmRelease, is_own_write: bool) {
        self.latest = Arc::new(release);
        crate::watch::note_release(&self.context, &self.latest, is_own_write);
    }

    pub async fn refresh(&mut self) -> Outcome<()> {
        let fresh = self.api().get_opt(self.release.name()).await?;
        self.remember(fresh.filter(|fresh| fresh.uid() == self.release.uid()).ok_or_else(Failure::stale)?, false);
        Ok(())
    }

    /// Sends the merge patch that `build` makes of the latest object, again on a fresh one if that was outdated.
    /// `build` returns `None` for nothing to write.
    async fn write(&mut self, to_status: bool, build: impl Fn(&HelmRelease) -> Outcome<Option<Json>>) -> Outcome<()> {
        for _ in 0..CONFLICT_RETRIES {
            let Some(mut patch) = build(&self.latest)? else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = json!(self.latest.resource_version());
            let (api, name, params, patch) = (self.api(), self.release.name(), patch_params(), Patch::Merge(patch));
            match if to_status {
                api.patch_status(name, &params, &patch).await
            } else {
                api.patch(name, &params, &patch).await
            } {
                Ok(written) => {
                    self.remember(written, true);
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => self.refresh().await?,
                Err(error) => return Err(error.into()),
            }
        }
        Err(Failure::stale())
    }

    pub async fn patch(&mut self, build: impl Fn(&HelmRelease) -> Outcome<Option<Json>>) -> Outcome<()> {
        self.write(false, build).await
    }

    /// Writes only what `edit` changes, and nothing if it changes nothing.
    pub async fn update_status(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        self.update_status_if(|_| true, edit).await
    }

    pub async fn update_status_if(
        &mut self,
        holds: impl Fn(&HelmRelease) -> bool,
        edit: impl Fn(&mut Edit<'_>),
    ) -> Outcome<()> {
        let generation = self.release.metadata.generation;
        self.write(true, |latest| {
            if !holds(latest) {
                return Err(Failure::stale());
            }
            let mut status = latest.status.clone();
            edit(&mut Edit { status: &mut status, generation });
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
        self.context.events.publish(self.latest.object_ref(&()), tone, reason, message, revision);
    }

    /// Announces a failure, unless the condition `type_` shows that it is the same as last time.
    pub fn announce_failure(&self, type_: &str, failure: &Failure) {
        let known = find_condition(&self.status().conditions, type_);
        if known.is_none_or(|known| known.reason != failure.reason || !failure.message.starts_with(&known.message)) {
            self.announce(
                if failure.severity == Severity::Wait { Tone::Trace } else { Tone::Error },
                failure.reason,
                &failure.message,
            );
        }
    }

    /// Announces the warnings that the status does not have yet.
    pub fn announce_warnings(&self, warnings: &[String]) {
        let known = self.ours().warnings.unwrap_or_default();
        for warning in warnings.iter().filter(|warning| !known.contains(warning)) {
            self.announce(Tone::Error, reason::VALUES_WARNING, warning);
        }
    }
}
