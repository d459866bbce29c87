//! Placeholders in a Kubernetes manifest, with the `avp.kubernetes.io/*` annotations.

use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Map, SecretText, Value};

use super::placeholder::inside_base64;
use super::resolver::{Failure, Resolver, Rules, candidates};
use crate::{Error, Stage};

fn annotation(manifest: &Map, name: &str) -> Option<String> {
    let value = manifest
        .get("metadata")?
        .get("annotations")?
        .get(&format!("avp.kubernetes.io/{name}"))?;
    Some(
        value
            .expose_str()
            .map_or_else(|| value.expose_json().to_string(), str::to_owned),
    )
}

/// Whether the annotation `avp.kubernetes.io/NAME` is true, as Go reads a boolean.
pub fn is_annotation_set(manifest: &Map, name: &str) -> bool {
    matches!(
        annotation(manifest, name).as_deref(),
        Some("1" | "t" | "T" | "true" | "True" | "TRUE")
    )
}

impl Resolver {
    pub async fn resolve_manifest(&mut self, manifest: &mut Map) -> Result<(), Error> {
        self.resolve_fields(manifest, false).await
    }

    /// The same for one that was encrypted, where a password can look like a placeholder by chance.
    pub async fn resolve_decrypted_manifest(&mut self, manifest: &mut Map) -> Result<(), Error> {
        self.resolve_fields(manifest, true).await
    }

    async fn resolve_fields(
        &mut self,
        manifest: &mut Map,
        was_encrypted: bool,
    ) -> Result<(), Error> {
        if is_annotation_set(manifest, "ignore") {
            return Ok(());
        }
        let kind = manifest
            .get("kind")
            .and_then(Value::expose_str)
            .unwrap_or_default()
            .to_owned();
        let removes_missing = is_annotation_set(manifest, "remove-missing");
        if removes_missing && !matches!(kind.as_str(), "Secret" | "ConfigMap") {
            return Err(Stage::Reference
                .error("avp.kubernetes.io/remove-missing applies to Secrets and ConfigMaps only"));
        }
        let (path, version, kv_version) = (
            annotation(manifest, "path"),
            annotation(manifest, "secret-version"),
            annotation(manifest, "kv-version"),
        );
        let rules = Rules {
            default_path: path.as_deref().map(|path| (path, version.as_deref())),
            kv_version: kv_version.as_deref(),
            takes_raw_bytes: false,
        };

        let mut removed = Vec::new();
        for (path, value) in candidates(manifest, |text| !text.is_empty()) {
            let text = SecretText::from(value.expose_str().unwrap_or_default());
            let in_data = ["data.", "stringData.", "binaryData."]
                .iter()
                .any(|section| path.starts_with(section));
            let is_base64 = kind == "Secret" && path.starts_with("data.");
            let template = if is_base64 {
                inside_base64(text.expose())
            } else {
                None
            };
            let takes_raw_bytes =
                template.is_some() || (kind == "ConfigMap" && path.starts_with("data."));
            let rules = Rules {
                takes_raw_bytes,
                ..rules
            };
            let written = template.as_ref().unwrap_or(&text).expose().trim();
            let may_be_secret =
                was_encrypted && !(written.starts_with('<') && written.ends_with('>'));
            let outcome = match template {
                Some(template) => self
                    .resolve_text(template.expose(), rules)
                    .await
                    .and_then(as_string)
                    .map(|resolved| {
                        Value::Text(
                            BASE64_STANDARD
                                .encode(resolved.expose_str().unwrap_or_default())
                                .into(),
                        )
                    }),
                None if !text.expose().contains('<') => continue,
                None if matches!(kind.as_str(), "Secret" | "ConfigMap") && in_data => self
                    .resolve_text(text.expose(), rules)
                    .await
                    .and_then(as_string),
                None => self.resolve_text(text.expose(), rules).await,
            };
            match outcome {
                Ok(resolved) => *value = resolved,
                Err(Failure::MissingKey(_)) if may_be_secret => {
                    let message = "part of this encrypted value looks like a placeholder, whose key is missing; if it is \
                                   none, set avp.kubernetes.io/ignore";
                    return Err(Failure::Other(message.into()).at(&path));
                }
                Err(Failure::MissingKey(_)) if removes_missing && in_data => removed.push(path),
                Err(failure) => return Err(failure.at(&path)),
            }
        }
        for (section, entries) in manifest {
            if let Value::Map(entries) = entries {
                entries.retain(|key, _| {
                    let mut path = section.clone();
                    document::leaves::push_key(&mut path, key);
                    !removed.contains(&path)
                });
            }
        }
        Ok(())
    }
}

/// The entries of a Secret or ConfigMap are strings.
fn as_string(value: Value) -> Result<Value, Failure> {
    match value {
        Value::Text(_) => Ok(value),
        Value::Map(_) | Value::List(_) => Err(
            "the value is a map or a list, where only a string fits; use jsonPath"
                .to_owned()
                .into(),
        ),
        scalar => Ok(Value::Text(scalar.expose_json().to_string().into())),
    }
}
