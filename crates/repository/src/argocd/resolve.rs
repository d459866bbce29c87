//! Decrypts manifests and fills their placeholders.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::leaves::any_text;
use document::{Map, SecretBytes};
use values::pipeline::ValuesFile;
use values::references::{Resolver, is_annotation_set};

use crate::keys::{Keys, warn_of_leases};
use crate::{Console, manifests};

#[derive(Clone, Copy)]
pub(super) enum Mac {
    Verify,
    /// kustomize reorders and changes a manifest. Each value is still bound to its path.
    LostInBuild,
}

/// A Secret's `data` hides it in base64.
fn has_ciphertext(fields: &Map) -> bool {
    any_text(fields, |text| {
        let decoded = BASE64_STANDARD
            .decode(text.replace('\n', ""))
            .unwrap_or_default();
        sops::looks_encrypted(text) || sops::looks_encrypted(&String::from_utf8_lossy(&decoded))
    })
}

pub(super) async fn resolve_manifests(
    files: &[ValuesFile],
    mac: Mac,
    keys: &Keys,
    mut resolver: Resolver,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let mut rendered = Vec::new();
    for file in files {
        // As in Argo CD's own directory applications, YAML that is no Kubernetes object is passed
        // over.
        for manifest in manifests::parse_with_duplicate_keys(file)?
            .iter()
            .filter(|manifest| {
                manifest.fields.contains_key("apiVersion") || manifest.fields.contains_key("kind")
            })
        {
            // A SopsSecret is decrypted in the cluster.
            let mut fields = match mac {
                _ if manifest.kind() == "SopsSecret" => manifest.fields.clone(),
                Mac::Verify => manifest.decrypted(&keys.keyring).await?.fields,
                Mac::LostInBuild => manifest.decrypted_without_mac(&keys.keyring).await?.fields,
            };
            let label = format!(
                "{}: {} {}",
                file.name,
                manifest.kind(),
                manifest.text(&["metadata", "name"]).unwrap_or_default()
            );
            let is_ignored = is_annotation_set(&manifest.fields, "ignore");
            ensure!(
                is_ignored || manifest.kind() == "SopsSecret" || !has_ciphertext(&fields),
                "{label}: it holds ENC[...] values but no `sops` block, and they would be deployed as they are; restore the file from Git"
            );
            if manifest.is_encrypted() {
                resolver
                    .resolve_decrypted_manifest(&mut fields)
                    .await
                    .context(label)?;
            } else {
                resolver
                    .resolve_manifest(&mut fields)
                    .await
                    .context(label)?;
            }
            rendered.extend_from_slice(b"---\n");
            rendered.extend_from_slice(document::emit::yaml(&fields).expose().as_bytes());
        }
    }
    warn_of_leases(&resolver, console);
    Ok(rendered.into())
}
