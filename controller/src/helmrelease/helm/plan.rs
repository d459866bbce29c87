//! What `helm` delivery does next with a release. No request is made here.

use api::conditions::{RECONCILING, Reason, TEST_SUCCESS};
use api::{HelmRelease, Status, find_condition};
use release::{Action, HelmStatus, Remediation};

use super::storage::Revision;
use crate::helmrelease::object::requests::{pending_force, pending_reset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Install or upgrade, then test if the spec says so.
    Release,
    /// The release is right, and only its tests are outstanding.
    Test,
    /// Nothing is left but to say so.
    Finish,
    /// The retries are used up.
    GiveUp,
}

/// How this attempt relates to the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    /// For another chart, other values or another spec, or on request. Failures are counted from
    /// zero.
    First,
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub step: Step,
    /// What is to be run, or what made the release that is there.
    pub action: Action,
    pub round: Round,
}

/// What Helm's storage holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stored {
    Nothing,
    /// Another chart or other values, a failure, or a revision that someone made by hand.
    Other,
    Desired,
}

pub(super) fn config_digest(digest: &str) -> String {
    format!("hmac-sha256:{digest}")
}

pub(super) fn failures(status: &Status, action: Action) -> i64 {
    match action {
        Action::Install => status.install_failures.unwrap_or(0),
        Action::Upgrade => status.upgrade_failures.unwrap_or(0),
    }
}

/// `current` is the latest revision, unless the release is uninstalled. `digest` is that of the
/// desired chart and values.
pub(super) fn plan(release: &HelmRelease, current: Option<&Revision>, digest: &str) -> Plan {
    let round = round(release, digest);
    let stored = stored(&release.status, current, digest);
    // After an upgrade was remediated by an uninstall, the install's retries are the ones that
    // count.
    let was_install =
        release.status.last_attempted_release_action.as_deref() == Some(Action::Install.name());
    let last_action = if was_install || stored == Stored::Nothing {
        Action::Install
    } else {
        Action::Upgrade
    };
    let remediation = Remediation::of(&release.spec, last_action);
    if round == Round::Retry
        && remediation.is_exhausted_after(failures(&release.status, last_action))
    {
        return Plan {
            step: Step::GiveUp,
            action: last_action,
            round,
        };
    }
    let (step, action) = match stored {
        Stored::Nothing => (Step::Release, Action::Install),
        Stored::Other => (Step::Release, Action::Upgrade),
        Stored::Desired if pending_force(release).is_some() => (Step::Release, Action::Upgrade),
        Stored::Desired if needs_tests(release, &remediation) => (Step::Test, last_action),
        Stored::Desired => (Step::Finish, last_action),
    };
    Plan {
        step,
        action,
        round,
    }
}

fn was_attempted(status: &Status, digest: &str) -> bool {
    status.last_attempted_config_digest == Some(config_digest(digest))
}

fn round(release: &HelmRelease, digest: &str) -> Round {
    let is_same_spec = release.status.last_attempted_generation == release.metadata.generation;
    let is_requested = pending_force(release).is_some() || pending_reset(release).is_some();
    if was_attempted(&release.status, digest) && is_same_spec && !is_requested {
        Round::Retry
    } else {
        Round::First
    }
}

fn stored(status: &Status, current: Option<&Revision>, digest: &str) -> Stored {
    let Some(current) = current else {
        return Stored::Nothing;
    };
    if current.status != HelmStatus::Deployed || current.digest() != Some(digest) {
        return Stored::Other;
    }
    // A revision that the history lacks is ours only if we were cut off; otherwise someone ran helm
    // by hand.
    let is_recorded = status
        .history
        .first()
        .is_none_or(|last| last.version == current.version);
    let was_running = find_condition(&status.conditions, RECONCILING)
        .is_some_and(|busy| Reason::Progressing.is_reason_of(busy));
    if is_recorded || (was_running && was_attempted(status, digest)) {
        Stored::Desired
    } else {
        Stored::Other
    }
}

fn needs_tests(release: &HelmRelease, remediation: &Remediation) -> bool {
    let result = find_condition(&release.status.conditions, TEST_SUCCESS);
    let is_settled =
        result.is_some_and(|result| result.status == "True" || remediation.ignores_test_failures);
    release.spec.test.enable && !is_settled
}

#[cfg(test)]
mod tests {
    use Action::{Install, Upgrade};
    use HelmStatus::{Deployed, Failed};
    use Round::{First, Retry};
    use Step::{Finish, GiveUp, Release, Test};
    use serde_json::{Value as Json, json};

    use super::*;

    /// One whose last attempt made revision 2, an upgrade to the digest `a`.
    fn release_with(changes: &Json) -> HelmRelease {
        let mut release = json!({"metadata": {"generation": 1}, "spec": {}, "status": {
            "lastAttemptedGeneration": 1, "lastAttemptedConfigDigest": "hmac-sha256:a",
            "lastAttemptedReleaseAction": "upgrade", "history": [{"version": 2}],
        }});
        json_patch::merge(&mut release, changes);
        serde_json::from_str(&release.to_string()).unwrap()
    }

    fn revision(version: i64, status: HelmStatus, digest: &str) -> Option<Revision> {
        Some(Revision {
            version,
            status,
            labels: [("flux-sops/digest".into(), digest.into())].into(),
            resource_version: 1,
        })
    }

    fn condition(type_: &str, status: &str, reason: &str) -> Json {
        let time = "2026-01-01T00:00:00Z";
        json!({"conditions": [{"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": time}]})
    }

    fn request(kind: &str, requested: &str) -> Json {
        json!({"annotations": {format!("reconcile.fluxcd.io/{kind}"): "1", "reconcile.fluxcd.io/requestedAt": requested}})
    }

    #[test]
    fn each_state_has_its_next_step() {
        let good = || revision(2, Deployed, "a");
        let failed = || revision(2, Failed, "a");
        let once = json!({"upgradeFailures": 1});
        let retries = |count: i64| json!({"upgrade": {"remediation": {"retries": count}}});
        let tested = |ignores: bool| json!({"test": {"enable": true, "ignoreFailures": ignores}});
        let test_failed = condition(TEST_SUCCESS, "False", "TestFailed");
        let running = condition(RECONCILING, "True", "Progressing");
        for (name, changes, current, digest, expected) in [
            (
                "new",
                json!({"status": null}),
                None,
                "a",
                (Release, Install, First),
            ),
            ("in sync", json!({}), good(), "a", (Finish, Upgrade, Retry)),
            (
                "new values",
                json!({}),
                good(),
                "b",
                (Release, Upgrade, First),
            ),
            (
                "new spec, same values",
                json!({"metadata": {"generation": 2}}),
                good(),
                "a",
                (Finish, Upgrade, First),
            ),
            (
                "restored from backup",
                json!({"status": null}),
                good(),
                "a",
                (Finish, Upgrade, First),
            ),
            (
                "uninstalled by hand",
                json!({}),
                None,
                "a",
                (Release, Install, Retry),
            ),
            (
                "upgraded by hand",
                json!({}),
                revision(3, Deployed, "a"),
                "a",
                (Release, Upgrade, Retry),
            ),
            (
                "cut off",
                json!({"status": running}),
                revision(3, Deployed, "a"),
                "a",
                (Finish, Upgrade, Retry),
            ),
            (
                "forced",
                json!({"metadata": request("forceAt", "1")}),
                good(),
                "a",
                (Release, Upgrade, First),
            ),
            (
                "forced long ago",
                json!({"metadata": request("forceAt", "2")}),
                good(),
                "a",
                (Finish, Upgrade, Retry),
            ),
            (
                "failed",
                json!({"status": once}),
                failed(),
                "a",
                (GiveUp, Upgrade, Retry),
            ),
            (
                "failed, may retry",
                json!({"status": once, "spec": retries(1)}),
                failed(),
                "a",
                (Release, Upgrade, Retry),
            ),
            (
                "failed, no end",
                json!({"status": once, "spec": retries(-1)}),
                failed(),
                "a",
                (Release, Upgrade, Retry),
            ),
            (
                "failed, fixed",
                json!({"status": once}),
                failed(),
                "b",
                (Release, Upgrade, First),
            ),
            (
                "reset",
                json!({"status": once, "metadata": request("resetAt", "1")}),
                failed(),
                "a",
                (Release, Upgrade, First),
            ),
            (
                "remediated by uninstall",
                json!({"status": once}),
                None,
                "a",
                (Release, Install, Retry),
            ),
            (
                "install failed",
                json!({"status": {"installFailures": 1}}),
                None,
                "a",
                (GiveUp, Install, Retry),
            ),
            (
                "untested",
                json!({"spec": tested(false)}),
                good(),
                "a",
                (Test, Upgrade, Retry),
            ),
            (
                "test failed",
                json!({"spec": tested(false), "status": test_failed}),
                good(),
                "a",
                (Test, Upgrade, Retry),
            ),
            (
                "failure ignored",
                json!({"spec": tested(true), "status": test_failed}),
                good(),
                "a",
                (Finish, Upgrade, Retry),
            ),
        ] {
            let plan = plan(&release_with(&changes), current.as_ref(), digest);
            assert_eq!((plan.step, plan.action, plan.round), expected, "{name}");
        }
    }
}
