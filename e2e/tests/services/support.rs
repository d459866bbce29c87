//! What the scenarios of every service do: encrypt a file, deploy it, and run the CLI on it.

use std::process::Command;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{command, flux_sops, run, run_failing, scratch, write_file};
use e2e::tenant::{Tenant, sops_encrypt, with_password};
use e2e::world::World;
use e2e::{CANARY, Json, assert_contains, json, merge};

use crate::servers::stand_in::{StandIn, reply};

pub type Environment<'a> = [(&'a str, &'a str)];

/// With the real sops.
pub fn encrypt(flags: &[&str], environment: &Environment, yaml: &str) -> String {
    sops_encrypt(
        command("sops")
            .arg("encrypt")
            .args(flags)
            .envs(environment.iter().copied()),
        yaml,
    )
}

/// A file that the real sops encrypted, and its data key: for services that sops cannot be pointed
/// at.
pub struct Unwrapped {
    file: Json,
    pub data_key: Vec<u8>,
}

impl Unwrapped {
    pub fn new(password: &str) -> Self {
        // A transit engine whose ciphertext is the plaintext.
        static MIRROR: LazyLock<StandIn> = LazyLock::new(|| {
            StandIn::start(|request| {
                let body: Json = serde_json::from_str(&request.body).unwrap();
                reply(200, json!({"data": {"ciphertext": body["plaintext"]}}))
            })
        });
        let flags = [
            "--output-type=json",
            "--hc-vault-transit",
            &format!("{}/v1/transit/keys/none", MIRROR.url),
        ];
        let mut file: Json = serde_json::from_str(&encrypt(
            &flags,
            &[("VAULT_TOKEN", "none")],
            &with_password(password),
        ))
        .unwrap();
        let entries = file["sops"]
            .as_object_mut()
            .unwrap()
            .remove("hc_vault")
            .unwrap();
        Self {
            data_key: BASE64_STANDARD
                .decode(entries[0]["enc"].as_str().unwrap())
                .unwrap(),
            file,
        }
    }

    /// The file with these lists of keys in its `sops` block.
    pub fn with_keys(&self, lists: &Json) -> String {
        format!("{:#}", with(&self.file, &json!({"sops": lists})))
    }
}

/// `base` with changes; null removes.
pub fn with(base: &Json, changes: &Json) -> Json {
    let mut changed = base.clone();
    merge(&mut changed, changes);
    changed
}

/// Settings as environment variables.
pub fn variables(settings: &Json) -> Vec<(&str, &str)> {
    settings
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str().unwrap()))
        .collect()
}

pub fn allow(address: &str) -> String {
    format!("--allow-endpoint={address}")
}

pub fn start_world(delivery: &'static str, arguments: &[&str], environment: &Environment) -> World {
    let mut world = World::new(ControlPlane::shared(), delivery, arguments);
    world.controller.environment.extend(
        environment
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string())),
    );
    world.controller.start();
    world
}

/// A file with this content, by its path.
pub fn saved(content: &str) -> String {
    let path = scratch("file").join("values.yaml");
    write_file(&path, content);
    path.to_str().unwrap().to_owned()
}

/// `flux-sops values` on one file.
pub struct Cli(pub Command);

impl Cli {
    pub fn values(file: &str, flags: &[&str], environment: &Environment) -> Self {
        let mut cli = command(flux_sops());
        cli.args(["values", "-o", "json"])
            .args(flags)
            .arg(saved(file))
            .envs(environment.iter().copied());
        Self(cli)
    }

    #[track_caller]
    pub fn output(mut self) -> Json {
        serde_json::from_str(&run(&mut self.0)).unwrap()
    }

    #[track_caller]
    pub fn gives(self, password: &str) {
        assert_eq!(self.output()["db"]["password"], password);
    }

    #[track_caller]
    pub fn fails(mut self, parts: &[&str]) -> String {
        let message = run_failing(&mut self.0);
        assert_contains(&message, parts);
        assert!(!message.contains(CANARY), "a secret leaked: {message}");
        message
    }
}

/// A HelmRelease with one file and one Secret of its own, both named after it.
pub struct Release<'a> {
    pub tenant: &'a Tenant,
    pub name: &'a str,
    /// The reason under which it fails.
    reason: &'static str,
}

impl<'a> Release<'a> {
    /// Decrypts `file` with a Secret of these entries.
    pub fn with_keys(tenant: &'a Tenant, name: &'a str, file: &str, entries: &Json) -> Self {
        tenant.set_secret(name, entries);
        Self::decrypting(tenant, name, file, &json!({"secretRef": {"name": name}}))
    }

    /// Decrypts `file` as a new service account, which has the release's name.
    pub fn with_account(tenant: &'a Tenant, name: &'a str, file: &str, annotations: &Json) -> Self {
        tenant.apply(
            "v1",
            "ServiceAccount",
            name,
            &json!({"metadata": {"annotations": annotations}}),
        );
        Self::decrypting(
            tenant,
            name,
            file,
            &json!({"secretRef": null, "serviceAccountName": name}),
        )
    }

    pub fn decrypting(tenant: &'a Tenant, name: &'a str, file: &str, decryption: &Json) -> Self {
        let release = Self {
            tenant,
            name,
            reason: "DecryptionFailed",
        };
        release.write(file);
        tenant.deploy(
            name,
            &json!({"valuesFilesEncrypted": [format!("{name}.yaml")], "decryption": decryption}),
        );
        release
    }

    /// Resolves the placeholders of `file`. `changes` is merged into the spec.
    pub fn with_references(
        tenant: &'a Tenant,
        name: &'a str,
        file: &str,
        settings: &Json,
        changes: &Json,
    ) -> Self {
        let release = Self {
            tenant,
            name,
            reason: "ReferenceFailed",
        };
        release.write(file);
        tenant.set_secret(name, settings);
        let references = json!({"files": [format!("{name}.yaml")], "secretRef": {"name": name}});
        let mut spec = json!({"valuesFilesEncrypted": null, "decryption": null, "valuesReferences": references});
        for (field, value) in changes.as_object().unwrap() {
            spec[field] = with(&spec[field], value);
        }
        tenant.deploy(name, &spec);
        release
    }

    fn write(&self, file: &str) {
        self.tenant
            .write(&format!("charts/shop/{}.yaml", self.name), file);
    }

    pub fn push(&self, file: &str) {
        self.write(file);
        self.tenant.push();
    }

    /// Replaces its Secret's entries.
    pub fn set_secret(&self, entries: &Json) {
        self.tenant.set_secret(self.name, entries);
    }

    pub fn values(&self) -> Json {
        self.tenant.delivered_values(self.name).unwrap_or_default()
    }

    #[track_caller]
    pub fn delivers(&self, password: &str) -> &Self {
        self.tenant.wait_for_password(self.name, password);
        self
    }

    /// Waits for a failure whose message has the first part, and expects the others in it.
    #[track_caller]
    pub fn fails(&self, parts: &[&str]) -> &Self {
        assert_contains(
            &self
                .tenant
                .wait_for_message(self.name, "ValuesDecrypted", self.reason, parts[0]),
            parts,
        );
        self
    }

    /// As `fails`, and nothing was ever delivered.
    #[track_caller]
    pub fn is_denied(&self, parts: &[&str]) -> &Self {
        assert_eq!(self.fails(parts).values(), Json::Null);
        self
    }
}
