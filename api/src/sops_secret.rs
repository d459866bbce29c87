//! sops-secrets-operator's SopsSecret.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Deserialize)]
pub struct SopsSecret {
    #[serde(deserialize_with = "crate::meta::lean")]
    pub metadata: ObjectMeta,
    /// Left as text until it is decrypted.
    pub spec: Option<Box<RawValue>>,
    pub sops: Option<Box<RawValue>>,
    #[serde(default)]
    pub status: SopsSecretStatus,
}

crate::meta::resource!(
    SopsSecret,
    NamespaceResourceScope,
    (),
    "isindir.github.com",
    "v1alpha3",
    |_| "SopsSecret",
    |_| "sopssecrets"
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SopsSecretStatus {
    pub observed_generation: Option<i64>,
    /// One of [`sops_secret_message`].
    pub message: String,
    pub conditions: Vec<Condition>,
}

/// The values of `status.message`, exactly as sops-secrets-operator writes them.
pub mod sops_secret_message {
    pub const HEALTHY: &str = "Healthy";
    pub const DECRYPTION_ERROR: &str = "Decryption error";
    pub const SUSPENDED: &str = "Reconciliation is suspended";
    pub const NOT_OWNED: &str = "Child secret is not owned by controller error";
    pub const UPDATE_ERROR: &str = "Child secret update error";
    pub const CREATION_ERROR: &str = "New child secret creation error";
    pub const UNKNOWN_ERROR: &str = "Unknown Error";
}
