//! The fields that the CRD patch adds. Their doc comments are the CRD's descriptions.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::SourceKind;

/// Only its schema is used; [`Spec`](crate::Spec) holds the same fields beside Flux's own.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpecExtension {
    /// Unencrypted values files, found as valuesFilesEncrypted are, and merged before them.
    #[schemars(with = "Vec<FilePath>", length(min = 1, max = 64))]
    pub values_files_plain: Vec<String>,
    /// SOPS-encrypted values files (YAML or JSON), merged in order. Paths start at the chart root,
    /// or at the root of valuesFilesSourceRef. They stand where their Secret stands in valuesFrom,
    /// or first.
    #[schemars(with = "Vec<FilePath>", length(min = 1, max = 64))]
    pub values_files_encrypted: Vec<String>,
    /// The source that holds the files, when they are not in the chart.
    pub values_files_source_ref: Option<FilesSourceRef>,
    /// The keys that decrypt the files, as on a Kustomization.
    pub decryption: Option<Decryption>,
    /// Values files whose `<path:...>` placeholders are resolved. Merged after
    /// valuesFilesEncrypted.
    pub values_references: Option<ValuesReferences>,
    /// Written by flux-sops 0.1. Later versions remove it.
    pub values_binding: Option<ValuesBinding>,
}

#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatusExtension {
    /// What flux-sops last decrypted. Holds no value, and no plain hash of one.
    pub encrypted_values: Option<EncryptedValuesStatus>,
}

struct FilePath;

impl JsonSchema for FilePath {
    fn schema_name() -> Cow<'static, str> {
        "FilePath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "minLength": 1,
            "maxLength": 1024,
            "x-kubernetes-validations": [{
                "rule": "!self.matches('^/|(^|/)[.][.](/|$)|^[./ ]*$')",
                "message": "must be a file's relative path, free of '..'; for a file outside the chart, set valuesFilesSourceRef",
            }],
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct FilesSourceRef {
    #[schemars(with = "String", extend("enum" = ["GitRepository", "OCIRepository", "Bucket", "ExternalArtifact"]))]
    pub kind: SourceKind,
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Defaults to the HelmRelease's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decryption {
    #[schemars(extend("enum" = ["sops"]))]
    pub provider: String,
    /// A Secret in the HelmRelease's namespace, with keys (`*.agekey`, `*.asc`) or credentials
    /// (`sops.*`).
    pub secret_ref: Option<LocalRef>,
    /// A ServiceAccount whose token is exchanged with AWS, GCP, Azure or Vault.
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesReferences {
    /// Plain or SOPS-encrypted values files, merged in order.
    #[schemars(with = "Vec<FilePath>", length(min = 1, max = 64))]
    pub files: Vec<String>,
    /// A Secret in the HelmRelease's namespace, with argocd-vault-plugin's settings (AVP_TYPE and
    /// the rest).
    pub secret_ref: LocalRef,
    /// The ServiceAccount that logs in. Defaults to the HelmRelease's serviceAccountName.
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ValuesBinding {
    pub token: String,
    pub generation: Option<i64>,
    pub chart_revision: String,
    pub chart_revision_digest: String,
    pub chart: String,
    pub files: Vec<String>,
    pub source: String,
    pub reference_files: Vec<String>,
    pub reference_secret: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EncryptedValuesStatus {
    /// `flux` or `helm`.
    pub delivery: Option<String>,
    /// The files that were last decrypted, in order.
    pub files: Option<Vec<String>>,
    /// The revision of the artifact that held them.
    pub revision: Option<String>,
    /// The source of that artifact.
    pub source: Option<String>,
    /// The digest of that artifact.
    pub artifact_digest: Option<String>,
    /// A hash of the files as the artifact has them, which is encrypted.
    pub files_digest: Option<String>,
    /// The Kustomization whose commits the release follows, as NAMESPACE/NAME. Absent if it follows
    /// none.
    pub kustomization: Option<String>,
    /// The commit, or other source revision, at which the release last changed.
    pub published_revision: Option<String>,
    /// The same, if the release follows a Kustomization.
    pub applied_revision: Option<String>,
    /// Written by flux-sops 0.1.
    pub applied_at: Option<String>,
    /// The revision of the chart that they were decrypted for.
    pub chart_revision: Option<String>,
    /// The digest of that chart's artifact.
    pub chart_digest: Option<String>,
    /// Written by flux-sops 0.1.
    pub chart_folder_digest: Option<String>,
    /// Written by flux-sops 0.1.
    pub token: Option<String>,
    /// Written by flux-sops 0.1.
    pub observed_inputs: Option<String>,
    /// Written by flux-sops 0.1.
    pub last_alert: Option<String>,
    /// Warnings about the values or the chart.
    pub warnings: Option<Vec<String>>,
}
