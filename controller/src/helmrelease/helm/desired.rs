//! The chart and values that a HelmRelease asks for, gathered before helm touches anything.

use std::collections::BTreeMap;

use api::conditions::Reason;
use api::{HelmRelease, ValuesFrom};
use aws_lc_rs::hmac;
use document::{Map, SecretBytes, SecretText, emit};
use k8s_openapi::api::core::v1::ConfigMap;
use release::helm::ValuesInput;
use release::helm::schema::{self, ChartInfo};
use release::{Composed, Entry, other_entries};
use tempfile::NamedTempFile;
use values::Stage;
use values::mask::Mask;

use super::runner::Runner;
use crate::helmrelease::decryption::decrypt::Decrypted;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::watched::kinds::secret_or_config_map;
use crate::helmrelease::watched::sources::Resolved;
use crate::runtime::kubernetes::names::{checked_name, random_hex};
use crate::runtime::secrets::read_secret;
use crate::runtime::{Failure, Key, Kind, Outcome, Runtime};

const DIGEST_KEY_ENTRY: &str = "digestKey";

pub(super) struct Desired {
    pub chart_file: NamedTempFile,
    pub chart: ChartInfo,
    pub values: ValuesInput,
    pub mask: Mask,
    pub warnings: Vec<String>,
    /// Of chart and values. It is keyed, so that nobody who reads the status can test guesses
    /// against it.
    pub digest: String,
}

async fn read_entry(
    runtime: &Runtime,
    key: &Key,
    entry: &ValuesFrom,
) -> Outcome<Option<SecretBytes>> {
    if key.kind == Kind::SECRET {
        return Ok(read_secret(runtime, key)
            .await?
            .and_then(|mut data| data.remove(entry.key())));
    }
    let config_map = runtime
        .api::<ConfigMap>(&key.namespace)
        .get_opt(checked_name(&key.name)?)
        .await?;
    Ok(config_map
        .and_then(|found| found.data?.remove(entry.key()))
        .map(|text| text.into_bytes().into()))
}

async fn compose(
    runtime: &Runtime,
    release: &HelmRelease,
    files: Map,
    mask: &mut Mask,
) -> Outcome<Composed> {
    let mut entries = BTreeMap::new();
    for (index, reference) in other_entries(release) {
        let key = secret_or_config_map(&reference.kind, release.namespace(), &reference.name);
        if let Some(content) = read_entry(runtime, &key, reference).await? {
            entries.insert(
                index,
                Entry {
                    content,
                    is_secret: key.kind == Kind::SECRET,
                },
            );
        }
    }
    let composed = release::compose(release, files, entries, mask)?;
    if let Some((_, label)) = composed.missing.first() {
        let message = format!("valuesFrom {label}: not found; create it, or mark it optional");
        return Err(Failure::retry(Reason::ValuesError, message));
    }
    Ok(composed)
}

pub(super) async fn gather(
    reconciliation: &Reconciliation,
    runner: &Runner,
    source: &Resolved,
    decrypted: Decrypted,
) -> Outcome<Desired> {
    let context = &reconciliation.context;
    let release = &reconciliation.release;
    let mut mask = decrypted.fetched;
    mask.add_values(&decrypted.values);
    let Composed {
        values, warnings, ..
    } = compose(&context.runtime, release, decrypted.values, &mut mask).await?;

    let unwritable = |error: std::io::Error| {
        Stage::Artifact.error(format!("cannot use the temporary folder: {error}"))
    };
    let chart_file = tempfile::Builder::new()
        .suffix(".tgz")
        .tempfile_in(&runner.folder)
        .map_err(unwritable)?;
    context
        .downloader
        .save(
            &source.to_download(),
            chart_file.reopen().map_err(unwritable)?,
        )
        .await?;
    let in_chart = if release.spec.values_files_source_ref.is_none() {
        release.spec.listed_files()
    } else {
        Vec::new()
    };
    let undigested: Vec<String> = in_chart
        .iter()
        .flat_map(|listed| source.root().candidates(listed))
        .collect();
    let mut archive = chart_file.reopen().map_err(unwritable)?;
    let chart =
        tokio::task::spawn_blocking(move || schema::inspect(&mut archive, &undigested)).await;
    let chart = chart.map_err(|_| Stage::Artifact.error("the chart could not be processed"))??;

    let digest = digest_label(
        &digest_key(reconciliation).await?,
        &chart.content_digest,
        &values,
    );
    Ok(Desired {
        chart_file,
        chart,
        values: ValuesInput::of(&values),
        mask,
        warnings,
        digest,
    })
}

/// It is stored, and another result would upgrade every release, so it never changes.
fn digest_label(key: &SecretBytes, chart_digest: &str, values: &Map) -> String {
    let mut digest = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key.expose()));
    digest.update(chart_digest.as_bytes());
    digest.update(emit::yaml(values).expose().as_bytes());
    // A label holds 63 characters.
    hex::encode(&digest.sign().as_ref()[..24])
}

async fn digest_key(reconciliation: &Reconciliation) -> Outcome<SecretBytes> {
    if let Some(key) = reconciliation.read_state(DIGEST_KEY_ENTRY).await? {
        return Ok(key);
    }
    let key = SecretText::from(random_hex::<32>());
    reconciliation
        .write_state(DIGEST_KEY_ENTRY, key.expose().as_bytes())
        .await?;
    Ok(key.expose().as_bytes().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_label_is_that_of_the_first_release() {
        let values = document::parse_plain_values(b"{db: {user: shop, pin: '0123'}}").unwrap();
        assert_eq!(
            digest_label(&b"key"[..].into(), "chart", &values),
            "5c708a134e2bf0cbb4a39d9e8cefbcb0840ed07b9d4262aa"
        );
    }
}
