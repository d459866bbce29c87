//! The objects that shape a release, each with its version and the moment of its last change.

use std::collections::BTreeMap;

use api::HelmRelease;
use api::names::{KUSTOMIZE_MANAGER, MANAGER};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::freshness::Expected;
use crate::helmrelease::pairing::Whole;
use crate::helmrelease::pairing::view::{Moment, Piece, Spec, UNSEEN};
use crate::helmrelease::watched::changes::{Change, spec_version};
use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::kinds::HELM_RELEASE;
use crate::helmrelease::watched::{inputs, sources};
use crate::runtime::Key;

const ABSENT: &str = "absent";

/// A piece whose applier has not been looked up yet.
#[derive(Clone)]
pub(super) struct Found {
    pub key: Key,
    pub version: String,
    pub changed_at: Moment,
    /// What its labels name.
    pub applier: Option<Key>,
    /// What to confirm before it is relied on, if anything.
    pub expected: Option<Expected>,
}

impl Found {
    pub fn with_spec(key: Key, meta: &ObjectMeta, noted: Option<&Change>) -> Self {
        let version = spec_version(meta);
        let expected = Some(Expected::SpecVersion(version.clone()));
        Self {
            key,
            version,
            changed_at: Change::moment(noted, meta),
            applier: Key::of_applier(meta),
            expected,
        }
    }

    /// `applier` is the one that most likely deleted it, or is about to create it.
    fn absent(key: Key, applier: Option<Key>, whole: Option<&Whole>) -> Self {
        let earlier = whole.and_then(|whole| whole.pieces.get(&key.to_string()));
        let has_gone = earlier.is_some_and(|version| version != ABSENT);
        let changed_at = if has_gone { Moment::MAX } else { UNSEEN };
        Self {
            key,
            version: ABSENT.into(),
            changed_at,
            applier,
            expected: Some(Expected::Absent),
        }
    }

    pub fn into_piece(self, applier: Option<usize>) -> Piece {
        Piece {
            name: self.key.to_string(),
            version: self.version,
            changed_at: self.changed_at,
            applier,
        }
    }
}

pub(super) fn of_release(context: &Context, release: &HelmRelease) -> Found {
    let key = HELM_RELEASE.key_of(&release.metadata);
    let noted = context.releases.notes(&key);
    // Each write of ours names its resource version, which confirms it.
    Found {
        expected: None,
        ..Found::with_spec(key, &release.metadata, noted.as_ref())
    }
}

/// A Secret or a ConfigMap, if it exists.
pub(super) fn of_data(context: &Context, key: &Key) -> Option<Found> {
    let version = context.runtime.store.versions(key.kind).get(key)?;
    Some(Found {
        key: key.clone(),
        version: version.number.to_string(),
        changed_at: version.number,
        applier: version.applier.as_deref().cloned(),
        expected: Some(Expected::ResourceVersion(version.number)),
    })
}

/// What a HelmRelease names: the objects in `valuesFrom`, and the one in `chartRef`.
pub(super) fn named_by(
    context: &Context,
    release: &HelmRelease,
    whole: Option<&Whole>,
) -> Vec<Found> {
    let absent = |key: Key| Found::absent(key, Key::of_applier(&release.metadata), whole);
    let mut named: Vec<Found> = inputs::values_objects(release)
        .map(|key| of_data(context, &key).unwrap_or_else(|| absent(key)))
        .collect();
    if release.spec.chart.is_none()
        && let Some(key) = sources::chart_key(release)
    {
        named.push(match context.sources.get_with_notes(&key) {
            Some(chart) => Found::with_spec(key, &chart.object.metadata, Some(&chart.notes.change)),
            None => absent(key),
        });
    }
    named
}

/// The versions of a HelmRelease and of what it names, as [`Whole::pieces`] has them.
pub(crate) fn direct_versions(
    context: &Context,
    release: &HelmRelease,
) -> BTreeMap<String, String> {
    let pieces = named_by(context, release, None)
        .into_iter()
        .chain([of_release(context, release)]);
    pieces
        .map(|found| (found.key.to_string(), found.version))
        .collect()
}

pub(super) fn spec_of(release: &HelmRelease, piece: Piece) -> Spec {
    let writes = || {
        release
            .managed_fields()
            .iter()
            .filter_map(|entry| Some((entry.manager.as_deref()?, entry.time.as_ref()?.0)))
    };
    let applies = writes().filter(|(writer, _)| *writer == KUSTOMIZE_MANAGER);
    let applied_at: Option<Timestamp> = applies.map(|(_, time)| time).max();
    let is_later_edit = |(writer, time): (&str, Timestamp)| {
        ![KUSTOMIZE_MANAGER, MANAGER].contains(&writer)
            && applied_at.is_some_and(|applied_at| time >= applied_at)
    };
    Spec {
        piece,
        applied_at: applied_at.map(|time| time.to_string()),
        is_edited_by_hand: writes().any(is_later_edit),
    }
}
