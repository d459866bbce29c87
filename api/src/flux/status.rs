//! The parts of a HelmRelease's status that we read or write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use crate::EncryptedValuesStatus;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub encrypted_values: Option<EncryptedValuesStatus>,
    pub conditions: Vec<Condition>,

    // In `flux` delivery the rest is helm-controller's.
    pub observed_generation: Option<i64>,
    pub helm_chart: Option<String>,
    pub storage_namespace: Option<String>,
    pub history: Vec<HistoryEntry>,
    pub failures: Option<i64>,
    pub install_failures: Option<i64>,
    pub upgrade_failures: Option<i64>,
    pub last_attempted_generation: Option<i64>,
    pub last_attempted_revision: Option<String>,
    pub last_attempted_revision_digest: Option<String>,
    pub last_attempted_config_digest: Option<String>,
    pub last_attempted_release_action: Option<String>,
    pub last_handled_reconcile_at: Option<String>,
    pub last_handled_force_at: Option<String>,
    pub last_handled_reset_at: Option<String>,
}

/// One revision of the Helm release, newest first in `history`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HistoryEntry {
    pub name: String,
    pub namespace: String,
    pub version: i64,
    pub status: String,
    pub chart_name: String,
    pub chart_version: String,
    pub app_version: String,
    pub digest: String,
    pub config_digest: String,
    pub first_deployed: String,
    pub last_deployed: String,
}

pub fn find_condition<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

pub fn is_condition_true(conditions: &[Condition], type_: &str) -> bool {
    find_condition(conditions, type_).is_some_and(|condition| condition.status == "True")
}

pub fn is_condition_false(conditions: &[Condition], type_: &str) -> bool {
    find_condition(conditions, type_).is_some_and(|condition| condition.status == "False")
}
