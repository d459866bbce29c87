//! Brings a Helm release to the desired chart and values: install or upgrade, test, and remediation.

use api::conditions::{READY, RECONCILING, RELEASED, REMEDIATED, STALLED, TEST_SUCCESS, reason};
use api::names::{DIGEST_LABEL, FORCE_ANNOTATION, OWNER_LABEL, RESET_ANNOTATION};
use api::{Remediation, find_condition};

use super::commands::Commands;
use super::desired::Desired;
use super::runner::Actor;
use super::storage::Storage;
use super::{acknowledge_request, owner_label, pending_request, with_storage};
use crate::decrypt::Record;
use crate::events::Tone;
use crate::failure::{Failure, Outcome};
use crate::status::{Edit, Pass};

pub(super) struct Attempt<'a> {
    pub pass: &'a mut Pass,
    pub actor: &'a Actor<'a>,
    pub commands: Commands<'a>,
    pub storage: Storage,
    pub desired: Desired,
    pub record: &'a Record<'a>,
}

impl Attempt<'_> {
    /// On success, the status records `inputs` as settled.
    pub async fn run(&mut self, inputs: &str) -> Outcome<()> {
        let was_server_side = self.clear_leftovers().await?;
        let (release, status) = (self.pass.release.clone(), self.pass.status().clone());
        let is_forced = pending_request(&release, FORCE_ANNOTATION, &status.last_handled_force_at).is_some();
        let is_reset = pending_request(&release, RESET_ANNOTATION, &status.last_handled_reset_at).is_some();
        let is_same_target = status.last_attempted_config_digest == Some(self.config_digest());
        let is_retry = is_same_target
            && status.last_attempted_generation == release.metadata.generation
            && !is_forced
            && !is_reset;

        // A revision that the history lacks is ours only if a pass was cut off; otherwise someone ran helm by hand.
        let was_cut_off = is_same_target
            && find_condition(&status.conditions, RECONCILING).is_some_and(|busy| busy.reason == reason::PROGRESSING);
        let is_released = !is_forced
            && self.storage.current().is_some_and(|current| {
                let is_recorded = status.history.first().is_none_or(|last| last.version == current.version);
                current.status == "deployed"
                    && current.digest() == Some(&self.desired.digest)
                    && (is_recorded || was_cut_off)
            });
        // After an upgrade was remedied by an uninstall, the install's retries are the ones that count.
        let was_install =
            status.last_attempted_release_action.as_deref() == Some("install") || self.storage.current().is_none();
        if is_retry && self.is_exhausted(was_install) {
            return Err(self.exhausted(was_install));
        }
        let is_install = if is_released { was_install } else { self.storage.current().is_none() };
        let tests = find_condition(&status.conditions, TEST_SUCCESS);
        let is_tested = !release.spec.test.enable
            || tests.is_some_and(|tests| tests.status == "True" || self.ignores_test_failures(is_install));

        let is_idle = is_released && is_tested;
        if !is_idle || !is_retry {
            self.begin(is_install, is_retry, is_released, is_idle).await?;
        }
        let last_good = self.last_good(usize::from(is_released)).await?;
        if !is_released {
            self.release(is_install, last_good, was_server_side).await?;
        }
        let reason = if is_install { reason::INSTALL_SUCCEEDED } else { reason::UPGRADE_SUCCEEDED };
        let message = self.describe(if is_install { "install succeeded" } else { "upgrade succeeded" });
        if !is_released {
            self.pass.announce(Tone::Info, reason, &message);
        }
        let has_tests = release.spec.test.enable;
        let mark_released = |edit: &mut Edit<'_>| {
            edit.set(RELEASED, Some(true), reason, &message);
            edit.remove(if has_tests { &[REMEDIATED] } else { &[REMEDIATED, TEST_SUCCESS] });
        };
        if has_tests && !(is_released && is_tested) {
            self.note(mark_released).await?;
            self.test(is_install, last_good).await?;
        }
        let (record, settled) =
            (self.record, with_storage(inputs, self.storage.latest().map(|latest| latest.resource_version)));
        self.note(|edit| {
            mark_released(edit);
            record.write(edit);
            edit.ours().observed_inputs = Some(settled.clone());
            edit.status.observed_generation = release.metadata.generation;
            edit.remove(&[RECONCILING, STALLED]);
            match find_condition(&edit.status.conditions, TEST_SUCCESS).filter(|tests| tests.status == "True").cloned()
            {
                Some(tests) => edit.set(READY, Some(true), &tests.reason, &tests.message),
                None => edit.set(READY, Some(true), reason, &message),
            }
            acknowledge_request(&release, edit);
        })
        .await
    }

    /// What a rollback would go to, past the `skipped` newest revisions.
    async fn last_good(&self, skipped: usize) -> Outcome<Option<i64>> {
        let minds_tests = self.pass.release.spec.test.enable && !self.ignores_test_failures(false);
        for revision in self.storage.revisions.iter().skip(skipped) {
            let was_deployed = matches!(revision.status.as_str(), "deployed" | "superseded");
            if was_deployed && !(minds_tests && self.storage.read(revision.version).await?.has_failed_tests()) {
                return Ok(Some(revision.version));
            }
        }
        Ok(None)
    }

    fn config_digest(&self) -> String {
        format!("hmac-sha256:{}", self.desired.digest)
    }

    /// In helm-controller's words, which alerts may match.
    fn describe(&self, what: &str) -> String {
        let (storage, chart) = (&self.storage, &self.desired.chart);
        let version = storage.latest().map(|latest| format!(".v{}", latest.version)).unwrap_or_default();
        format!(
            "Helm {what} for release {}/{}{version} with chart {}@{}",
            storage.namespace, storage.name, chart.name, chart.version
        )
    }

    /// Edits the status, and brings its history up to date.
    async fn note(&mut self, edit: impl Fn(&mut Edit<'_>)) -> Outcome<()> {
        let history = self.storage.history(&self.pass.status().history).await?;
        self.pass
            .update_status(|status| {
                status.status.history = history.clone();
                edit(status);
            })
            .await
    }

    /// Finishes what a killed helm left, and removes a release of another chart, as Flux does.
    /// Returns whether the current revision was applied server-side.
    async fn clear_leftovers(&mut self) -> Outcome<bool> {
        let Some(current) = self.storage.current().cloned() else { return Ok(false) };
        if current.status.starts_with("pending-") {
            self.storage.unlock(current.version).await?;
            let message = format!("revision {} was left {}, and is now marked failed", current.version, current.status);
            self.pass.announce(Tone::Info, reason::PENDING_RELEASE, &message);
        }
        let stored = self.storage.read(current.version).await?;
        stored.add_values_to(&mut self.desired.mask);
        let keeps_release =
            self.pass.release.spec.upgrade.chart_name_change_strategy.as_deref() == Some("InPlaceUpdate");
        if current.status == "uninstalling" || (stored.chart_name() != self.desired.chart.name && !keeps_release) {
            self.require_renderable().await?;
            let outcome = self.actor.run(self.commands.uninstall(), None, &self.desired.mask).await;
            outcome.map_err(|message| Failure::retry(reason::UNINSTALL_FAILED, message))?;
            self.storage.refresh().await?;
        }
        Ok(stored.was_server_side())
    }

    /// Before a release is uninstalled to make way, its successor must at least render.
    pub async fn require_renderable(&self) -> Outcome<()> {
        let mut render = self.commands.template(self.desired.chart_file.path());
        render.flag("dry-run", "server").switch("take-ownership", true);
        let outcome = self.actor.run(render, Some(&self.desired.values), &self.desired.mask).await;
        outcome.map_err(|message| {
            Failure::retry(
                reason::INSTALL_FAILED,
                format!("the old release stays, as the new one does not render: {message}"),
            )
        })
    }

    async fn begin(&mut self, is_install: bool, is_retry: bool, is_released: bool, is_idle: bool) -> Outcome<()> {
        let (release, digest, record) = (self.pass.release.clone(), self.config_digest(), self.record);
        let (version, namespace) = (self.desired.chart.version.clone(), self.storage.namespace.clone());
        let action = if is_install { "install" } else { "upgrade" };
        let message = format!("Running '{}' action", if is_released { "test" } else { action });
        let is_current = |latest: &api::HelmRelease| latest.metadata.generation == release.metadata.generation;
        self.pass
            .update_status_if(is_current, |edit| {
                record.write(edit);
                let status = &mut *edit.status;
                if !is_retry {
                    (status.failures, status.install_failures, status.upgrade_failures) = (None, None, None);
                }
                status.storage_namespace = Some(namespace.clone());
                status.last_attempted_generation = release.metadata.generation;
                status.last_attempted_revision = Some(version.clone());
                status.last_attempted_config_digest = Some(digest.clone());
                status.last_attempted_release_action = Some(action.into());
                for (name, handled) in [
                    (FORCE_ANNOTATION, &mut status.last_handled_force_at),
                    (RESET_ANNOTATION, &mut status.last_handled_reset_at),
                ] {
                    *handled = pending_request(&release, name, handled).or(handled.take());
                }
                if !is_idle {
                    edit.ours().observed_inputs = None;
                    edit.remove(&[STALLED, TEST_SUCCESS]);
                    edit.set(RECONCILING, Some(true), reason::PROGRESSING, &message);
                    edit.set(READY, None, reason::PROGRESSING, &message);
                }
            })
            .await
    }

    async fn release(&mut self, is_install: bool, last_good: Option<i64>, was_server_side: bool) -> Outcome<()> {
        let (chart, version_before) =
            (self.desired.chart_file.path(), self.storage.latest().map(|latest| latest.version));
        let mut run = match self.storage.current() {
            None => self.commands.install(chart, version_before.is_some()),
            Some(_) => self.commands.upgrade(chart, was_server_side),
        };
        if let Some(version) = last_good.filter(|version| Some(*version) != version_before) {
            self.storage.read(version).await?.add_values_to(&mut self.desired.mask);
        }
        run.flag(
            "labels",
            format!("{DIGEST_LABEL}={},{OWNER_LABEL}={}", self.desired.digest, owner_label(&self.pass.release)),
        );
        let outcome = self.actor.run(run, Some(&self.desired.values), &self.desired.mask).await;
        self.storage.refresh().await?;
        let Err(message) = outcome else { return Ok(()) };
        let failure = Failure::retry(if is_install { reason::INSTALL_FAILED } else { reason::UPGRADE_FAILED }, message);
        // As in Flux, a failure that stored no revision changed nothing, and counts against no limit. One that left
        // its revision pending lost its helm or its API server, which says nothing about the release.
        let stored = self.storage.latest().filter(|latest| Some(latest.version) != version_before);
        if stored.is_none_or(|latest| latest.status.starts_with("pending-")) {
            return Err(failure);
        }
        Err(self.remediate(RELEASED, failure, is_install, last_good).await?)
    }

    async fn test(&mut self, is_install: bool, last_good: Option<i64>) -> Outcome<()> {
        let outcome = self.actor.run(self.commands.test(), None, &self.desired.mask).await;
        self.storage.refresh().await?;
        match outcome {
            Ok(()) => {
                let message = self.describe("test succeeded");
                self.pass.announce(Tone::Info, reason::TEST_SUCCEEDED, &message);
                self.note(|edit| edit.set(TEST_SUCCESS, Some(true), reason::TEST_SUCCEEDED, &message)).await
            }
            Err(message) if self.ignores_test_failures(is_install) => {
                self.pass.announce(Tone::Error, reason::TEST_FAILED, &message);
                self.note(|edit| edit.set(TEST_SUCCESS, Some(false), reason::TEST_FAILED, &message)).await
            }
            Err(message) => Err(self
                .remediate(TEST_SUCCESS, Failure::retry(reason::TEST_FAILED, message), is_install, last_good)
                .await?),
        }
    }

    fn remediation(&self, is_install: bool) -> &Remediation {
        let spec = &self.pass.release.spec;
        if is_install { &spec.install.remediation } else { &spec.upgrade.remediation }
    }

    fn ignores_test_failures(&self, is_install: bool) -> bool {
        self.remediation(is_install).ignore_test_failures.unwrap_or(self.pass.release.spec.test.ignore_failures)
    }

    fn failures(&self, is_install: bool) -> i64 {
        if is_install { self.pass.status().install_failures } else { self.pass.status().upgrade_failures }.unwrap_or(0)
    }

    fn is_exhausted(&self, is_install: bool) -> bool {
        (0..self.failures(is_install)).contains(&self.remediation(is_install).retries)
    }

    fn exhausted(&self, is_install: bool) -> Failure {
        let (action, count) = (if is_install { "install" } else { "upgrade" }, self.failures(is_install));
        let remedy = "change the chart or values, or run `flux reconcile hr --reset`";
        Failure::stall(reason::RETRIES_EXCEEDED, format!("Failed to {action} after {count} attempt(s); {remedy}"))
    }

    /// Counts a failure, shows it in the condition `type_`, and rolls back or uninstalls if the spec says so.
    async fn remediate(
        &mut self,
        type_: &str,
        failure: Failure,
        is_install: bool,
        last_good: Option<i64>,
    ) -> Outcome<Failure> {
        self.pass.announce(Tone::Error, failure.reason, &failure.message);
        let (count, total) = (self.failures(is_install) + 1, self.pass.status().failures.unwrap_or(0) + 1);
        let remediation = self.remediation(is_install).clone();
        let is_last = (0..count).contains(&remediation.retries);
        let mut remedy = None;
        if !is_last || remediation.remediate_last_failure.unwrap_or(!is_install && remediation.retries > 0) {
            remedy = self.undo(is_install || remediation.strategy.as_deref() == Some("uninstall"), last_good).await?;
        }
        // The count is written after the remedy. Were we cut off between the two, the attempt would be made again.
        self.note(|edit| {
            edit.status.failures = Some(total);
            *(if is_install { &mut edit.status.install_failures } else { &mut edit.status.upgrade_failures }) =
                Some(count);
            edit.set(type_, Some(false), failure.reason, &failure.message);
            edit.set(READY, Some(false), failure.reason, &failure.message);
            match &remedy {
                Some((has_worked, reason, message)) => edit.set(REMEDIATED, Some(*has_worked), reason, message),
                None => edit.remove(&[REMEDIATED]),
            }
        })
        .await?;
        let must_reinstall = !is_install && self.storage.current().is_none();
        Ok(if is_last && !must_reinstall { self.exhausted(is_install) } else { failure })
    }

    /// Whether it worked, with a reason and a message. `None` if there is nothing to roll back to.
    async fn undo(
        &mut self,
        by_uninstall: bool,
        last_good: Option<i64>,
    ) -> Outcome<Option<(bool, &'static str, String)>> {
        let (run, what, succeeded, failed) = match last_good {
            _ if by_uninstall => (
                self.commands.uninstall(),
                "uninstall remediation succeeded".to_owned(),
                reason::UNINSTALL_SUCCEEDED,
                reason::UNINSTALL_FAILED,
            ),
            Some(version) => {
                let target = self.storage.read(version).await?;
                target.add_values_to(&mut self.desired.mask);
                let run = self.commands.rollback(version, target.was_server_side());
                (
                    run,
                    format!("rollback to revision {version} succeeded"),
                    reason::ROLLBACK_SUCCEEDED,
                    reason::ROLLBACK_FAILED,
                )
            }
            None => return Ok(None),
        };
        let outcome = self.actor.run(run, None, &self.desired.mask).await;
        self.storage.refresh().await?;
        let (has_worked, reason, message) = match outcome {
            Ok(()) => {
                (true, succeeded, format!("Helm {what} for release {}/{}", self.storage.namespace, self.storage.name))
            }
            Err(message) => (false, failed, message),
        };
        self.pass.announce(if has_worked { Tone::Info } else { Tone::Error }, reason, &message);
        Ok(Some((has_worked, reason, message)))
    }
}

/// Whether a failure comes from helm's own work, and so says nothing against the values.
pub(super) fn is_about_release(failure: &Failure) -> bool {
    use reason::{INSTALL_FAILED, RETRIES_EXCEEDED, TEST_FAILED, UNINSTALL_FAILED, UPGRADE_FAILED};
    [INSTALL_FAILED, UPGRADE_FAILED, TEST_FAILED, UNINSTALL_FAILED, RETRIES_EXCEEDED].contains(&failure.reason)
}

/// Whether the release has used up its retries.
pub(super) fn is_given_up(status: &api::Status) -> bool {
    find_condition(&status.conditions, STALLED).is_some_and(|stalled| stalled.reason == reason::RETRIES_EXCEEDED)
}
