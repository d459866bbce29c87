//! Flux's options for Helm's actions, as far as `helm` delivery reads them.

use serde::Deserialize;

use crate::GoDuration;

/// `spec.install`, `spec.upgrade`, `spec.rollback` and `spec.uninstall`. The CRD decides which
/// field goes where.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionOptions {
    pub timeout: Option<GoDuration>,
    pub remediation: Remediation,
    pub disable_take_ownership: bool,
    pub disable_wait: bool,
    pub disable_wait_for_jobs: bool,
    pub disable_hooks: bool,
    #[serde(rename = "disableOpenAPIValidation")]
    pub disable_open_api_validation: bool,
    pub disable_schema_validation: bool,
    pub replace: bool,
    #[serde(rename = "skipCRDs")]
    pub skip_crds: bool,
    pub crds: Option<String>,
    pub create_namespace: bool,
    pub force: bool,
    pub preserve_values: bool,
    pub cleanup_on_fail: bool,
    pub keep_history: bool,
    pub deletion_propagation: Option<String>,
    pub chart_name_change_strategy: Option<String>,
    pub server_side_apply: Option<ServerSideApply>,
}

/// A switch for an install; `enabled`, `disabled` or `auto` for an upgrade or rollback.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum ServerSideApply {
    Switch(bool),
    Mode(String),
}

impl ActionOptions {
    /// `None` leaves it to the release's last apply method.
    pub fn wants_server_side_apply(&self) -> Option<bool> {
        match self.server_side_apply.as_ref()? {
            ServerSideApply::Switch(is_on) => Some(*is_on),
            ServerSideApply::Mode(mode) => (mode != "auto").then_some(mode == "enabled"),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Remediation {
    /// Negative for no end.
    pub retries: i64,
    pub ignore_test_failures: Option<bool>,
    pub remediate_last_failure: Option<bool>,
    pub strategy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TestOptions {
    pub enable: bool,
    pub timeout: Option<GoDuration>,
    pub ignore_failures: bool,
    pub filters: Vec<TestFilter>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TestFilter {
    pub name: String,
    pub exclude: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WaitStrategy {
    pub name: String,
}
