//! The steps of a publication: close the gate, write the Secret, write the status, open the gate.
//! A closed gate marks unfinished work, so a restart after any step finishes it.

use std::collections::BTreeMap;

use api::conditions::{READY, RELEASED, REMEDIATED, Reason, STALLED, TEST_SUCCESS, VALUES_DECRYPTED};
use api::names::{RECORD_ANNOTATION, VALUES_KEY};
use api::{Status, find_condition};
use document::Map;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use values::mask::Mask;

use super::{chart_identity, gate};
use crate::helmrelease::decryption::decrypt::Decrypted;
use crate::helmrelease::decryption::files;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Delivered;
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::success::{Success, awaiting};
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::watched::changes::is_ready_ours;
use crate::helmrelease::watched::inputs::values_secret;
use crate::runtime::kubernetes::conditions::{State, set_condition};
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::kubernetes::secrets::write_secret;
use crate::runtime::cache::store::version_of;
use crate::runtime::{Failure, Outcome};

/// What a Secret holds.
const VALUES_BYTES: usize = 1 << 20;

/// What our Secret is to hold. `keys` is the version of the keys that opened the files.
pub(super) enum Content {
    AsPublished { keys: String },
    Decrypted { decrypted: Decrypted, keys: String },
}

/// What is to become of our Secret.
struct SecretPlan {
    existing: Option<Secret>,
    /// `None` if it is right as it is.
    wanted: Option<Secret>,
    has_new_values: bool,
    /// `None` if they stay as they are.
    warnings: Option<Vec<String>>,
    delivered: Delivered,
}

pub(super) async fn publish(reconciliation: &mut Reconciliation, pairing: &Pairing, content: Content) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let chart = pairing.chart.as_ref().map_err(Failure::clone)?;
    if !release.has_our_reference() {
        let message = format!(
            "helm-controller would not read the values; add `- {{kind: Secret, name: {}}}` to spec.valuesFrom",
            release.values_secret_name()
        );
        return Err(Failure::retry(Reason::ValuesFromMissing, message));
    }
    let mut plan = plan_secret(reconciliation, pairing, content).await?;
    let identity = chart_identity::identify(reconciliation, chart).await?;
    if plan.has_new_values {
        let warning = chart_identity::check_distinct(reconciliation, chart, &identity)?;
        plan.warnings.get_or_insert_default().extend(warning);
    }
    let mut success = Success::new(reconciliation, pairing, chart, plan.warnings);
    success.record.chart_identity = Some(identity.clone());

    // Only a new request makes helm-controller take `Ready` back after a hold.
    let ends_hold = is_ready_ours(&release.status) && pairing.incoming.is_none();
    let is_open = gate::admitted_chart(&release) == Some(&identity) && !gate::is_overridden(&release);
    let binds = pairing.is_news || plan.wanted.is_some() || !is_open || ends_hold;
    if binds {
        pairing.confirm(reconciliation).await?;
    }
    if plan.wanted.is_some() || ends_hold {
        reconciliation.annotate(gate::closing).await?;
    }
    if let Some(wanted) = plan.wanted {
        let written = write_secret(reconciliation.runtime(), plan.existing.as_ref(), wanted).await?;
        plan.delivered.secret_version = Some(version_of(&written));
    }
    let must_record = binds || success.is_new || success.record.delivered.as_ref() != Some(&plan.delivered);
    success.record.delivered = Some(plan.delivered);

    // The status goes first. Written after the gate opens, it would make helm-controller's own
    // write fail and wait.
    let is_as_attempted = !pairing.is_news && !plan.has_new_values;
    let showing = reconciliation.update_status_of_this_spec(|edit| match &pairing.incoming {
        Some(applier) if !binds => {
            [VALUES_DECRYPTED, READY].iter().for_each(|type_| edit.set_failure(type_, &awaiting(applier)));
            edit.remove(&[STALLED]);
        }
        _ => {
            if plan.has_new_values || is_ready_ours(edit.status) {
                hand_back_ready(edit, is_as_attempted);
            }
            success.write(edit);
        }
    });
    showing.await?;
    if must_record {
        let recording = reconciliation.annotate(|latest| {
            let mut annotations = if binds { gate::opening(latest, &identity) } else { Vec::new() };
            annotations.push((RECORD_ANNOTATION, Some(success.record.to_json())));
            annotations
        });
        recording.await?;
    }

    let has_recovered = success.conclude(reconciliation).await;
    if plan.has_new_values || has_recovered {
        reconciliation.announce(Tone::Info, Reason::Decrypted, &success.summary);
    }
    if binds && pairing.is_behind {
        // A newer commit may be on its way, or held.
        reconciliation.runtime().queue.enqueue(&reconciliation.key());
    }
    Ok(())
}

async fn plan_secret(reconciliation: &Reconciliation, pairing: &Pairing, content: Content) -> Outcome<SecretPlan> {
    let release = &reconciliation.release;
    let known_version = reconciliation.runtime().store.version(&values_secret(release));
    let (decrypted, keys) = match content {
        Content::Decrypted { decrypted, keys } => (decrypted, keys),
        Content::AsPublished { keys } => {
            let warnings = if pairing.is_news { Some(warnings_for_published(reconciliation, known_version).await?) } else { None };
            let delivered = Delivered { keys, secret_version: known_version };
            return Ok(SecretPlan { existing: None, wanted: None, has_new_values: false, warnings, delivered });
        }
    };
    let data = BTreeMap::from([(VALUES_KEY.to_owned(), ByteString(as_yaml(&decrypted.values)?))]);
    if release.spec.values_references.is_some() {
        files::keep(reconciliation, pairing, &decrypted.files).await?;
    }
    let name = release.values_secret_name();
    // Creating it fails if it exists after all, and the next reconciliation knows better.
    let existing = if known_version.is_some() { reconciliation.own_secret(&name).await? } else { None };
    let wanted = reconciliation.shape_secret(&name, existing.as_ref(), data);
    let is_right = existing.as_ref() == Some(&wanted);
    let has_new_values = existing.as_ref().is_none_or(|existing| existing.data != wanted.data);
    let mut warnings = warnings_for(reconciliation, decrypted.values)?;
    if !has_new_values && !pairing.is_news {
        // One about the chart is given only when the values change, and holds until they do again.
        warnings = reconciliation.record.as_ref().map(|record| record.warnings.clone()).filter(|known| !known.is_empty()).unwrap_or(warnings);
    }
    Ok(SecretPlan {
        has_new_values,
        wanted: (!is_right).then_some(wanted),
        warnings: Some(warnings),
        delivered: Delivered { keys, secret_version: existing.as_ref().map(|secret| version_of(&secret.metadata)) },
        existing,
    })
}

/// A new spec can hide other values than the last one did.
async fn warnings_for_published(reconciliation: &Reconciliation, version: Option<u64>) -> Outcome<Vec<String>> {
    let secret = reconciliation.own_secret(&reconciliation.release.values_secret_name()).await?;
    let unchanged = secret.filter(|secret| Some(version_of(&secret.metadata)) == version);
    let yaml = unchanged.and_then(|secret| secret.data?.remove(VALUES_KEY)).ok_or(Failure::Stale)?.0;
    let _share = values::budget::share_for([yaml.as_slice()]).await;
    warnings_for(reconciliation, document::parse_first_document(&yaml).unwrap_or_default())
}

/// helm-controller does the composing, but the warnings are ours to give.
fn warnings_for(reconciliation: &Reconciliation, values: Map) -> Outcome<Vec<String>> {
    Ok(release::compose(&reconciliation.release, values, BTreeMap::new(), &mut Mask::default())?.warnings)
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

/// `is_as_attempted`: helm-controller gets nothing that it has not tried already.
fn hand_back_ready(edit: &mut Edit<'_>, is_as_attempted: bool) {
    // When it is out of retries, it leaves `Ready` as it finds it.
    let failure = if is_as_attempted { last_failure(edit.status) } else { None };
    let (state, (reason, message)) = match failure {
        Some(failure) => (State::False, failure),
        None => {
            let message = "the decrypted values are published; waiting for helm-controller";
            (State::Unknown, (Reason::Progressing.to_string(), message.to_owned()))
        }
    };
    // To some versions of helm-controller, the present generation here means that it has seen the spec.
    let generation = edit.status.last_attempted_generation;
    set_condition(&mut edit.status.conditions, generation, READY, state, reason, &message);
    edit.remove(&[STALLED]);
}

/// The reason and the message of helm-controller's last result, if that was a failure.
fn last_failure(status: &Status) -> Option<(String, String)> {
    if status.failures.is_none_or(|count| count == 0) {
        return None;
    }
    let failed = |type_| find_condition(&status.conditions, type_).filter(|result| result.status == "False");
    let result = find_condition(&status.conditions, REMEDIATED).or(failed(TEST_SUCCESS)).or(failed(RELEASED))?;
    Some((result.reason.clone(), result.message.clone()))
}
