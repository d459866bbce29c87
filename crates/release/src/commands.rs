//! The helm command lines for a HelmRelease. Helm's defaults are not Flux's, so Flux's are spelled
//! out.

use std::path::Path;
use std::time::Duration;

use api::{ActionOptions, GoDuration, HelmRelease, non_empty};
use aws_lc_rs::digest;

use crate::Action;
use crate::helm::Invocation;
use crate::helm::schema::ChartInfo;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A shorter `timeout` is meant for waiting, and may not even let helm start.
const LEAST_RENDER_TIME: Duration = Duration::from_secs(10);
const DEFAULT_HISTORY: i64 = 5;
const LONGEST_NAME: usize = 53;

/// As helm-controller names the release, with a long name shortened the same way.
pub fn release_name(release: &HelmRelease) -> String {
    let name = match (
        non_empty(&release.spec.release_name),
        non_empty(&release.spec.target_namespace),
    ) {
        (Some(name), _) => name.to_owned(),
        (None, Some(namespace)) => format!("{namespace}-{}", release.name()),
        (None, None) => release.name().to_owned(),
    };
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let hash = hex::encode(digest::digest(&digest::SHA256, name.as_bytes()));
    format!(
        "{}-{hash:.12}",
        &name[..name.floor_char_boundary(LONGEST_NAME - 13)]
    )
}

pub struct Commands<'a> {
    release: &'a HelmRelease,
    is_helm_4: bool,
    pub name: String,
    pub namespace: String,
}

impl<'a> Commands<'a> {
    pub fn new(release: &'a HelmRelease, helm_major_version: u32) -> Self {
        let name = release_name(release);
        let namespace = release.target_namespace().to_owned();
        Self {
            release,
            is_helm_4: helm_major_version >= 4,
            name,
            namespace,
        }
    }

    /// How long helm may take to render the chart. Its own `--timeout` counts only while it waits
    /// for resources.
    pub fn render_time(&self, action: Action) -> Duration {
        let spec = &self.release.spec;
        let options = if action == Action::Install {
            &spec.install
        } else {
            &spec.upgrade
        };
        let timeout = options
            .timeout
            .or(spec.timeout)
            .map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        timeout.max(LEAST_RENDER_TIME)
    }

    fn start(&self, command: &'static str, timeout: Option<GoDuration>) -> Invocation {
        let timeout = timeout
            .or(self.release.spec.timeout)
            .unwrap_or(GoDuration(DEFAULT_TIMEOUT));
        // Helm's timeout is for each step: the hooks before, the wait, and the hooks after.
        let mut run = Invocation::new(
            command,
            &self.name,
            &self.namespace,
            timeout.0 * 3 + Duration::from_secs(120),
        );
        run.flag("timeout", timeout);
        run
    }

    fn waiting(&self, command: &'static str, options: &ActionOptions) -> Invocation {
        let mut run = self.start(command, options.timeout);
        run.switch("no-hooks", options.disable_hooks);
        let is_legacy = self
            .release
            .spec
            .wait_strategy
            .as_ref()
            .is_some_and(|strategy| strategy.name == "legacy");
        match (options.disable_wait, self.is_helm_4) {
            (true, _) => &mut run,
            (false, true) => run.flag("wait", if is_legacy { "legacy" } else { "watcher" }),
            (false, false) => run.switch("wait", true),
        };
        run.switch(
            "wait-for-jobs",
            command != "uninstall" && !options.disable_wait && !options.disable_wait_for_jobs,
        );
        run
    }

    fn applying(
        &self,
        command: &'static str,
        options: &ActionOptions,
        server_side_by_default: bool,
    ) -> Invocation {
        let mut run = self.waiting(command, options);
        let is_server_side = self.is_helm_4
            && options
                .wants_server_side_apply()
                .unwrap_or(server_side_by_default);
        if self.is_helm_4 {
            run.flag("server-side", is_server_side)
                .switch("force-conflicts", is_server_side);
        }
        // As in Flux, `force` applies only client-side.
        run.switch(
            if self.is_helm_4 {
                "force-replace"
            } else {
                "force"
            },
            options.force && !is_server_side,
        );
        if command != "install" {
            run.switch("cleanup-on-fail", options.cleanup_on_fail);
            run.flag(
                "history-max",
                self.release.spec.max_history.unwrap_or(DEFAULT_HISTORY),
            );
        }
        run
    }

    fn releasing(
        &self,
        command: &'static str,
        options: &ActionOptions,
        chart: &Path,
        server_side: bool,
    ) -> Invocation {
        let mut run = self.applying(command, options, server_side);
        run.switch("take-ownership", !options.disable_take_ownership);
        run.switch(
            "disable-openapi-validation",
            options.disable_open_api_validation,
        );
        run.switch("skip-schema-validation", options.disable_schema_validation)
            .switch("hide-notes", true);
        run.operands.push(chart.into());
        run
    }

    fn skips_crds(&self) -> bool {
        let options = &self.release.spec.install;
        options
            .crds
            .as_deref()
            .map_or(options.skip_crds, |policy| policy == "Skip")
    }

    /// `has_history`: the name belongs to an uninstalled release whose history was kept.
    pub fn install(&self, chart: &Path, info: &ChartInfo, has_history: bool) -> Invocation {
        let options = &self.release.spec.install;
        // Server-side, helm would replace a CRD that exists. Flux only creates the missing ones.
        let creates_crds = info.has_crds && !self.skips_crds();
        let mut run = self.releasing("install", options, chart, !creates_crds);
        run.switch("replace", options.replace || has_history)
            .switch("skip-crds", self.skips_crds());
        // Without a target, the namespace is the HelmRelease's own, and a tenant may not be allowed
        // to try.
        run.switch(
            "create-namespace",
            options.create_namespace && non_empty(&self.release.spec.target_namespace).is_some(),
        );
        run
    }

    /// `was_server_side`: how the last revision was applied.
    pub fn upgrade(&self, chart: &Path, was_server_side: bool) -> Invocation {
        let mut run = self.releasing(
            "upgrade",
            &self.release.spec.upgrade,
            chart,
            was_server_side,
        );
        run.switch("reset-values", true);
        run
    }

    pub fn rollback(&self, version: i64, was_server_side: bool) -> Invocation {
        let mut run = self.applying("rollback", &self.release.spec.rollback, was_server_side);
        run.operands.push(version.to_string().into());
        run
    }

    pub fn uninstall(&self) -> Invocation {
        let options = &self.release.spec.uninstall;
        let mut run = self.waiting("uninstall", options);
        run.switch("keep-history", options.keep_history)
            .switch("ignore-not-found", true);
        run.flag(
            "cascade",
            options
                .deletion_propagation
                .as_deref()
                .unwrap_or("background"),
        );
        run
    }

    pub fn test(&self) -> Invocation {
        let options = &self.release.spec.test;
        let mut run = self.start("test", options.timeout);
        for filter in &options.filters {
            // The flag is read as CSV, so quotes keep a comma from starting another filter.
            run.flag(
                "filter",
                format!(
                    "\"{}name={}\"",
                    if filter.exclude { "!" } else { "" },
                    filter.name.replace('"', "\"\"")
                ),
            );
        }
        run
    }

    /// Renders what [`install`](Self::install) would apply.
    pub fn template(&self, chart: &Path) -> Invocation {
        let options = &self.release.spec.install;
        let mut run = Invocation::new(
            "template",
            &self.name,
            &self.namespace,
            self.render_time(Action::Install),
        );
        run.switch("skip-schema-validation", options.disable_schema_validation)
            .switch("no-hooks", options.disable_hooks);
        run.operands.push(chart.into());
        run
    }
}
