//! Has the real sops encrypt a new file. The plaintext goes through a pipe.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use document::SecretText;
use serde_json::{Map as JsonMap, Value as Json, json};
use sops::{KeyEntry, Metadata, Wrapping};

/// Each of these would take the place of the recipients that we name.
const RECIPIENT_VARIABLES: [&str; 7] = [
    "SOPS_AGE_RECIPIENTS",
    "SOPS_PGP_FP",
    "SOPS_KMS_ARN",
    "SOPS_GCP_KMS_IDS",
    "SOPS_AZURE_KEYVAULT_URLS",
    "SOPS_VAULT_URIS",
    "SOPS_HUAWEICLOUD_KMS_IDS",
];
const AZURE_DOMAINS: [&str; 4] = [
    ".vault.azure.net",
    ".managedhsm.azure.net",
    ".vault.azure.cn",
    ".vault.usgovcloudapi.net",
];

/// Encrypts every value, whatever `.sops.yaml` says, for the keys of `like`. `name` tells the format.
pub fn encrypt(plaintext: &SecretText, name: &str, like: &Metadata) -> Result<String> {
    let groups = like.groups.iter().map(|group| key_group(group));
    let mut rule = json!({"key_groups": groups.collect::<Result<Vec<_>>>()?});
    if let Some(threshold) = like.threshold {
        rule["shamir_threshold"] = threshold.into();
    }
    // By default sops leaves such a key's value in clear text.
    if plaintext.expose().contains("_unencrypted") {
        rule["encrypted_regex"] = ".*".into();
    }
    let config = tempfile::NamedTempFile::new()?;
    std::fs::write(&config, json!({"creation_rules": [rule]}).to_string())?;

    let mut sops = Command::new("sops");
    for name in RECIPIENT_VARIABLES {
        sops.env_remove(name);
    }
    let format = if name.ends_with(".json") {
        "json"
    } else {
        "yaml"
    };
    sops.arg("--config").arg(config.path());
    sops.args([
        "--encrypt",
        "--input-type",
        format,
        "--output-type",
        format,
        "/dev/stdin",
    ]);
    sops.stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = sops.spawn().context("cannot run sops; install it")?;
    let mut stdin = child.stdin.take().context("sops has no standard input")?;
    // sops reads all before it writes. If it stops reading, its exit status says why.
    let _ = stdin.write_all(plaintext.expose().as_bytes());
    drop(stdin);
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "sops: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// As a creation rule spells it.
fn key_group(entries: &[KeyEntry]) -> Result<Json> {
    let mut group = JsonMap::new();
    for entry in entries {
        let (list, key) = match &entry.wrapping {
            Wrapping::Age { recipient } => ("age", json!(recipient)),
            Wrapping::Pgp { fingerprint } => ("pgp", json!(fingerprint)),
            Wrapping::AwsKms {
                arn,
                role,
                context,
                profile,
            } => (
                "kms",
                json!({"arn": arn, "role": role, "context": context, "aws_profile": profile}),
            ),
            Wrapping::GcpKms { resource_id } => ("gcp_kms", json!({"resource_id": resource_id})),
            // A file's metadata is not authenticated, and sops sends the user's token to any address.
            Wrapping::AzureKeyVault {
                vault_url,
                name,
                version,
            } if is_azure(vault_url) => (
                "azure_keyvault",
                json!({"vaultUrl": vault_url, "key": name, "version": version}),
            ),
            Wrapping::Vault {
                address,
                engine_path,
                key_name,
            } if is_users_vault(address) => (
                "hc_vault",
                json!(format!(
                    "{}/v1/{engine_path}/keys/{key_name}",
                    address.trim_end_matches('/')
                )),
            ),
            other @ Wrapping::Vault { .. } => {
                bail!("to encrypt for {other}, set VAULT_ADDR to that address")
            }
            other => bail!("a file for {other} has to be encrypted by hand"),
        };
        if let Json::Array(keys) = group.entry(list).or_insert(json!([])) {
            keys.push(key);
        }
    }
    Ok(group.into())
}

fn is_azure(address: &str) -> bool {
    let host = address
        .strip_prefix("https://")
        .unwrap_or_default()
        .trim_end_matches('/');
    let is_host = host
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    is_host && AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain))
}

fn is_users_vault(address: &str) -> bool {
    std::env::var("VAULT_ADDR")
        .is_ok_and(|own| own.trim_end_matches('/') == address.trim_end_matches('/'))
}
