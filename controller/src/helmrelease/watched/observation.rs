//! Reads a Kustomization's progress from its status. No message is searched for words, so a version
//! of Flux that rewords them changes nothing.

use api::conditions::{HEALTHY, READY, RECONCILING, Reason};
use api::{Kustomization, find_condition, non_empty};

use crate::helmrelease::pairing::{Observation, Phase};
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::names::short_hash;

/// The reasons of a failure that comes after every object has been applied.
const FAILED_AFTER_APPLYING: [&str; 3] =
    ["HealthCheckFailed", "HealthCheckCanceled", "PruneFailed"];

pub(super) fn observe(kustomization: &Kustomization) -> Observation {
    let status = &kustomization.status;
    let ready = find_condition(&status.conditions, READY);
    let reconciling = find_condition(&status.conditions, RECONCILING);
    let step = reconciling.map(|reconciling| &reconciling.message);
    // kustomize-controller writes only what differs from its cached copy. If that is from before
    // the end of the last run, `Ready` keeps the last result throughout the next.
    let is_progressing =
        reconciling.is_some_and(|reconciling| Reason::Progressing.is_reason_of(reconciling));
    // `Healthy` alone can be left from a run that was killed.
    let is_checking_health = find_condition(&status.conditions, HEALTHY)
        .is_some_and(|healthy| healthy.status == "Unknown" && Some(&healthy.message) == step);
    let running = if is_checking_health {
        Phase::CheckingHealth
    } else {
        Phase::Running
    };
    let phase = match ready.map(|ready| (ready.status.as_str(), ready.reason.as_str())) {
        None => Phase::New,
        Some(_) if is_progressing => running,
        Some(("True", _)) => Phase::Succeeded,
        Some(("False", reason)) if FAILED_AFTER_APPLYING.contains(&reason) => {
            Phase::FailedAfterApplying
        }
        Some(("False", reason)) => Phase::Failed(reason.to_owned()),
        Some(_) => running,
    };
    Observation {
        moment: version_of(&kustomization.metadata),
        generation: kustomization.metadata.generation,
        spec: short_hash([kustomization.spec.build_settings.as_str()]),
        is_suspended: kustomization.spec.suspend,
        phase,
        ready_generation: ready.and_then(|ready| ready.observed_generation),
        step: step.cloned(),
        attempted_revision: non_empty(&status.last_attempted_revision).map(str::to_owned),
        succeeded_revision: non_empty(&status.last_applied_revision).map(str::to_owned),
        succeeded_generation: status.observed_generation,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::helmrelease::pairing::History;
    use crate::helmrelease::pairing::view::{Moment, UNSEEN};

    /// Ready's status, the reason of all conditions, the messages of Reconciling and of a pending
    /// Healthy, and the last attempted and applied revisions.
    type State = [&'static str; 6];
    const DONE_1: State = ["True", "", "", "", "r1", "r1"];
    const WAITS: State = ["False", "DependencyNotReady", "", "", "r1", "r1"];
    const FETCHES: State = ["Unknown", "", "a", "", "r1", "r1"];
    const APPLIES_2: State = ["Unknown", "", "b", "", "r2", "r1"];
    const FAILED_2: State = ["False", "ReconciliationFailed", "b", "", "r2", "r1"];
    const CHECKS_2: State = ["Unknown", "", "c", "c", "r2", "r1"];
    const HEALTHY_2: State = ["Unknown", "", "c", "", "r2", "r1"];
    const UNHEALTHY_2: State = ["False", "HealthCheckFailed", "c", "", "r2", "r1"];
    const HALF_DONE_2: State = ["True", "", "", "", "r2", "r1"];
    const DONE_2: State = ["True", "", "", "", "r2", "r2"];
    /// kustomize-controller was killed during the health check of r2.
    const APPLIES_3: State = ["Unknown", "", "d", "c", "r3", "r1"];
    /// kustomize-controller began from a stale copy, and has left `Ready` as it was.
    const READY_FETCHES: State = ["True", "Progressing", "a", "", "r1", "r1"];
    const READY_APPLIES_2: State = ["True", "Progressing", "b", "", "r2", "r1"];
    const FAILED_APPLIES_2: State = ["False", "Progressing", "b", "", "r2", "r1"];

    /// Each run's revision, and the place of the state that began the next one, counted from 1.
    fn runs(states: &[State]) -> Vec<(String, Option<Moment>)> {
        let to_observation = |(index, [ready, reason, step, health, attempted, applied]): (
            usize,
            &State,
        )| {
            let time = "2026-01-01T00:00:00Z";
            let condition = |type_, status, message| json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": time});
            let mut conditions = vec![condition(READY, *ready, "")];
            conditions.extend((!step.is_empty()).then(|| condition(RECONCILING, "True", step)));
            conditions.extend((!health.is_empty()).then(|| condition(HEALTHY, "Unknown", health)));
            let status = json!({"conditions": conditions, "lastAttemptedRevision": attempted, "lastAppliedRevision": applied});
            let object =
                json!({"metadata": {"resourceVersion": (index + 1).to_string()}, "status": status});
            observe(&serde_json::from_value(object).unwrap())
        };
        let mut observations = states.iter().enumerate().map(to_observation);
        let first = History::starting_at(observations.next().unwrap());
        let history = observations.fold(first, History::observe_next);
        history
            .runs
            .into_iter()
            .map(|run| (run.revision, run.next_began_at))
            .collect()
    }

    #[test]
    fn a_run_counts_once_it_has_applied_everything() {
        let only_the_first = [("r1", Some(2))];
        let both = [("r2", None), ("r1", Some(2))];
        for (states, expected) in [
            (&[DONE_1, WAITS][..], &[("r1", None)][..]),
            (&[DONE_1, FETCHES, APPLIES_2], &only_the_first),
            (
                &[DONE_1, FETCHES, APPLIES_2, FAILED_2, APPLIES_2],
                &only_the_first,
            ),
            (&[DONE_1, FETCHES, APPLIES_2, HALF_DONE_2], &only_the_first),
            (&[DONE_1, FETCHES, APPLIES_2, HALF_DONE_2, DONE_2], &both),
            (&[DONE_1, FETCHES, APPLIES_2, CHECKS_2], &both),
            (&[DONE_1, FETCHES, APPLIES_2, CHECKS_2, HEALTHY_2], &both),
            (&[DONE_1, FETCHES, APPLIES_2, CHECKS_2, UNHEALTHY_2], &both),
            (
                &[DONE_1, FETCHES, CHECKS_2, APPLIES_3],
                &[("r2", Some(4)), ("r1", Some(2))],
            ),
            (&[DONE_1, READY_FETCHES, READY_APPLIES_2], &only_the_first),
            (&[DONE_1, READY_FETCHES, READY_APPLIES_2, DONE_2], &both),
            (
                &[DONE_1, FETCHES, FAILED_2, FAILED_APPLIES_2, DONE_2],
                &both,
            ),
            // After a restart of ours.
            (&[WAITS], &[("r1", None)]),
            (&[FAILED_2], &[("r1", Some(UNSEEN))]),
            (&[APPLIES_3], &[("r1", Some(UNSEEN))]),
            (&[CHECKS_2], &[("r2", None), ("r1", Some(UNSEEN))]),
        ] {
            let found = runs(states);
            let found: Vec<_> = found
                .iter()
                .map(|(revision, next)| (revision.as_str(), *next))
                .collect();
            assert_eq!(found, expected, "{states:?}");
        }
    }
}
