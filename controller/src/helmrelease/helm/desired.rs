//! The chart and values that a HelmRelease asks for, gathered before helm touches anything.

use api::conditions::reason;
use api::{HelmRelease, ValuesFrom, non_empty};
use aws_lc_rs::hmac;
use k8s_openapi::api::core::v1::ConfigMap;
use sops::{Map, SecretBytes, SecretText};
use tempfile::NamedTempFile;
use values::helm::schema::{self, ChartInfo};
use values::layers::Layer;
use values::mask::Mask;
use values::{Stage, emit};

use super::runner::Runner;
use crate::context::{Context, checked_name, random_hex};
use crate::decrypt::{Decrypted, inline_values};
use crate::failure::{Failure, Outcome};
use crate::sources::Sources;
use crate::status::Pass;
use crate::store::{Key, Kind};

const DIGEST_KEY_ENTRY: &str = "digestKey";

pub(super) struct Desired {
    pub chart_file: NamedTempFile,
    pub chart: ChartInfo,
    pub values: Map,
    pub mask: Mask,
    /// Of chart and values. It is keyed, so that nobody who reads the status can test guesses against it.
    pub digest: String,
}

/// The entries of `valuesFrom`, less the one that `flux` delivery may have left: our files are merged directly.
fn entries(release: &HelmRelease) -> impl Iterator<Item = (&ValuesFrom, Key)> {
    let kind = |entry: &ValuesFrom| if entry.kind == "Secret" { Kind::Secret } else { Kind::ConfigMap };
    let entries = release.spec.values_from.iter().filter(|entry| !release.is_our_secret(entry));
    entries.map(move |entry| (entry, kind(entry).key(release.namespace(), &entry.name)))
}

/// The objects that `valuesFrom` names.
pub(crate) fn inputs(release: &HelmRelease) -> Vec<Key> {
    entries(release).map(|(_, key)| key).collect()
}

async fn read_entry(context: &Context, key: &Key, entry: &ValuesFrom) -> Outcome<Option<SecretBytes>> {
    if key.kind == Kind::Secret {
        return Ok(crate::tenant::read_secret(context, key).await?.and_then(|mut data| data.remove(entry.key())));
    }
    let config_map = context.api::<ConfigMap>(&key.namespace).get_opt(checked_name(&key.name)?).await?;
    Ok(config_map.and_then(|found| found.data?.remove(entry.key())).map(|text| text.into_bytes().into()))
}

pub(super) async fn gather(pass: &Pass, runner: &Runner, sources: &Sources, decrypted: Decrypted) -> Outcome<Desired> {
    let (context, release) = (&pass.context, &pass.release);
    let (mut values, mut mask) = (decrypted.values, decrypted.fetched);
    mask.add_values(&values);
    let mut inline = inline_values(release)?;
    for (entry, key) in entries(release) {
        let label = format!("{} {}, key {}", entry.kind, entry.name, entry.key());
        let content = match read_entry(context, &key, entry).await? {
            Some(content) => content,
            None if entry.optional => continue,
            None => {
                return Err(Failure::retry(
                    reason::VALUES_ERROR,
                    format!("valuesFrom {label}: not found; create it, or mark it optional"),
                ));
            }
        };
        let layer = Layer {
            label,
            content,
            target_path: non_empty(&entry.target_path).map(str::to_owned),
            literal: entry.literal,
        };
        if key.kind == Kind::Secret {
            layer.add_to(&mut mask);
        }
        layer.apply_beside_inline(&mut values, &mut inline)?;
    }
    sops::Value::merge_maps(&mut values, inline);

    let unwritable = |error: std::io::Error| Stage::Artifact.error(format!("cannot use the temporary folder: {error}"));
    let chart_file = tempfile::Builder::new().suffix(".tgz").tempfile_in(&runner.folder).map_err(unwritable)?;
    context.downloader.save(&sources.chart.to_download(), chart_file.reopen().map_err(unwritable)?).await?;
    let in_chart =
        if release.spec.values_files_source_ref.is_none() { release.spec.listed_files() } else { Vec::new() };
    let undigested: Vec<String> = in_chart.iter().flat_map(|listed| sources.root.candidates(listed)).collect();
    let mut archive = chart_file.reopen().map_err(unwritable)?;
    let chart = tokio::task::spawn_blocking(move || schema::inspect(&mut archive, &undigested)).await;
    let chart = chart.map_err(|_| Stage::Artifact.error("the chart could not be processed"))??;

    let mut digest = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, digest_key(pass).await?.expose()));
    digest.update(chart.content_digest.as_bytes());
    digest.update(emit::yaml(&values).expose().as_bytes());
    // A label holds 63 characters.
    let digest = hex::encode(&digest.sign().as_ref()[..24]);
    Ok(Desired { chart_file, chart, values, mask, digest })
}

async fn digest_key(pass: &Pass) -> Outcome<SecretBytes> {
    if let Some(key) = pass.read_state(DIGEST_KEY_ENTRY).await? {
        return Ok(key);
    }
    let key = SecretText::from(random_hex::<32>());
    pass.write_state(DIGEST_KEY_ENTRY, key.expose().as_bytes()).await?;
    Ok(key.expose().as_bytes().into())
}
