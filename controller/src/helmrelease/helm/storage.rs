//! Helm's storage Secrets, read as the tenant: they tell a release's state without a helm process.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::Duration;

use api::conditions::Reason;
use api::names::{DIGEST_LABEL, OWNER_LABEL};
use api::{HelmRelease, HistoryEntry};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Dialect, Format, SecretBytes};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, ResourceExt};
use release::HelmStatus;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use values::mask::Mask;

use super::runner::Actor;
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::names::{checked_name, stable_hash};
use crate::runtime::{Failure, Outcome};

/// A tenant can write these Secrets, so what one may inflate to is bounded.
const RELEASE_BYTES: u64 = 64 << 20;

pub(super) fn secret_name(release: &str, version: i64) -> String {
    format!("sh.helm.release.v1.{release}.v{version}")
}

/// By name and not by uid, so that it survives a restore from backup. It is stored, so it never
/// changes.
pub(super) fn owner_label(release: &HelmRelease) -> String {
    format!("{:.32}", stable_hash([release.namespace(), release.name()]))
}

/// What a storage Secret's labels say.
#[derive(Clone)]
pub(super) struct Revision {
    pub version: i64,
    pub status: HelmStatus,
    pub labels: BTreeMap<String, String>,
    /// Of the Secret.
    pub resource_version: u64,
}

impl Revision {
    pub fn is_made_by(&self, release: &HelmRelease) -> bool {
        self.labels.get(OWNER_LABEL) == Some(&owner_label(release))
    }

    pub fn digest(&self) -> Option<&str> {
        self.labels.get(DIGEST_LABEL).map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    info: Info,
    chart: Chart,
    config: Option<Box<RawValue>>,
    apply_method: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    events: Vec<String>,
    last_run: HookRun,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HookRun {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    first_deployed: String,
    last_deployed: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chart {
    metadata: ChartMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChartMetadata {
    name: String,
    version: String,
    app_version: String,
}

impl Stored {
    pub fn was_server_side(&self) -> bool {
        self.apply_method == "ssa"
    }

    pub fn has_failed_tests(&self) -> bool {
        self.hooks.iter().flatten().any(|hook| {
            hook.last_run.phase == "Failed" && hook.events.iter().any(|event| event == "test")
        })
    }

    pub fn chart_name(&self) -> &str {
        &self.chart.metadata.name
    }

    /// An upgrade, rollback or uninstall can quote the values of an earlier revision.
    pub fn add_values_to(&self, mask: &mut Mask) {
        let parsed = self.config.as_ref().and_then(|config| {
            document::parse(config.get().as_bytes(), Format::Json, Dialect::Helm).ok()
        });
        mask.add_values(
            &parsed
                .and_then(|documents| documents[0].to_map().ok())
                .unwrap_or_default(),
        );
    }
}

pub(super) struct Storage {
    secrets: Api<Secret>,
    pub name: String,
    pub namespace: String,
    /// Newest first.
    pub revisions: Vec<Revision>,
}

impl Storage {
    pub async fn open(actor: &Actor<'_>, namespace: &str, name: &str) -> Outcome<Self> {
        let secrets = Api::namespaced(actor.client().await?, checked_name(namespace)?);
        let mut storage = Self {
            secrets,
            name: checked_name(name)?.to_owned(),
            namespace: namespace.to_owned(),
            revisions: Vec::new(),
        };
        storage.refresh().await.map(|()| storage)
    }

    pub async fn refresh(&mut self) -> Outcome<()> {
        self.revisions = self.list().await?;
        Ok(())
    }

    /// helm stores a revision once it has rendered the chart. This returns only if it has not after
    /// `patience`.
    pub async fn has_no_new_revision_after(&self, patience: Duration) {
        let known = self.latest().map(|latest| latest.resource_version);
        loop {
            tokio::time::sleep(patience).await;
            if self
                .list()
                .await
                .is_ok_and(|now| now.first().map(|latest| latest.resource_version) == known)
            {
                return;
            }
        }
    }

    async fn list(&self) -> Outcome<Vec<Revision>> {
        let listed = self
            .secrets
            .list_metadata(&ListParams::default().labels(&format!("owner=helm,name={}", self.name)))
            .await;
        let listed = listed.map_err(|error| {
            let refusal = Failure::from(error);
            let cause = refusal.message();
            Failure::retry(
                Reason::ApiError,
                format!("cannot read the release's storage: {cause}; check the rights of serviceAccountName"),
            )
        })?;
        let read = |metadata: ObjectMeta| {
            let resource_version = version_of(&metadata);
            let labels = metadata.labels?;
            Some(Revision {
                resource_version,
                version: labels.get("version")?.parse().ok()?,
                status: HelmStatus::from_name(labels.get("status")?),
                labels,
            })
        };
        let mut revisions: Vec<Revision> = listed
            .items
            .into_iter()
            .filter_map(|secret| read(secret.metadata))
            .collect();
        revisions.sort_by_key(|revision| std::cmp::Reverse(revision.version));
        Ok(revisions)
    }

    pub fn latest(&self) -> Option<&Revision> {
        self.revisions.first()
    }

    /// The latest revision, unless the release is uninstalled.
    pub fn current(&self) -> Option<&Revision> {
        self.latest()
            .filter(|latest| latest.status != HelmStatus::Uninstalled)
    }

    fn unreadable(&self, version: i64) -> Failure {
        let name = secret_name(&self.name, version);
        Failure::retry(
            Reason::ApiError,
            format!("Secret {name} is not a Helm release, or is too large; delete it"),
        )
    }

    async fn fetch(&self, version: i64) -> Outcome<(Secret, SecretBytes)> {
        let secret = self.secrets.get(&secret_name(&self.name, version)).await?;
        let decode = || {
            let gzipped = SecretBytes::from(
                BASE64_STANDARD
                    .decode(&secret.data.as_ref()?.get("release")?.0)
                    .ok()?,
            );
            let mut json = Vec::new();
            flate2::read::GzDecoder::new(gzipped.expose())
                .take(RELEASE_BYTES)
                .read_to_end(&mut json)
                .ok()?;
            Some(SecretBytes::from(json))
        };
        let json = decode().ok_or_else(|| self.unreadable(version))?;
        Ok((secret, json))
    }

    pub async fn read(&self, version: i64) -> Outcome<Stored> {
        serde_json::from_slice(self.fetch(version).await?.1.expose())
            .map_err(|_| self.unreadable(version))
    }

    /// Marks a revision failed. Helm refuses to touch a release whose last one is `pending-*`.
    pub async fn unlock(&mut self, version: i64) -> Outcome<()> {
        let (mut secret, json) = self.fetch(version).await?;
        let rewrite = || -> anyhow::Result<Vec<u8>> {
            let mut release: BTreeMap<String, Box<RawValue>> =
                serde_json::from_slice(json.expose())?;
            let mut info: serde_json::Map<_, _> =
                serde_json::from_str(release.get("info").map_or("{}", |info| info.get()))?;
            info.insert("status".into(), HelmStatus::Failed.name().into());
            info.insert(
                "description".into(),
                "Release unlocked from a stale pending state".into(),
            );
            release.insert("info".into(), to_raw_value(&info)?);
            let mut gzipped =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            gzipped.write_all(&serde_json::to_vec(&release)?)?;
            Ok(BASE64_STANDARD.encode(gzipped.finish()?).into_bytes())
        };
        let encoded = rewrite().map_err(|_| self.unreadable(version))?;
        secret
            .data
            .get_or_insert_default()
            .insert("release".into(), k8s_openapi::ByteString(encoded));
        secret
            .labels_mut()
            .insert("status".into(), HelmStatus::Failed.name().into());
        let name = secret.name_any();
        self.secrets
            .replace(&name, &Default::default(), &secret)
            .await
            .map_err(|error| Failure::of_secret_write(&name, error))?;
        self.refresh().await
    }

    /// `status.history`. An entry that is already `known` is not read again.
    pub async fn history(&self, known: &[HistoryEntry]) -> Outcome<Vec<HistoryEntry>> {
        let mut history = Vec::new();
        for revision in self.revisions.iter().take(5) {
            let digest = format!("hmac-sha256:{}", revision.digest().unwrap_or("unknown"));
            let is_same = |entry: &&HistoryEntry| {
                (&entry.name, &entry.namespace, entry.version, &entry.digest)
                    == (&self.name, &self.namespace, revision.version, &digest)
            };
            let entry = match known.iter().find(is_same) {
                Some(entry) => entry.clone(),
                None => {
                    let Stored {
                        info,
                        chart: Chart { metadata },
                        ..
                    } = self.read(revision.version).await?;
                    let time = |text: &str| {
                        format!("{:.0}", text.parse::<jiff::Timestamp>().unwrap_or_default())
                    };
                    HistoryEntry {
                        name: self.name.clone(),
                        namespace: self.namespace.clone(),
                        version: revision.version,
                        status: String::new(),
                        chart_name: metadata.name,
                        chart_version: metadata.version,
                        app_version: metadata.app_version,
                        config_digest: digest.clone(),
                        digest,
                        first_deployed: time(&info.first_deployed),
                        last_deployed: time(&info.last_deployed),
                    }
                }
            };
            history.push(HistoryEntry {
                status: revision.status.name().into(),
                ..entry
            });
        }
        Ok(history)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_label_is_that_of_the_first_release() {
        let release =
            serde_json::from_str(r#"{"metadata": {"namespace": "team-a", "name": "shop"}}"#)
                .unwrap();
        assert_eq!(owner_label(&release), "e869c3fb00c8e37fbcf27eaab5a5dbb5");
    }
}
