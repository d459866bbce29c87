//! The fields that flux-sops adds to a HelmRelease, the Flux types that it reads, and its status words.

mod applier;
pub mod conditions;
pub mod crd;
mod duration;
mod extension;
mod kustomization;
mod meta;
pub mod names;
mod options;
mod release;
pub mod schema;
mod sops_secret;
mod source;
mod source_kind;
mod status;
mod values_annotation;

pub use applier::{ApplierRef, applier_of, is_skipped_by_kustomization, is_written_by_flux};
pub use duration::GoDuration;
pub use extension::{
    Decryption, EncryptedValuesStatus, FilesSourceRef, LocalRef, SpecExtension, StatusExtension, ValuesBinding,
    ValuesReferences,
};
pub use kustomization::Kustomization;
pub use options::{ActionOptions, Remediation, ServerSideApply, TestFilter, TestOptions, WaitStrategy};
pub use release::{ChartTemplate, ChartTemplateMetadata, Dependency, HelmRelease, Spec, ValuesFrom, non_empty};
pub use sops_secret::{SopsSecret, SopsSecretStatus, sops_secret_message};
pub use source::{ChartSpec, Source, SourceArtifact, SourceRef, SourceSpec, SourceStatus, Verify};
pub use source_kind::SourceKind;
pub use status::{HistoryEntry, Status, find_condition, is_condition_false, is_condition_true};
pub use values_annotation::annotation_content;
