//! What the watches note of each kind, and which changes call for a reconciliation.

use std::sync::Arc;

use api::conditions::{READY, RELEASED, TEST_SUCCESS, VALUES_DECRYPTED};
use api::names::{
    CONTROLLER_ANNOTATIONS, LEASES_FINALIZER, UNINSTALL_FINALIZER, VALUES_ANNOTATION,
};
use api::{
    HelmRelease, Kustomization, Source, SourceArtifact, Status, find_condition, is_condition_true,
};
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::observation::observe;
use crate::helmrelease::pairing::History;
use crate::helmrelease::pairing::view::Moment;
use crate::runtime::Key;
use crate::runtime::cache::objects::Seen;
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::names::short_hash;
use crate::runtime::watch::Succession;

/// A Kustomization can be this many commits behind its source, and still have its own released.
const EARLIER_ARTIFACTS: usize = 16;

/// Changes with an object's spec, with our fields in its annotation, and with its applier.
pub(crate) fn spec_version(meta: &ObjectMeta) -> String {
    let annotation = meta
        .annotations
        .as_ref()
        .and_then(|all| all.get(VALUES_ANNOTATION));
    let applier = Key::of_applier(meta).map(|applier| applier.to_string());
    let hash = short_hash([
        annotation.map_or("", String::as_str),
        applier.as_deref().unwrap_or_default(),
    ]);
    format!("{}-{hash}", meta.generation.unwrap_or_default())
}

/// The last change to an object's spec.
#[derive(Clone)]
pub(crate) struct Change {
    version: Box<str>,
    at: Moment,
}

impl Change {
    fn noted(before: Option<&Self>, meta: &ObjectMeta) -> Self {
        Self {
            at: Self::moment(before, meta),
            version: spec_version(meta).into(),
        }
    }

    /// When the object got this spec, at the latest.
    pub fn moment(noted: Option<&Self>, meta: &ObjectMeta) -> Moment {
        let of_this_spec = noted.filter(|noted| *noted.version == spec_version(meta));
        of_this_spec
            .map_or(Moment::MAX, |noted| noted.at)
            .min(version_of(meta))
    }
}

/// It has our fields, or something of ours that must be cleaned up.
pub(crate) fn concerns_us(release: &HelmRelease) -> bool {
    let has_annotation = CONTROLLER_ANNOTATIONS
        .iter()
        .any(|name| release.annotations().contains_key(*name));
    let has_condition = find_condition(&release.status.conditions, VALUES_DECRYPTED).is_some();
    let has_finalizer =
        has_finalizer(release, UNINSTALL_FINALIZER) || has_finalizer(release, LEASES_FINALIZER);
    release.spec.uses_our_fields() || has_annotation || has_condition || has_finalizer
}

pub(crate) fn has_finalizer(release: &HelmRelease, name: &str) -> bool {
    release.finalizers().iter().any(|other| other == name)
}

/// Whether `Ready` is a copy of `ValuesDecrypted`.
pub(crate) fn is_ready_ours(status: &Status) -> bool {
    let message =
        |type_| find_condition(&status.conditions, type_).map(|condition| &condition.message);
    message(READY).is_some() && message(READY) == message(VALUES_DECRYPTED)
}

pub(crate) fn note_release(
    old: Option<&Seen<HelmRelease, Change>>,
    new: &HelmRelease,
    _: Succession,
) -> Change {
    Change::noted(old.map(|old| &old.notes), &new.metadata)
}

pub(crate) fn release_changed(old: &HelmRelease, new: &HelmRelease) -> bool {
    let differs = |type_: &str| {
        find_condition(&old.status.conditions, type_)
            != find_condition(&new.status.conditions, type_)
    };
    let has_condition = |release: &HelmRelease| {
        find_condition(&release.status.conditions, VALUES_DECRYPTED).is_some()
    };
    let is_edited = old.metadata.generation != new.metadata.generation
        || old.metadata.annotations != new.metadata.annotations
        || old.metadata.labels != new.metadata.labels
        || old.metadata.finalizers != new.metadata.finalizers;
    // A CRD without our fields takes them away, and makes no new generation.
    let has_lost_something = old.spec.uses_our_fields() != new.spec.uses_our_fields()
        || (has_condition(old) && !has_condition(new));
    // An old lease is revoked once helm-controller reports the upgrade.
    let may_revoke = has_finalizer(new, LEASES_FINALIZER)
        && (old.is_ready() != new.is_ready() || differs(READY));
    // A Helm action that was under way when the release was held may still report its end.
    let has_reported = old.status.history != new.status.history
        || differs(RELEASED)
        || differs(TEST_SUCCESS)
        || (differs(READY) && !is_ready_ours(&new.status));
    let is_held = !is_condition_true(&new.status.conditions, VALUES_DECRYPTED);
    // Its chart may apply other HelmReleases, which wait for what it attempts and deploys.
    let has_moved_on = old.status.history != new.status.history
        || old.status.last_attempted_generation != new.status.last_attempted_generation;
    is_edited || has_lost_something || may_revoke || (is_held && has_reported) || has_moved_on
}

/// An artifact, and when a watch first saw it.
#[derive(Clone)]
pub(crate) struct Served {
    pub artifact: SourceArtifact,
    pub since: Moment,
    pub was_there_at_start: bool,
}

#[derive(Clone)]
pub(crate) struct SourceNotes {
    pub change: Change,
    current_since: Moment,
    was_current_there_at_start: bool,
    /// Newest first.
    earlier: Vec<Served>,
}

/// The artifacts that a source has had, newest first. source-controller may have deleted the
/// earlier ones since.
pub(crate) fn served_by(source: &Seen<Source, SourceNotes>) -> Vec<Served> {
    let notes = &source.notes;
    let current = source
        .object
        .status
        .artifact
        .clone()
        .map(|artifact| Served {
            artifact,
            since: notes.current_since,
            was_there_at_start: notes.was_current_there_at_start,
        });
    current
        .into_iter()
        .chain(notes.earlier.iter().cloned())
        .collect()
}

pub(crate) fn note_source(
    old: Option<&Seen<Source, SourceNotes>>,
    new: &Source,
    succession: Succession,
) -> SourceNotes {
    // After etcd is restored, what we have seen lies in a future that was lost.
    let old = old.filter(|old| version_of(&old.object.metadata) <= version_of(&new.metadata));
    let mut earlier = old.map(served_by).unwrap_or_default();
    let is_current = |served: &mut Served| {
        let current = new.status.artifact.as_ref();
        current.is_some_and(|current| {
            current.revision == served.artifact.revision && current.digest == served.artifact.digest
        })
    };
    let known = earlier.extract_if(.., is_current).last();
    // A HelmChart's old artifact is of no use: helm-controller takes only the current one.
    let is_helm_chart = !new.spec.chart.chart.is_empty();
    earlier.truncate(if is_helm_chart { 0 } else { EARLIER_ARTIFACTS });
    earlier.shrink_to_fit();
    SourceNotes {
        change: Change::noted(old.map(|old| &old.notes.change), &new.metadata),
        current_since: known
            .as_ref()
            .map_or(version_of(&new.metadata), |known| known.since),
        was_current_there_at_start: known.map_or(succession == Succession::AfterGap, |known| {
            known.was_there_at_start
        }),
        earlier,
    }
}

pub(crate) fn source_changed(
    old: &Seen<Source, SourceNotes>,
    new: &Seen<Source, SourceNotes>,
) -> bool {
    old.notes.change.version != new.notes.change.version || old.object.status != new.object.status
}

type SeenKustomization = Seen<Kustomization, Arc<History>>;

pub(crate) fn note_kustomization(
    old: Option<&SeenKustomization>,
    new: &Kustomization,
    succession: Succession,
) -> Arc<History> {
    let now = observe(new);
    match old {
        Some(old) if old.object.resource_version() == new.resource_version() => old.notes.clone(),
        Some(old) if succession == Succession::Directly => {
            Arc::new(History::clone(&old.notes).observe_next(now))
        }
        _ => Arc::new(History::starting_at(now)),
    }
}

pub(crate) fn kustomization_changed(old: &SeenKustomization, new: &SeenKustomization) -> bool {
    old.notes.differs_for_releases(&new.notes)
        || old.object.status.inventory != new.object.status.inventory
        || spec_version(&old.object.metadata) != spec_version(&new.object.metadata)
}
