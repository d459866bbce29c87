//! Chooses how to log in to a Vault.

use document::SecretText;
use serde_json::{Value as Json, json};

use super::login::Login;
use super::server::Vault;
use crate::account::{PROVIDER, VAULT_LOGIN_PATH, VAULT_ROLE};
use crate::{Error, Scope, ServiceAccount, Settings};

const POD_TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

impl Vault {
    /// For a tenant whose key Secret has no token: its service account, or else the process's own
    /// login.
    pub async fn login_without_token(&mut self) -> Result<Login, Error> {
        let Some(account) = self.scope.service_account().await? else {
            return self.own_login().await;
        };
        // The other annotations need this one.
        if account.annotation(PROVIDER).is_ok() {
            return self.annotated_login(account).await;
        }
        let unlisted = "no credential; add sops.vault-token to the Secret, or list this address in --sops-vault-configmap";
        let path = self
            .login_path
            .clone()
            .ok_or_else(|| Error::new(unlisted))?;
        Ok(Login::Kubernetes {
            path,
            role: format!("{}_{}", account.namespace, account.name),
            account,
        })
    }

    async fn annotated_login(&mut self, account: ServiceAccount) -> Result<Login, Error> {
        // The administrator's list fixes the path and the role, and a tenant may not undo that.
        if !self.scope.vault_instances().await?.is_empty() {
            return Err(account.error(
                "has the credential annotations, which cannot be combined with --sops-vault-configmap; remove them",
            ));
        }
        let path = account
            .annotation(VAULT_LOGIN_PATH)?
            .trim_matches('/')
            .to_owned();
        if !path.ends_with("/login") {
            return Err(account.error(&format!(
                "needs a path such as auth/jwt/login in {VAULT_LOGIN_PATH}"
            )));
        }
        self.withhold_client_certificate();
        Ok(Login::Kubernetes {
            path,
            role: account.annotation(VAULT_ROLE)?.to_owned(),
            account,
        })
    }

    async fn own_login(&self) -> Result<Login, Error> {
        let settings = self.scope.ambient();
        let with_method = settings.filter(|settings| settings.get("AVP_AUTH_TYPE").is_some());
        match (ambient_token(&self.scope), with_method) {
            // Another allowed server may be a tenant's.
            (Some(token), _) if self.is_own || self.scope.config().single_user => {
                Ok(Login::Token(token))
            }
            (None, Some(settings)) if self.is_own => self.login_from(settings).await,
            // Vault Proxy adds a token to a request that has none.
            (None, None) if self.is_own && self.scope.config().single_user => {
                Ok(Login::Token("".into()))
            }
            (None, None) => Err(self.scope.no_credential("sops.vault-token", "VAULT_TOKEN")),
            _ => Err(Error::new(
                "no credential; this server's own token is sent only to its VAULT_ADDR",
            )),
        }
    }

    /// The login that argocd-vault-plugin's `AVP_*` settings describe.
    pub async fn login_from(&self, settings: &Settings) -> Result<Login, Error> {
        let mount = |default: &str| {
            settings
                .get("AVP_MOUNT_PATH")
                .unwrap_or(default)
                .trim_matches('/')
                .to_owned()
        };
        let method = settings.get("AVP_AUTH_TYPE").unwrap_or("token").trim();
        let write = |path: String, body: Json| {
            Ok(Login::Write {
                path,
                body: body.to_string().into(),
                can_lock: ["approle", "userpass"].contains(&method),
            })
        };
        match method {
            "token" => {
                let may_use_saved = settings.trusted && settings.get("VAULT_TOKEN").is_none();
                match ambient_token(&self.scope) {
                    Some(saved) if may_use_saved => Ok(Login::Token(saved)),
                    _ => Ok(Login::Token(settings.require("VAULT_TOKEN")?.into())),
                }
            }
            "approle" => write(
                format!("{}/login", mount("auth/approle")),
                json!({"role_id": settings.require("AVP_ROLE_ID")?, "secret_id": settings.require("AVP_SECRET_ID")?}),
            ),
            "userpass" => write(
                format!(
                    "{}/login/{}",
                    mount("auth/userpass"),
                    settings.require("AVP_USERNAME")?
                ),
                json!({"password": settings.require("AVP_PASSWORD")?}),
            ),
            "github" => write(
                format!("{}/login", mount("auth/github")),
                json!({"token": settings.require("AVP_GITHUB_TOKEN")?}),
            ),
            "k8s" => {
                let named = settings
                    .get("AVP_K8S_MOUNT_PATH")
                    .or(settings.get("AVP_MOUNT_PATH"));
                let path = named
                    .map(|mount| format!("{}/login", mount.trim_matches('/')))
                    .or(self.login_path.clone());
                let path = path.unwrap_or("auth/kubernetes/login".into());
                let role = settings.require("AVP_K8S_ROLE")?.to_owned();
                let from_file = settings.file("AVP_K8S_TOKEN_PATH")?;
                if let (None, Some(account)) = (&from_file, self.scope.service_account().await?) {
                    return Ok(Login::Kubernetes {
                        path,
                        role,
                        account,
                    });
                }
                let pod_token = || {
                    settings
                        .trusted
                        .then(|| std::fs::read_to_string(POD_TOKEN_FILE).ok())
                        .flatten()
                };
                let jwt = from_file.or_else(|| pod_token().map(SecretText::from));
                let jwt = jwt.ok_or_else(|| Error::new("k8s login needs valuesReferences.serviceAccountName, or outside a controller AVP_K8S_TOKEN_PATH"))?;
                write(path, json!({"role": role, "jwt": jwt.expose().trim()}))
            }
            _ => Err(Error::new(
                "AVP_AUTH_TYPE must be token, approle, k8s, userpass or github",
            )),
        }
    }
}

/// The user's token, where the `vault` command keeps it.
fn ambient_token(scope: &Scope) -> Option<SecretText> {
    let environment = scope.ambient()?;
    environment
        .get("VAULT_TOKEN")
        .map(SecretText::from)
        .or_else(|| {
            let saved = SecretText::from(
                std::fs::read_to_string(format!("{}/.vault-token", environment.get("HOME")?))
                    .ok()?,
            );
            Some(saved.expose().trim().into())
        })
}
