//! The fields that flux-sops adds to a HelmRelease, the Flux types that it reads, and its status
//! words.

pub mod conditions;
pub mod crd;
mod extension;
mod flux;
mod meta;
pub mod names;
pub mod schema;
mod sops_secret;
mod source_kind;
mod values_annotation;

pub use extension::{
    Decryption, EncryptedValuesStatus, FilesSourceRef, LocalRef, SpecExtension, StatusExtension,
    ValuesBinding, ValuesReferences,
};
pub use flux::applier::{ApplierRef, applier_of, is_skipped_by_kustomization, is_written_by_flux};
pub use flux::chart_template::{ChartTemplate, ChartTemplateMetadata, TemplateSpec};
pub use flux::duration::GoDuration;
pub use flux::kustomization::Kustomization;
pub use flux::options::{
    ActionOptions, Remediation, ServerSideApply, TestFilter, TestOptions, WaitStrategy,
};
pub use flux::release::{Dependency, HelmRelease, Spec, ValuesFrom, non_empty};
pub use flux::source::{
    ChartSpec, Source, SourceArtifact, SourceRef, SourceSpec, SourceStatus, Verify,
};
pub use flux::status::{
    HistoryEntry, Status, find_condition, is_condition_false, is_condition_true,
};
pub use sops_secret::{SopsSecret, SopsSecretStatus, sops_secret_message};
pub use source_kind::SourceKind;
pub use values_annotation::annotation_content;
