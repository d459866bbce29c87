//! The constraints on our fields. The chart's policy enforces the same ones, but it can be absent.

use api::names::{LONGEST_RELEASE_NAME, VALUES_SECRET_SUFFIX};
use api::{HelmRelease, SourceKind};
use values::paths::normalize;

const MOST_FILES: usize = 64;
const LONGEST_PATH: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_NAMESPACE: usize = 63;

/// The first field that is wrong.
pub struct FieldFault {
    /// Its path, with dots.
    pub field: &'static str,
    /// It names the field and the remedy.
    pub message: String,
}

fn fault(field: &'static str, message: impl Into<String>) -> Result<(), FieldFault> {
    Err(FieldFault {
        field,
        message: message.into(),
    })
}

pub fn validate(release: &HelmRelease) -> Result<(), FieldFault> {
    let spec = &release.spec;
    if let Some(cause) = &spec.unreadable {
        return fault("spec", format!("cannot read {cause}; correct the field"));
    }
    if spec.has_values_files_plain {
        validate_files("spec.valuesFilesPlain", &spec.values_files_plain)?;
    }
    if spec.has_values_files_encrypted {
        validate_files("spec.valuesFilesEncrypted", &spec.values_files_encrypted)?;
        if spec.decryption.is_none() {
            let message = "spec.valuesFilesEncrypted needs spec.decryption, with provider: sops and a secretRef";
            return fault("spec.valuesFilesEncrypted", message);
        }
    }
    if let Some(decryption) = &spec.decryption {
        if decryption.provider != "sops" {
            let message = "spec.decryption.provider: Unsupported value; it must be sops";
            return fault("spec.decryption.provider", message);
        }
        let secret = decryption.secret_ref.as_ref().map(|secret| &secret.name);
        validate_name("spec.decryption.secretRef.name", secret, LONGEST_NAME)?;
        validate_name(
            "spec.decryption.serviceAccountName",
            decryption.service_account_name.as_ref(),
            LONGEST_NAME,
        )?;
    }
    if let Some(source) = &spec.values_files_source_ref {
        if matches!(
            source.kind,
            SourceKind::HelmChart | SourceKind::HelmRepository
        ) {
            let message = "spec.valuesFilesSourceRef.kind: Unsupported value; it must be GitRepository, \
                           OCIRepository, Bucket or ExternalArtifact";
            return fault("spec.valuesFilesSourceRef.kind", message);
        }
        validate_name(
            "spec.valuesFilesSourceRef.name",
            Some(&source.name),
            LONGEST_NAME,
        )?;
        validate_name(
            "spec.valuesFilesSourceRef.namespace",
            source.namespace.as_ref(),
            LONGEST_NAMESPACE,
        )?;
    }
    if let Some(references) = &spec.values_references {
        validate_files("spec.valuesReferences.files", &references.files)?;
        validate_name(
            "spec.valuesReferences.secretRef.name",
            Some(&references.secret_ref.name),
            LONGEST_NAME,
        )?;
        let account = references.service_account_name.as_ref();
        validate_name(
            "spec.valuesReferences.serviceAccountName",
            account,
            LONGEST_NAME,
        )?;
    }
    if spec.upgrade.preserve_values {
        let message = "spec.upgrade.preserveValues would bring old secrets back; remove it";
        return fault("spec.upgrade.preserveValues", message);
    }
    if release.name().len() > LONGEST_RELEASE_NAME {
        let message = format!(
            "the name must leave room for {VALUES_SECRET_SUFFIX}: {LONGEST_RELEASE_NAME} characters at most"
        );
        return fault("metadata.name", message);
    }
    Ok(())
}

fn validate_files(field: &'static str, paths: &[String]) -> Result<(), FieldFault> {
    if !(1..=MOST_FILES).contains(&paths.len()) {
        let message = format!("{field} must list at least 1 file, and at most {MOST_FILES}");
        return fault(field, message);
    }
    for path in paths {
        validate_name(field, Some(path), LONGEST_PATH)
            .or_else(|wrong| fault(field, format!("each path in {}", wrong.message)))?;
        if normalize(path).is_none() {
            let message = format!(
                "each path in {field} must be a file's relative path, free of '..'; for a file outside the chart, set \
                 valuesFilesSourceRef"
            );
            return fault(field, message);
        }
    }
    Ok(())
}

fn validate_name(
    field: &'static str,
    name: Option<&String>,
    longest: usize,
) -> Result<(), FieldFault> {
    match name {
        Some(name) if !(1..=longest).contains(&name.chars().count()) => fault(
            field,
            format!("{field} must have at least 1 character, and at most {longest}"),
        ),
        _ => Ok(()),
    }
}
