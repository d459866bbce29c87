//! OpenStack Barbican, in both published formats. The host in the file is never called: the request
//! carries a Keystone token, so the endpoint comes from the catalogue.

use std::time::Duration;

use aes_gcm::aead::Aead;
use aes_gcm::{Aes128Gcm, Aes256Gcm, KeyInit};
use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use services::{Scope, Settings, join_path};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

pub(crate) struct Barbican {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

/// Keystone's reply to a login. The token itself is in a header.
#[derive(Deserialize)]
struct KeystoneReply {
    token: IssuedToken,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuedToken {
    expires_at: Option<String>,
    catalog: Vec<CatalogService>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CatalogService {
    r#type: Option<String>,
    endpoints: Vec<CatalogEndpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CatalogEndpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl IssuedToken {
    /// Barbican's address.
    fn key_manager(&self, interface: &str, region: Option<&str>) -> Option<&str> {
        let is_in_region = |endpoint: &CatalogEndpoint| {
            region.is_none()
                || endpoint.region.as_deref() == region
                || endpoint.region_id.as_deref() == region
        };
        let services = self
            .catalog
            .iter()
            .filter(|service| service.r#type.as_deref() == Some("key-manager"));
        let mut endpoints = services.flat_map(|service| &service.endpoints);
        let found =
            endpoints.find(|endpoint| endpoint.interface == interface && is_in_region(endpoint))?;
        Some(&found.url)
    }
}

impl Barbican {
    fn settings(&self) -> Result<Settings, KeyError> {
        if let Some(entry) = &self.entry {
            return Settings::from_document("sops.barbican", entry);
        }
        let none = || {
            self.scope.no_credential(
                "sops.barbican",
                "OS_CLOUD, or OS_AUTH_URL and the other OS_* variables",
            )
        };
        let own = self.scope.ambient().ok_or_else(none)?;
        if own.get("OS_AUTH_URL").is_some() {
            return Ok(own.clone());
        }
        super::clouds_yaml::read_cloud(own, own.get("OS_CLOUD").ok_or_else(none)?)
    }

    fn client(&self, settings: &Settings) -> Result<reqwest::Client, KeyError> {
        let file = settings.file("OS_CACERT")?;
        self.scope.client(
            settings
                .get("OS_CACERT_PEM")
                .or(file.as_ref().map(SecretText::expose)),
        )
    }

    /// The token and the endpoint, a line each.
    async fn log_in(
        &self,
        settings: &Settings,
        region: Option<&str>,
    ) -> Result<(SecretText, Option<Duration>), KeyError> {
        let keystone =
            self.scope
                .admit_unless(settings.trusted, settings.require("OS_AUTH_URL")?, &[])?;
        let has_version = keystone.path().trim_end_matches('/').ends_with("/v3");
        let url = join_path(
            &keystone,
            if has_version {
                "auth/tokens"
            } else {
                "v3/auth/tokens"
            },
        )?;
        let reply = self
            .scope
            .send(
                self.client(settings)?
                    .post(url)
                    .json(&login_request(settings)?),
            )
            .await?;
        let token = reply
            .headers
            .get("X-Subject-Token")
            .and_then(|token| token.to_str().ok());
        let token = token.ok_or_else(|| KeyError::new("Keystone returned no token"))?;

        let issued = reply.parse::<KeystoneReply>()?.token;
        let interface = settings
            .get("OS_INTERFACE")
            .unwrap_or("public")
            .trim_end_matches("URL");
        let address = issued.key_manager(interface, region).ok_or_else(|| {
            KeyError::new(
                "the catalogue has no key-manager endpoint for this region and interface; check OS_REGION_NAME",
            )
        })?;
        let expiry = issued
            .expires_at
            .as_ref()
            .and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let lifetime = expiry.map(|expiry| {
            expiry
                .duration_since(jiff::Timestamp::now())
                .try_into()
                .unwrap_or_default()
        });
        Ok((format!("{token}\n{address}").into(), lifetime))
    }

    async fn payload(
        &self,
        settings: &Settings,
        reference: &str,
        region: &str,
        accept: &str,
    ) -> Result<SecretBytes, KeyError> {
        let id = reference
            .trim()
            .trim_end_matches('/')
            .rsplit(['/', ':'])
            .next()
            .unwrap_or_default();
        let region = Some(region)
            .filter(|region| !region.is_empty())
            .or(settings.get("OS_REGION_NAME"));
        let identity = [
            "keystone",
            &settings.fingerprint(),
            region.unwrap_or_default(),
        ];
        let read = |login: SecretText| async move {
            let (token, address) = login.expose().split_once('\n').unwrap_or_default();
            let barbican = self.scope.admit_unless(settings.trusted, address, &[])?;
            let version = if barbican.path().trim_end_matches('/').ends_with("/v1") {
                ""
            } else {
                "v1/"
            };
            let request = self.client(settings)?.get(join_path(
                &barbican,
                &format!("{version}secrets/{id}/payload"),
            )?);
            Ok(self
                .scope
                .send(
                    request
                        .header("X-Auth-Token", token)
                        .header("Accept", accept),
                )
                .await?
                .body)
        };
        self.scope
            .with_login(&identity, self.log_in(settings, region), read)
            .await
    }
}

fn login_request(settings: &Settings) -> Result<Json, KeyError> {
    let by_id_or_name = |id: &str, name: &str| {
        settings
            .get(id)
            .map(|id| json!({"id": id}))
            .or_else(|| settings.get(name).map(|name| json!({"name": name})))
    };
    let in_domain = |kind: &str, name: &str| {
        let missing = || KeyError::new(format!("the setting {name} is missing"));
        let mut object = by_id_or_name(&format!("OS_{kind}_ID"), name).ok_or_else(missing)?;
        if object.get("name").is_some() {
            object["domain"] = by_id_or_name(
                &format!("OS_{kind}_DOMAIN_ID"),
                &format!("OS_{kind}_DOMAIN_NAME"),
            )
            .or_else(|| by_id_or_name("OS_DOMAIN_ID", "OS_DOMAIN_NAME"))
            .unwrap_or_else(|| json!({"id": "default"}));
        }
        Ok::<_, KeyError>(object)
    };
    if let Some(mut credential) = by_id_or_name(
        "OS_APPLICATION_CREDENTIAL_ID",
        "OS_APPLICATION_CREDENTIAL_NAME",
    ) {
        credential["secret"] = settings.require("OS_APPLICATION_CREDENTIAL_SECRET")?.into();
        if credential.get("name").is_some() {
            credential["user"] = in_domain("USER", "OS_USERNAME")?;
        }
        return Ok(
            json!({"auth": {"identity": {"methods": ["application_credential"], "application_credential": credential}}}),
        );
    }
    let identity = if let Some(token) = settings.get("OS_TOKEN") {
        json!({"methods": ["token"], "token": {"id": token}})
    } else {
        let mut user = in_domain("USER", "OS_USERNAME")?;
        user["password"] = settings.require("OS_PASSWORD")?.into();
        json!({"methods": ["password"], "password": {"user": user}})
    };
    let scope = match settings.get("OS_TRUST_ID") {
        Some(trust) => json!({"OS-TRUST:trust": {"id": trust}}),
        None => json!({"project": in_domain("PROJECT", "OS_PROJECT_NAME")?}),
    };
    Ok(json!({"auth": {"identity": identity, "scope": scope}}))
}

/// The master secret is two lines of base64: an AES key, and the nonce that every file under it
/// reuses.
fn open_with_master_key(master: &SecretBytes, enc: &str) -> Result<SecretBytes, KeyError> {
    let malformed = || {
        KeyError::new(
            "the Barbican secret is not an AES key and a 12-byte nonce, a line of base64 each",
        )
    };
    let mut lines = str::from_utf8(master.expose())
        .map_err(|_| malformed())?
        .split_whitespace()
        .map(decode_base64);
    let (Some(Ok(key)), Some(Ok(nonce))) = (lines.next(), lines.next()) else {
        return Err(malformed());
    };
    let nonce = nonce.expose().try_into().map_err(|_| malformed())?;
    let wrapped = decode_base64(enc)?;
    let opened = match Aes128Gcm::new_from_slice(key.expose()) {
        Ok(cipher) => cipher.decrypt(nonce, wrapped.expose()),
        Err(_) => Aes256Gcm::new_from_slice(key.expose())
            .map_err(|_| malformed())?
            .decrypt(nonce, wrapped.expose()),
    };
    opened
        .map(SecretBytes::from)
        .map_err(|_| KeyError::new("the Barbican secret does not open this file's `enc`"))
}

#[async_trait]
impl KeyService for Barbican {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(
            wrapping,
            Wrapping::BarbicanMasterKey { .. } | Wrapping::BarbicanStoredKey { .. }
        )
        .then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let settings = self.settings()?;
        let fetch = async {
            match &entry.wrapping {
                Wrapping::BarbicanMasterKey { secret_href } => open_with_master_key(
                    &self
                        .payload(&settings, secret_href, "", "text/plain")
                        .await?,
                    &entry.enc,
                ),
                Wrapping::BarbicanStoredKey { secret_ref, region } => {
                    let named = secret_ref
                        .strip_prefix("region:")
                        .and_then(|rest| Some(rest.split_once(':')?.0));
                    self.payload(
                        &settings,
                        &entry.enc,
                        named.unwrap_or(region),
                        "application/octet-stream",
                    )
                    .await
                }
                _ => Err(KeyError::wrong_kind()),
            }
        };
        self.scope
            .cached_data_key(&["barbican", &settings.fingerprint()], entry, fetch)
            .await
    }
}
