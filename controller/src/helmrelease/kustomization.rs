//! How far a Kustomization has come, and which commit a HelmRelease's spec therefore belongs to. No request is made here.

use api::conditions::{READY, RECONCILING};
use api::names::{KUSTOMIZATION_NAME_LABEL, KUSTOMIZATION_NAMESPACE_LABEL, KUSTOMIZE_MANAGER, MANAGER};
use api::{HelmRelease, Kustomization, find_condition, non_empty};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use crate::runtime::watch::Succession;
use crate::runtime::{Key, Kind};

/// The reasons of a failure that comes after every object has been applied.
const FAILED_AFTER_APPLYING: [&str; 3] = ["HealthCheckFailed", "HealthCheckCanceled", "PruneFailed"];

/// The step that the last attempt has reached. `lastAppliedRevision` cannot tell: it is set only after the health checks,
/// which may be waiting for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Fetching or building. Nothing of the revision is applied.
    Preparing,
    /// Some of its objects may be applied.
    Applying,
    CheckingHealth,
    Applied,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Progress<'a> {
    step: Step,
    /// The attempt is under way, and has neither failed nor been suspended.
    is_running: bool,
    /// The revision of the attempt.
    revision: Option<&'a str>,
    /// The revision that all the applied objects are from, if that is known.
    pub applied_revision: Option<&'a str>,
    is_retry: bool,
}

impl<'a> Progress<'a> {
    pub fn of(kustomization: &'a Kustomization) -> Self {
        let status = &kustomization.status;
        let step = step(kustomization);
        let attempted = non_empty(&status.last_attempted_revision);
        // While it fetches, only the message has the new revision.
        let announced =
            progress_message(kustomization).split_once(" for revision ").and_then(|(_, rest)| rest.split(' ').next());
        let revision = if step == Step::Preparing { announced.or(attempted) } else { attempted };
        let earlier = kustomization.earlier.applied_revision.as_deref();
        let applied_revision = match step {
            Step::Preparing => earlier,
            Step::Applying => earlier.filter(|_| earlier == attempted),
            Step::CheckingHealth | Step::Applied => attempted,
        };
        let is_pending = find_condition(&status.conditions, READY).is_some_and(|ready| ready.status == "Unknown");
        Self {
            step,
            is_running: is_pending && !kustomization.spec.suspend,
            revision,
            applied_revision,
            is_retry: kustomization.earlier.failed_revision.as_deref() == revision,
        }
    }

    /// It waits for the objects that it applied, and takes no newer commit meanwhile.
    pub fn is_checking_health(&self) -> bool {
        self.is_running && self.step == Step::CheckingHealth
    }

    pub fn is_applying(&self) -> bool {
        self.is_running && matches!(self.step, Step::Preparing | Step::Applying)
    }

    /// A new revision that it is about to apply. One that has failed before will most likely fail again.
    pub fn incoming_revision(&self) -> Option<&'a str> {
        self.revision.filter(|_| self.is_applying() && self.revision != self.applied_revision && !self.is_retry)
    }
}

/// It stays after a failure, and so tells where the attempt ended.
fn progress_message(kustomization: &Kustomization) -> &str {
    find_condition(&kustomization.status.conditions, RECONCILING).map_or("", |condition| &condition.message)
}

/// A message that we do not know counts as [`Step::Applying`], which holds releases until the attempt has ended.
fn step(kustomization: &Kustomization) -> Step {
    let status = &kustomization.status;
    let ready = find_condition(&status.conditions, READY);
    if ready.is_some_and(|ready| ready.status == "True" || FAILED_AFTER_APPLYING.contains(&ready.reason.as_str())) {
        return Step::Applied;
    }
    match progress_message(kustomization) {
        // It waits for a dependency or its source, and the attempt before that succeeded.
        "" if status.last_applied_revision == status.last_attempted_revision => Step::Applied,
        message if message.starts_with("Running health checks") => Step::CheckingHealth,
        message if message.starts_with("Fetching manifests") || message.starts_with("Building manifests") => {
            Step::Preparing
        }
        _ => Step::Applying,
    }
}

pub(super) fn carry_over(old: &Kustomization, new: &mut Kustomization, succession: Succession) {
    if succession == Succession::AfterGap && old.resource_version() != new.resource_version() {
        return;
    }
    let before = Progress::of(old);
    let has_failed = !before.is_running && matches!(before.step, Step::Preparing | Step::Applying);
    let failed_revision = if has_failed { before.revision } else { old.earlier.failed_revision.as_deref() };
    new.earlier.failed_revision = failed_revision.map(str::to_owned);
    new.earlier.applied_revision = before.applied_revision.map(str::to_owned);
}

pub(super) fn has_changed(old: &Kustomization, new: &Kustomization) -> bool {
    old.spec != new.spec || Progress::of(old) != Progress::of(new)
}

/// The Kustomization that an object's labels name.
pub(super) fn applier_of(meta: &ObjectMeta) -> Option<Key> {
    let labels = meta.labels.as_ref()?;
    Some(Kind::Kustomization.key(labels.get(KUSTOMIZATION_NAMESPACE_LABEL)?, labels.get(KUSTOMIZATION_NAME_LABEL)?))
}

pub(super) fn has_source(kustomization: &Kustomization, source: &Key) -> bool {
    let own = &kustomization.spec.source_ref;
    let namespace = non_empty(&own.namespace).or(kustomization.metadata.namespace.as_deref());
    own.kind == source.kind.name() && own.name == source.name && namespace == Some(&source.namespace)
}

/// Whether the values were last published for this very generation of the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spec {
    Published,
    Changed,
}

/// The commit that a spec belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct AppliedCommit {
    pub revision: String,
    /// When kustomize-controller last changed the HelmRelease.
    pub applied_at: Option<String>,
}

/// `None` if that is not known, because the spec may be from a commit that is applied only in part.
pub(super) fn commit_of(release: &HelmRelease, spec: Spec, kustomization: &Kustomization) -> Option<AppliedCommit> {
    let progress = Progress::of(kustomization);
    let recorded = release.status.encrypted_values.as_ref().and_then(|recorded| {
        Some(AppliedCommit { revision: recorded.applied_revision.clone()?, applied_at: recorded.applied_at.clone() })
    });
    if recorded.is_some() && is_skipped(release) {
        return recorded;
    }
    if let Some(revision) = progress.applied_revision {
        return Some(AppliedCommit {
            revision: revision.to_owned(),
            applied_at: applied_at(release).map(|time| time.to_string()),
        });
    }
    let recorded = recorded?;
    if spec == Spec::Published {
        return Some(recorded);
    }
    let applied_at = applied_at(release)?;
    if progress.is_applying() || recorded.applied_at != Some(applied_at.to_string()) {
        return None;
    }
    // That time has whole seconds, so a second apply could hide behind it. Either of these rules that out.
    let is_edited_by_hand = spec_writers(release)
        .any(|(writer, time)| ![KUSTOMIZE_MANAGER, MANAGER].contains(&writer) && time >= applied_at);
    let never_came_to_apply = progress.step == Step::Preparing
        && kustomization.status.last_applied_revision.as_ref() == Some(&recorded.revision);
    (is_edited_by_hand || never_came_to_apply).then_some(recorded)
}

/// kustomize-controller is told to leave it as it is, and reports later commits as applied all the same.
pub(super) fn is_skipped(release: &HelmRelease) -> bool {
    let marks = [("reconcile", "disabled"), ("ssa", "Ignore"), ("ssa", "IfNotPresent")];
    marks.iter().any(|(name, value)| {
        let name = format!("kustomize.toolkit.fluxcd.io/{name}");
        [release.annotations(), release.labels()]
            .iter()
            .any(|pairs| pairs.get(&name).is_some_and(|own| own.eq_ignore_ascii_case(value)))
    })
}

fn spec_writers(release: &HelmRelease) -> impl Iterator<Item = (&str, Timestamp)> {
    release.managed_fields().iter().filter_map(|entry| Some((entry.manager.as_deref()?, entry.time.as_ref()?.0)))
}

fn applied_at(release: &HelmRelease) -> Option<Timestamp> {
    spec_writers(release).filter(|(writer, _)| *writer == KUSTOMIZE_MANAGER).map(|(_, time)| time).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EARLY: &str = "2026-01-01T00:00:00Z";
    const LATE: &str = "2026-01-01T00:00:09Z";

    /// Ready's status and reason, the message of Reconciling, and the last attempted and applied revisions.
    type State = (&'static str, &'static str, &'static str, &'static str, &'static str);
    const DONE_1: State = ("True", "ReconciliationSucceeded", "", "r1", "r1");
    const WAITS: State = ("False", "DependencyNotReady", "", "r1", "r1");
    const FETCHES_2: State =
        ("Unknown", "Progressing", "Fetching manifests for revision r2 with a timeout", "r1", "r1");
    const BUILD_FAILED_2: State =
        ("False", "BuildFailed", "Building manifests for revision r2 with a timeout", "r2", "r1");
    const APPLIES_2: State = ("Unknown", "Progressing", "Detecting drift for revision r2 with a timeout", "r2", "r1");
    const APPLY_FAILED_2: State = ("False", "ReconciliationFailed", "Detecting drift for revision r2 with", "r2", "r1");
    const CHECKS_2: State = ("Unknown", "Progressing", "Running health checks for revision r2 with", "r2", "r1");
    const PRUNE_FAILED_2: State = ("False", "PruneFailed", "Detecting drift for revision r2 with", "r2", "r1");
    const HALF_DONE_2: State = ("True", "ReconciliationSucceeded", "", "r2", "r1");
    const BUILD_FAILED_3: State = ("False", "BuildFailed", "Building manifests for revision r3 with", "r3", "r1");
    const APPLIES_1: State = ("Unknown", "Progressing", "Detecting drift for revision r1 with", "r1", "r1");

    /// As a watch has it after these states.
    fn watched(states: &[State]) -> Kustomization {
        let each = states.iter().map(|(ready, reason, message, attempted, applied)| {
            let condition = |type_, message| json!({"type": type_, "status": ready, "reason": reason, "message": message, "lastTransitionTime": EARLY});
            let mut conditions = vec![condition(READY, "")];
            conditions.extend((!message.is_empty()).then(|| condition(RECONCILING, message)));
            let status = json!({"conditions": conditions, "lastAttemptedRevision": attempted, "lastAppliedRevision": applied});
            serde_json::from_value::<Kustomization>(json!({"metadata": {}, "status": status})).unwrap()
        });
        each.reduce(|old, mut new| {
            carry_over(&old, &mut new, Succession::Directly);
            new
        })
        .unwrap()
    }

    /// One that was last seen to be of `r1`, and whose spec these managers have written.
    fn release(writers: &[(&str, &str)]) -> HelmRelease {
        let entry =
            |(manager, time): &(&str, &str)| json!({"manager": manager, "time": time, "fieldsV1": {"f:spec": {}}});
        let metadata = json!({"managedFields": writers.iter().map(entry).collect::<Vec<_>>()});
        let status = json!({"encryptedValues": {"appliedRevision": "r1", "appliedAt": EARLY}});
        serde_json::from_str(&json!({"metadata": metadata, "status": status}).to_string()).unwrap()
    }

    #[test]
    fn a_changed_spec_belongs_to_a_commit_only_when_that_is_certain() {
        let applied = &[(KUSTOMIZE_MANAGER, LATE)][..];
        let edited = &[(KUSTOMIZE_MANAGER, EARLY), ("kubectl-edit", LATE)][..];
        let both = &[(KUSTOMIZE_MANAGER, LATE), ("kubectl-edit", LATE)][..];
        let no_trace = &[(KUSTOMIZE_MANAGER, EARLY), (MANAGER, LATE)][..];
        for (states, writers, expected) in [
            (&[DONE_1][..], edited, Some("r1")),
            (&[WAITS], edited, Some("r1")),
            (&[DONE_1, FETCHES_2], edited, Some("r1")),
            (&[DONE_1, APPLIES_2], applied, None),
            (&[DONE_1, APPLIES_2], edited, None),
            (&[CHECKS_2], applied, Some("r2")),
            (&[PRUNE_FAILED_2], applied, Some("r2")),
            (&[HALF_DONE_2], applied, Some("r2")),
            (&[DONE_1, APPLY_FAILED_2], applied, None),
            (&[DONE_1, APPLY_FAILED_2], both, None),
            (&[DONE_1, APPLY_FAILED_2], no_trace, None),
            (&[DONE_1, APPLY_FAILED_2], edited, Some("r1")),
            (&[DONE_1, APPLY_FAILED_2, BUILD_FAILED_3], applied, None),
            (&[CHECKS_2, BUILD_FAILED_3], applied, Some("r2")),
            // A revert to the revision in lastAppliedRevision, which is not yet applied again.
            (&[DONE_1, CHECKS_2, APPLIES_1], applied, None),
            // After a restart.
            (&[BUILD_FAILED_2], no_trace, Some("r1")),
            (&[BUILD_FAILED_3], applied, None),
        ] {
            let commit = commit_of(&release(writers), Spec::Changed, &watched(states));
            assert_eq!(commit.as_ref().map(|commit| commit.revision.as_str()), expected, "{states:?} {writers:?}");
        }
    }

    #[test]
    fn an_unchanged_spec_keeps_its_commit_until_another_is_applied() {
        for (state, expected) in [(APPLIES_2, "r1"), (APPLY_FAILED_2, "r1"), (CHECKS_2, "r2")] {
            assert_eq!(commit_of(&release(&[]), Spec::Published, &watched(&[state])).unwrap().revision, expected);
        }
    }

    #[test]
    fn only_a_first_attempt_at_a_new_revision_is_incoming() {
        for (states, expected) in [
            (&[DONE_1, FETCHES_2][..], Some("r2")),
            (&[DONE_1, FETCHES_2, APPLIES_2], Some("r2")),
            (&[DONE_1, APPLIES_1], None),
            (&[DONE_1, BUILD_FAILED_2], None),
            (&[DONE_1, BUILD_FAILED_2, FETCHES_2, APPLIES_2], None),
            (&[DONE_1, CHECKS_2], None),
        ] {
            assert_eq!(Progress::of(&watched(states)).incoming_revision(), expected, "{states:?}");
        }
    }
}
