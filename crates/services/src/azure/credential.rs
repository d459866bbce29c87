//! The ways to log in to Microsoft Entra ID with a secret, a certificate or a federated token.

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use document::{SecretBytes, SecretText};
use serde_json::json;
use url::Url;

use super::machine::{self, Token};
use crate::{Error, Scope, ServiceAccount, Settings, join_path, jwt};

/// Each cloud's vault domains, with the authority that issues their tokens.
pub(super) const CLOUDS: [(&str, &str); 6] = [
    (".vault.azure.net", "login.microsoftonline.com"),
    (".managedhsm.azure.net", "login.microsoftonline.com"),
    (".vault.azure.cn", "login.chinacloudapi.cn"),
    (".managedhsm.azure.cn", "login.chinacloudapi.cn"),
    (".vault.usgovcloudapi.net", "login.microsoftonline.us"),
    (".managedhsm.usgovcloudapi.net", "login.microsoftonline.us"),
];
const MAX_CERTIFICATE_BYTES: usize = 64 << 10;

/// Who logs in. `settings` uses the names of Azure's environment variables, whatever the source.
pub struct Credential {
    settings: Settings,
    account: Option<ServiceAccount>,
}

impl Credential {
    /// Reads a `sops.azure-kv` entry.
    pub fn entry_to_settings(entry: &SecretText) -> Result<Settings, Error> {
        let fields = Settings::from_document("sops.azure-kv", entry)?.with_lowercase_names();
        let get = |name: &str| fields.get(&name.to_lowercase());
        let mut settings = Settings::default();
        // Flux's own names take precedence over those that `az ad sp create-for-rbac` prints.
        let has_proof = get("clientSecret").or(get("clientCertificate")).is_some();
        if get("tenantId").is_some() && get("clientId").is_some() && !has_proof {
            return Err(Error::new(
                "sops.azure-kv has tenantId and clientId, so it needs clientSecret or clientCertificate; for a managed identity, remove tenantId",
            ));
        }
        let has_own_form = get("tenantId").is_some() && has_proof;
        let az_form = [
            ("tenant", "AZURE_TENANT_ID"),
            ("appId", "AZURE_CLIENT_ID"),
            ("password", "AZURE_CLIENT_SECRET"),
        ];
        let own_form = [
            ("tenantId", "AZURE_TENANT_ID"),
            ("clientId", "AZURE_CLIENT_ID"),
            ("clientSecret", "AZURE_CLIENT_SECRET"),
            ("clientCertificate", "AZURE_CLIENT_CERTIFICATE"),
            (
                "clientCertificatePassword",
                "AZURE_CLIENT_CERTIFICATE_PASSWORD",
            ),
            (
                "clientCertificateSendChain",
                "AZURE_CLIENT_SEND_CERTIFICATE_CHAIN",
            ),
            ("authorityHost", "AZURE_AUTHORITY_HOST"),
        ];
        let fallback: &[_] = if has_own_form { &[] } else { &az_form };
        for (field, name) in own_form.iter().chain(fallback) {
            if let Some(value) = get(field) {
                settings.set(name, value);
            }
        }
        settings
            .require("AZURE_CLIENT_ID")
            .map_err(|_| Error::new("sops.azure-kv has neither clientId nor appId"))?;
        Ok(settings)
    }

    /// The given settings, else the object's service account, else the process's own identity if
    /// that is allowed.
    pub async fn choose(
        scope: &Scope,
        given: Option<Settings>,
        entry: &str,
    ) -> Result<Self, Error> {
        if let Some(settings) = given {
            return Ok(Self {
                settings,
                account: None,
            });
        }
        if let Some(account) = scope.service_account().await? {
            let mut settings = Settings::default();
            settings.set(
                "AZURE_TENANT_ID",
                account.annotation("azure.workload.identity/tenant-id")?,
            );
            settings.set(
                "AZURE_CLIENT_ID",
                account.annotation("azure.workload.identity/client-id")?,
            );
            return Ok(Self {
                settings,
                account: Some(account),
            });
        }
        let own = scope
            .ambient()
            .ok_or_else(|| scope.no_credential(entry, "AZURE_CLIENT_SECRET"))?;
        Ok(Self {
            settings: own.clone(),
            account: None,
        })
    }

    pub fn fingerprint(&self) -> String {
        let account = self.account.as_ref().map(ServiceAccount::fingerprint);
        format!("azure {} {account:?}", self.settings.fingerprint())
    }

    pub(super) async fn log_in(
        &self,
        scope: &Scope,
        vault: &Url,
        resource: &str,
        cloud_authority: &str,
    ) -> Result<Token, Error> {
        let settings = &self.settings;
        let token_url = || {
            let authority = match settings.get("AZURE_AUTHORITY_HOST") {
                Some(named) => scope.admit_unless(
                    settings.trusted,
                    named,
                    &CLOUDS.map(|(_, authority)| authority),
                )?,
                None => scope.endpoint(
                    "AZURE_AUTHORITY_HOST",
                    &format!("https://{cloud_authority}"),
                )?,
            };
            join_path(
                &authority,
                &format!("{}/oauth2/v2.0/token", settings.require("AZURE_TENANT_ID")?),
            )
        };
        let proof = if let Some(secret) = settings.get("AZURE_CLIENT_SECRET") {
            ("client_secret", secret.into())
        } else if let Some(certificate) = self.certificate()? {
            (
                "client_assertion",
                self.certificate_assertion(&certificate, &token_url()?)?,
            )
        } else if let Some(account) = &self.account {
            (
                "client_assertion",
                scope
                    .service_account_token(account, "api://AzureADTokenExchange")
                    .await?,
            )
        } else if let Some(token) = settings.file("AZURE_FEDERATED_TOKEN_FILE")? {
            ("client_assertion", token)
        } else {
            return machine::log_in(scope, settings.get("AZURE_CLIENT_ID"), vault, resource).await;
        };
        let access_scope = format!("{resource}/.default");
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", settings.require("AZURE_CLIENT_ID")?),
            ("scope", &access_scope),
            (proof.0, SecretText::expose(&proof.1)),
        ];
        if proof.0 == "client_assertion" {
            form.push((
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            ));
        }
        scope
            .send(scope.client(None)?.post(token_url()?).form(&form))
            .await?
            .access_token()
    }

    fn certificate(&self) -> Result<Option<SecretBytes>, Error> {
        match self.settings.get("AZURE_CLIENT_CERTIFICATE") {
            Some(inline) => Ok(Some(inline.as_bytes().into())),
            None => self.settings.binary_file("AZURE_CLIENT_CERTIFICATE_PATH"),
        }
    }

    fn certificate_assertion(
        &self,
        certificate: &SecretBytes,
        audience: &Url,
    ) -> Result<SecretText, Error> {
        let unreadable = || {
            Error::new(
                "the client certificate is not PEM or PKCS #12 with its key, or its password is wrong",
            )
        };
        let bytes = Some(certificate.expose())
            .filter(|bytes| bytes.len() <= MAX_CERTIFICATE_BYTES)
            .ok_or_else(unreadable)?;
        let (key, mut chain): (_, Vec<SecretBytes>) = match str::from_utf8(bytes)
            .ok()
            .filter(|text| text.contains("-----BEGIN"))
        {
            Some(pem) => (
                jwt::pem_blocks(pem, "PRIVATE KEY").pop(),
                jwt::pem_blocks(pem, "CERTIFICATE"),
            ),
            // PKCS #12 chooses its own key-derivation cost, up to a gigabyte of memory.
            None if !self.settings.trusted => {
                return Err(Error::new(
                    "clientCertificate must be PEM; convert it with `openssl pkcs12 -nodes`",
                ));
            }
            None => {
                let password = self
                    .settings
                    .get("AZURE_CLIENT_CERTIFICATE_PASSWORD")
                    .unwrap_or_default();
                let store = p12_keystore::KeyStore::from_pkcs12(
                    bytes,
                    password,
                    p12_keystore::Pkcs12ImportPolicy::Relaxed,
                )
                .map_err(|_| unreadable())?;
                let (_, found) = store.private_key_chain().ok_or_else(unreadable)?;
                (
                    Some(found.key().as_der().into()),
                    found
                        .certs()
                        .iter()
                        .map(|certificate| certificate.as_der().into())
                        .collect(),
                )
            }
        };
        // A bundle may have its authorities first.
        let public_key = jwt::public_key(key.as_ref())?;
        let has_key = |certificate: &SecretBytes| {
            certificate
                .expose()
                .windows(public_key.len())
                .any(|part| part == public_key)
        };
        let position = chain.iter().position(has_key).ok_or_else(|| {
            Error::new("no certificate belongs to the client's private key; add the one that is registered in Entra ID")
        })?;
        chain[..=position].rotate_right(1);
        let thumbprint = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, chain[0].expose());
        let mut header = json!({"x5t": BASE64_URL_SAFE_NO_PAD.encode(thumbprint)});
        if matches!(
            self.settings.get("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN"),
            Some("true" | "1")
        ) {
            header["x5c"] = chain
                .iter()
                .map(|certificate| BASE64_STANDARD.encode(certificate.expose()))
                .collect();
        }
        let client = self.settings.require("AZURE_CLIENT_ID")?;
        let now = jiff::Timestamp::now().as_second();
        let mut id = [0; 16];
        aws_lc_rs::rand::fill(&mut id)
            .map_err(|_| Error::new("the system has no source of randomness"))?;
        let claims = json!({"aud": audience.as_str(), "iss": client, "sub": client, "jti": hex::encode(id), "nbf": now});
        jwt::sign(key.as_ref(), header, claims)
    }
}
