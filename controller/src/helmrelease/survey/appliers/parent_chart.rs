//! A HelmRelease as an applier: its chart has another HelmRelease in it, or that one's values.

use api::conditions::READY;
use api::{HelmRelease, find_condition, non_empty};
use release::HelmStatus;

use super::walk::{Start, Step, Walk};
use crate::helmrelease::pairing::view::Applier;
use crate::helmrelease::pairing::view::{Activity, Moment, Run, UNSEEN};
use crate::helmrelease::survey::pieces::Found;
use crate::helmrelease::survey::unpaired::Unpaired;
use crate::helmrelease::watched::changes::spec_version;
use crate::helmrelease::watched::kinds::HELM_RELEASE;
use crate::helmrelease::watched::sources;
use crate::runtime::cache::store::version_of;
use crate::runtime::{Key, Outcome};

impl Walk<'_> {
    pub(super) async fn start_parent_chart(
        &mut self,
        key: &Key,
        applied: &Found,
    ) -> Outcome<Option<Start>> {
        // A chart can make an object that its own release reads.
        if *key == HELM_RELEASE.key_of(&self.release.metadata) {
            return Ok(None);
        }
        let Some(parent) = self.read_parent(key, applied).await? else {
            if self.is_above_release {
                self.unpaired
                    .get_or_insert(Unpaired::OutOfSight(key.clone()));
            }
            return Ok(None);
        };
        let is_this_release = |named: &api::Dependency| {
            let namespace = non_empty(&named.namespace).unwrap_or(&key.namespace);
            named.name == self.release.name() && namespace == self.release.namespace()
        };
        if parent.spec.depends_on.iter().any(is_this_release) {
            self.unpaired
                .get_or_insert(Unpaired::RunsAfterwards(key.clone()));
            return Ok(None);
        }

        let is_in_repository = sources::chart_origin(self.context, &parent).is_some_and(|origin| {
            self.repository.is_read_by(
                &origin,
                self.context.sources.get_with_notes(&origin).as_ref(),
            )
        });
        let chart = if is_in_repository {
            sources::folder_chart_of(self.context, &parent)
        } else {
            None
        };
        let child_changed_at = (applied.key.kind == HELM_RELEASE).then_some(applied.changed_at);
        let own = Found::with_spec(key.clone(), &parent.metadata, None);
        let applier = Applier {
            spec: own.clone().into_piece(None),
            variables: Vec::new(),
            reads_repository: chart.is_some(),
            folder: None,
            runs: last_run(&parent, child_changed_at).into_iter().collect(),
            activity: activity(&parent),
            checks_health: false,
            source_revision: None,
            is_foreign: self.is_foreign(key),
        };
        Ok(Some(Start {
            step: Step {
                applier,
                paths: Vec::new(),
                chart,
            },
            spec: own,
            variables: Vec::new(),
        }))
    }

    /// Only HelmReleases with our fields are kept in the store, so a parent is read each time.
    async fn read_parent(&mut self, key: &Key, applied: &Found) -> Outcome<Option<HelmRelease>> {
        if key.kind != HELM_RELEASE || !self.can_see(key) {
            return Ok(None);
        }
        self.depend_on(key);
        let parent = self
            .context
            .runtime
            .api::<HelmRelease>(&key.namespace)
            .get_opt(&key.name)
            .await?;
        // A tenant can write the labels, and must not learn of any release that it cares to name.
        let may_look = |parent: &HelmRelease| {
            !self.is_foreign(key) || parent.target_namespace() == applied.key.namespace
        };
        Ok(parent.filter(may_look))
    }
}

fn activity(parent: &HelmRelease) -> Activity {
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
fn last_run(parent: &HelmRelease, child_changed_at: Option<Moment>) -> Option<Run> {
    let status = &parent.status;
    let revision = status.last_attempted_revision.clone()?;
    let is_deployed = status.history.first().is_some_and(|last| {
        HelmStatus::from_name(&last.status) == HelmStatus::Deployed
            && last.chart_version == revision
            && Some(&last.config_digest) == status.last_attempted_config_digest.as_ref()
    });
    let has_applied_child = activity(parent) == Activity::Upgrading
        && child_changed_at > Some(version_of(&parent.metadata));
    if !is_deployed && !has_applied_child {
        return None;
    }
    let has_this_spec = status.last_attempted_generation == parent.metadata.generation;
    let spec = has_this_spec.then(|| spec_version(&parent.metadata));
    Some(Run {
        revision,
        spec,
        began_at: UNSEEN,
        next_began_at: None,
    })
}
