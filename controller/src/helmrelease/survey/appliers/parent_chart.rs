//! A HelmRelease as an applier: its chart has another HelmRelease in it, or that one's values.

use api::conditions::READY;
use api::{HelmRelease, find_condition};
use release::HelmStatus;

use crate::helmrelease::pairing::view::{Activity, Moment, Run, UNSEEN};
use crate::helmrelease::watched::changes::spec_version;
use crate::runtime::cache::store::version_of;

pub(super) fn activity(parent: &HelmRelease) -> Activity {
    match find_condition(&parent.status.conditions, READY) {
        _ if parent.spec.suspend => Activity::Suspended,
        Some(ready) if ready.status == "True" => Activity::Idle,
        Some(ready) if ready.status == "False" => Activity::Stopped(ready.reason.clone()),
        _ => Activity::Upgrading,
    }
}

/// Its last attempt, if that has applied its objects. The revision is the chart's version.
///
/// `child_changed_at` is for a child that is a HelmRelease, which Helm applies after ConfigMaps and
/// Secrets. The parent writes nothing while Helm runs, and Helm may then wait for that child.
pub(super) fn last_run(parent: &HelmRelease, child_changed_at: Option<Moment>) -> Option<Run> {
    let status = &parent.status;
    let revision = status.last_attempted_revision.clone()?;
    let is_deployed = status.history.first().is_some_and(|last| {
        HelmStatus::from_name(&last.status) == HelmStatus::Deployed
            && last.chart_version == revision
            && Some(&last.config_digest) == status.last_attempted_config_digest.as_ref()
    });
    let has_applied_child = activity(parent) == Activity::Upgrading && child_changed_at > Some(version_of(&parent.metadata));
    if !is_deployed && !has_applied_child {
        return None;
    }
    let has_this_spec = status.last_attempted_generation == parent.metadata.generation;
    let spec = has_this_spec.then(|| spec_version(&parent.metadata));
    Some(Run { revision, spec, began_at: UNSEEN, followed_at: None })
}
