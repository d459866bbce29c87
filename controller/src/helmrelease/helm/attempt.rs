//! Carries out a plan: install or upgrade, test, and remediation.

use api::conditions::{READY, RECONCILING, RELEASED, REMEDIATED, Reason, STALLED, TEST_SUCCESS};
use api::find_condition;
use api::names::{DIGEST_LABEL, OWNER_LABEL};
use release::{Action, Commands, Remediation, Strategy};
use tokio::sync::Notify;

use super::desired::Desired;
use super::leftovers::{Cleanup, Way};
use super::plan::{Plan, Step, failures, plan};
use super::runner::Actor;
use super::status::progress::{record_queued, record_start, write_record};
use super::storage::{Storage, owner_label};
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Delivered;
use crate::helmrelease::object::requests::acknowledge_request;
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::success::Success;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Outcome};

pub(super) struct Attempt<'a> {
    pub reconciliation: &'a mut Reconciliation,
    pub actor: &'a Actor<'a>,
    pub commands: Commands<'a>,
    pub storage: Storage,
    pub desired: Desired,
    pub success: &'a mut Success,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    /// helm has to run, and those of other releases have all the places. Nothing was attempted.
    Queued,
}

/// The outcome of a rollback or an uninstall, as the condition `Remediated` shows it.
struct Remedy {
    state: State,
    reason: Reason,
    message: String,
}

impl Attempt<'_> {
    /// `keys` is the version of the keys that opened the files.
    pub async fn run(&mut self, keys: &str) -> Outcome<Ending> {
        let cleanup = Cleanup {
            reconciliation: self.reconciliation,
            actor: self.actor,
            commands: &self.commands,
            storage: &mut self.storage,
            desired: &mut self.desired,
        };
        let Way::Clear { was_server_side } = cleanup.run().await? else {
            return self.queue().await;
        };
        let release = self.reconciliation.latest.clone();
        if release.metadata.generation != self.reconciliation.release.metadata.generation {
            return Err(Failure::Stale);
        }
        let plan = plan(&release, self.storage.current(), &self.desired.digest);
        if plan.step == Step::GiveUp {
            return Err(self.exhausted(plan.action));
        }
        if plan.step != Step::Finish && !self.actor.secure_place().await {
            return self.queue().await;
        }
        // A revision that is already there, and may yet fail its tests, is nothing to roll back to.
        let last_good = self
            .last_good(usize::from(plan.step != Step::Release))
            .await?;
        if plan.step == Step::Release {
            self.release(plan, last_good, was_server_side).await?;
        } else {
            record_start(
                self.reconciliation,
                self.success,
                plan,
                &self.desired,
                &self.storage.namespace,
            )
            .await?;
        }
        let reason = if plan.action == Action::Install {
            Reason::InstallSucceeded
        } else {
            Reason::UpgradeSucceeded
        };
        let message = self.describe(&format!("{} succeeded", plan.action.name()));
        if plan.step == Step::Release {
            self.reconciliation.announce(Tone::Info, reason, &message);
        }
        let has_tests = release.spec.test.enable;
        let mark_released = |edit: &mut Edit<'_>| {
            edit.set(RELEASED, State::True, reason, &message);
            edit.remove(if has_tests {
                &[REMEDIATED]
            } else {
                &[REMEDIATED, TEST_SUCCESS]
            });
        };
        if has_tests && plan.step != Step::Finish {
            self.note(mark_released).await?;
            self.test(plan.action, last_good).await?;
        }
        self.record_delivered(keys).await?;
        self.note(|edit| {
            mark_released(edit);
            edit.status.observed_generation = release.metadata.generation;
            edit.remove(&[RECONCILING, STALLED]);
            match find_condition(&edit.status.conditions, TEST_SUCCESS)
                .filter(|tests| tests.status == "True")
                .cloned()
            {
                Some(tests) => edit.set(READY, State::True, &tests.reason, &tests.message),
                None => edit.set(READY, State::True, reason, &message),
            }
            acknowledge_request(&release, edit);
        })
        .await?;
        Ok(Ending::Done)
    }

    async fn record_delivered(&mut self, keys: &str) -> Outcome<()> {
        let secret_version = self.storage.latest().map(|latest| latest.resource_version);
        let delivered = Some(Delivered {
            keys: keys.to_owned(),
            secret_version,
        });
        if self.success.record.delivered == delivered {
            return Ok(());
        }
        self.success.record.delivered = delivered;
        match write_record(self.reconciliation, &self.success.record).await {
            // The spec has changed while helm ran. Its result is still reported.
            Err(Failure::Stale) => Ok(()),
            outcome => outcome,
        }
    }

    async fn queue(&mut self) -> Outcome<Ending> {
        record_queued(self.reconciliation, self.success)
            .await
            .map(|()| Ending::Queued)
    }

    fn remediation(&self, action: Action) -> Remediation {
        Remediation::of(&self.reconciliation.release.spec, action)
    }

    /// What a rollback would go to, past the `skipped` newest revisions.
    async fn last_good(&self, skipped: usize) -> Outcome<Option<i64>> {
        let minds_tests = self.reconciliation.release.spec.test.enable
            && !self.remediation(Action::Upgrade).ignores_test_failures;
        for revision in self
            .storage
            .revisions
            .iter()
            .skip(skipped)
            .filter(|revision| revision.status.was_deployed())
        {
            if !(minds_tests
                && self
                    .storage
                    .read(revision.version)
                    .await?
                    .has_failed_tests())
            {
                return Ok(Some(revision.version));
            }
        }
        Ok(None)
    }

    /// In helm-controller's words, which alerts may match.
    fn describe(&self, what: &str) -> String {
        let storage = &self.storage;
        let chart = &self.desired.chart;
        let version = storage
            .latest()
            .map(|latest| format!(".v{}", latest.version))
            .unwrap_or_default();
        format!(
            "Helm {what} for release {}/{}{version} with chart {}@{}",
            storage.namespace, storage.name, chart.name, chart.version
        )
    }

    /// Edits the status, and brings its history up to date.
    async fn note(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let history = self
            .storage
            .history(&self.reconciliation.status().history)
            .await?;
        self.reconciliation
            .update_status(|status| {
                status.status.history = history.clone();
                edit(status);
            })
            .await
    }

    async fn release(
        &mut self,
        plan: Plan,
        last_good: Option<i64>,
        was_server_side: bool,
    ) -> Outcome<()> {
        let action = plan.action;
        let chart = self.desired.chart_file.path();
        let version_before = self.storage.latest().map(|latest| latest.version);
        let (mut run, failed) = match action {
            Action::Install => (
                self.commands
                    .install(chart, &self.desired.chart, version_before.is_some()),
                Reason::InstallFailed,
            ),
            Action::Upgrade => (
                self.commands.upgrade(chart, was_server_side),
                Reason::UpgradeFailed,
            ),
        };
        if let Some(version) = last_good.filter(|version| Some(*version) != version_before) {
            self.storage
                .read(version)
                .await?
                .add_values_to(&mut self.desired.mask);
        }
        let owner = owner_label(&self.reconciliation.release);
        run.flag(
            "labels",
            format!(
                "{DIGEST_LABEL}={},{OWNER_LABEL}={owner}",
                self.desired.digest
            ),
        );
        // helm takes longer to start than the status to be written, so both happen at once.
        let is_recorded = Notify::new();
        let recording = async {
            record_start(
                self.reconciliation,
                self.success,
                plan,
                &self.desired,
                &self.storage.namespace,
            )
            .await?;
            is_recorded.notify_one();
            Outcome::Ok(())
        };
        let running = self.actor.run_after(
            is_recorded.notified(),
            run,
            Some(&self.desired.values),
            &self.desired.mask,
        );
        let render_time = self.commands.render_time(action);
        let running = async {
            tokio::select! {
                outcome = running => Ok(outcome),
                () = self.storage.has_no_new_revision_after(render_time) => Ok(Err(format!(
                    "helm did not render the chart within {render_time:?}; look for a template that loops, or \
                     raise spec.timeout"
                ))),
            }
        };
        let ((), outcome) = tokio::try_join!(recording, running)?;
        self.storage.refresh().await?;
        let Err(message) = outcome else { return Ok(()) };
        let failure = Failure::retry(failed, message);
        // As in Flux, a failure that stored no revision changed nothing, and counts against no
        // limit. One that left its revision pending lost its helm or its API server, which says
        // nothing about the release.
        let stored = self
            .storage
            .latest()
            .filter(|latest| Some(latest.version) != version_before);
        if stored.is_none_or(|latest| latest.status.is_pending()) {
            return Err(failure);
        }
        Err(self.remediate(RELEASED, failure, action, last_good).await?)
    }

    async fn test(&mut self, action: Action, last_good: Option<i64>) -> Outcome<()> {
        let outcome = self
            .actor
            .run(self.commands.test(), None, &self.desired.mask)
            .await;
        self.storage.refresh().await?;
        match outcome {
            Ok(()) => {
                let message = self.describe("test succeeded");
                self.reconciliation
                    .announce(Tone::Info, Reason::TestSucceeded, &message);
                self.note(|edit| {
                    edit.set(TEST_SUCCESS, State::True, Reason::TestSucceeded, &message)
                })
                .await
            }
            Err(message) if self.remediation(action).ignores_test_failures => {
                self.reconciliation
                    .announce(Tone::Error, Reason::TestFailed, &message);
                self.note(|edit| edit.set(TEST_SUCCESS, State::False, Reason::TestFailed, &message))
                    .await
            }
            Err(message) => {
                let failure = Failure::retry(Reason::TestFailed, message);
                Err(self
                    .remediate(TEST_SUCCESS, failure, action, last_good)
                    .await?)
            }
        }
    }

    fn exhausted(&self, action: Action) -> Failure {
        let message = format!(
            "Failed to {} after {} attempt(s); change the chart or values, or run `flux reconcile hr --reset`",
            action.name(),
            failures(self.reconciliation.status(), action)
        );
        Failure::stall(Reason::RetriesExceeded, message)
    }

    /// Counts a failure, shows it in the condition `type_`, and rolls back or uninstalls if the
    /// spec says so.
    async fn remediate(
        &mut self,
        type_: &str,
        failure: Failure,
        action: Action,
        last_good: Option<i64>,
    ) -> Outcome<Failure> {
        self.reconciliation
            .announce(Tone::Error, failure.reason(), failure.message());
        let count = failures(self.reconciliation.status(), action) + 1;
        let total = self.reconciliation.status().failures.unwrap_or(0) + 1;
        let remediation = self.remediation(action);
        let is_last = remediation.is_exhausted_after(count);
        let mut remedy = None;
        if !is_last || remediation.remediates_last_failure {
            remedy = self.undo(remediation.strategy, last_good).await?;
        }
        // The count is written after the remedy. Were we cut off between the two, the attempt would
        // be made again.
        self.note(|edit| {
            edit.status.failures = Some(total);
            match action {
                Action::Install => edit.status.install_failures = Some(count),
                Action::Upgrade => edit.status.upgrade_failures = Some(count),
            }
            edit.set(type_, State::False, failure.reason(), failure.message());
            edit.set(READY, State::False, failure.reason(), failure.message());
            match &remedy {
                Some(remedy) => edit.set(REMEDIATED, remedy.state, remedy.reason, &remedy.message),
                None => edit.remove(&[REMEDIATED]),
            }
        })
        .await?;
        let must_reinstall = action == Action::Upgrade && self.storage.current().is_none();
        Ok(if is_last && !must_reinstall {
            self.exhausted(action)
        } else {
            failure
        })
    }

    /// `None` if there is nothing to roll back to.
    async fn undo(
        &mut self,
        strategy: Strategy,
        last_good: Option<i64>,
    ) -> Outcome<Option<Remedy>> {
        let (run, what) = match (strategy, last_good) {
            (Strategy::Uninstall, _) => (
                self.commands.uninstall(),
                "uninstall remediation".to_owned(),
            ),
            (Strategy::Rollback, Some(version)) => {
                let target = self.storage.read(version).await?;
                target.add_values_to(&mut self.desired.mask);
                (
                    self.commands.rollback(version, target.was_server_side()),
                    format!("rollback to revision {version}"),
                )
            }
            (Strategy::Rollback, None) => return Ok(None),
        };
        let (succeeded, failed) = match strategy {
            Strategy::Uninstall => (Reason::UninstallSucceeded, Reason::UninstallFailed),
            Strategy::Rollback => (Reason::RollbackSucceeded, Reason::RollbackFailed),
        };
        let outcome = self.actor.run(run, None, &self.desired.mask).await;
        self.storage.refresh().await?;
        let remedy = match outcome {
            Ok(()) => {
                let message = format!(
                    "Helm {what} succeeded for release {}/{}",
                    self.storage.namespace, self.storage.name
                );
                Remedy {
                    state: State::True,
                    reason: succeeded,
                    message,
                }
            }
            Err(message) => Remedy {
                state: State::False,
                reason: failed,
                message,
            },
        };
        let tone = if remedy.state == State::True {
            Tone::Info
        } else {
            Tone::Error
        };
        self.reconciliation
            .announce(tone, remedy.reason, &remedy.message);
        Ok(Some(remedy))
    }
}
