//! What our Secret is to hold, and whether it has to be written.

use crate::helmrelease::decryption::decrypt::Decrypted;
use crate::helmrelease::decryption::files;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Delivered;
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::watched::inputs::values_secret;
use crate::runtime::cache::store::version_of;
use crate::runtime::{Failure, Outcome};
use api::conditions::Reason;
use api::names::VALUES_KEY;
use document::Map;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use std::collections::BTreeMap;
use values::mask::Mask;

/// What a Secret holds.
const VALUES_BYTES: usize = 1 << 20;

/// What our Secret is to hold. `keys` is the version of the keys that opened the files.
pub(super) enum Content {
    AsPublished { keys: String },
    Decrypted { decrypted: Decrypted, keys: String },
}

/// What is to become of our Secret.
pub(super) struct SecretPlan {
    pub existing: Option<Secret>,
    /// `None` if it is right as it is.
    pub wanted: Option<Secret>,
    pub has_new_values: bool,
    /// `None` if they stay as they are.
    pub warnings: Option<Vec<String>>,
    pub delivered: Delivered,
}

pub(super) async fn plan_secret(
    reconciliation: &Reconciliation,
    pairing: &Pairing,
    content: Content,
) -> Outcome<SecretPlan> {
    let release = &reconciliation.release;
    let known_version = reconciliation
        .runtime()
        .store
        .version(&values_secret(release));
    let (decrypted, keys) = match content {
        Content::Decrypted { decrypted, keys } => (decrypted, keys),
        Content::AsPublished { keys } => {
            let warnings = if pairing.is_news {
                Some(warnings_for_published(reconciliation, known_version).await?)
            } else {
                None
            };
            let delivered = Delivered {
                keys,
                secret_version: known_version,
            };
            return Ok(SecretPlan {
                existing: None,
                wanted: None,
                has_new_values: false,
                warnings,
                delivered,
            });
        }
    };
    let data = BTreeMap::from([(
        VALUES_KEY.to_owned(),
        ByteString(as_yaml(&decrypted.values)?),
    )]);
    if release.spec.values_references.is_some() {
        files::keep(reconciliation, pairing, &decrypted.files).await?;
    }
    let name = release.values_secret_name();
    // Creating it fails if it exists after all, and the next reconciliation knows better.
    let existing = if known_version.is_some() {
        reconciliation.own_secret(&name).await?
    } else {
        None
    };
    let wanted = reconciliation.shape_secret(&name, existing.as_ref(), data);
    let is_right = existing.as_ref() == Some(&wanted);
    let has_new_values = existing
        .as_ref()
        .is_none_or(|existing| existing.data != wanted.data);
    let mut warnings = warnings_for(reconciliation, decrypted.values)?;
    if !has_new_values && !pairing.is_news {
        // A warning about the chart is raised only when the values change, so it is carried over.
        let recorded = reconciliation
            .record
            .as_ref()
            .map(|record| &record.warnings);
        if let Some(recorded) = recorded.filter(|recorded| !recorded.is_empty()) {
            warnings = recorded.clone();
        }
    }
    Ok(SecretPlan {
        has_new_values,
        wanted: (!is_right).then_some(wanted),
        warnings: Some(warnings),
        delivered: Delivered {
            keys,
            secret_version: existing.as_ref().map(|secret| version_of(&secret.metadata)),
        },
        existing,
    })
}

/// A new spec can hide other values than the last one did.
async fn warnings_for_published(
    reconciliation: &Reconciliation,
    version: Option<u64>,
) -> Outcome<Vec<String>> {
    let secret = reconciliation
        .own_secret(&reconciliation.release.values_secret_name())
        .await?;
    let unchanged = secret.filter(|secret| Some(version_of(&secret.metadata)) == version);
    let yaml = unchanged
        .and_then(|secret| secret.data?.remove(VALUES_KEY))
        .ok_or(Failure::Stale)?
        .0;
    let _share = values::budget::share_for([yaml.as_slice()]).await;
    warnings_for(
        reconciliation,
        document::parse_first_document(&yaml).unwrap_or_default(),
    )
}

/// helm-controller does the composing, but the warnings are ours to give.
fn warnings_for(reconciliation: &Reconciliation, values: Map) -> Outcome<Vec<String>> {
    Ok(release::compose(
        &reconciliation.release,
        values,
        BTreeMap::new(),
        &mut Mask::default(),
    )?
    .warnings)
}

fn as_yaml(values: &Map) -> Outcome<Vec<u8>> {
    let too_large = |bytes: String| {
        let message = format!(
            "limit exceeded: the merged values take {bytes} bytes, and a Secret holds 1 MiB ({VALUES_BYTES}); make them smaller"
        );
        Failure::retry(Reason::ValuesError, message)
    };
    // Indentation alone can make deep values take hundreds of times their size.
    if document::emit::least_yaml_size(values) > 2 * VALUES_BYTES {
        return Err(too_large(format!("over {}", 2 * VALUES_BYTES)));
    }
    let yaml = document::emit::yaml(values).expose().as_bytes().to_vec();
    if yaml.len() > VALUES_BYTES {
        return Err(too_large(yaml.len().to_string()));
    }
    Ok(yaml)
}
