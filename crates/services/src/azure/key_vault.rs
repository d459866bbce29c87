//! Requests to a Key Vault.

use serde_json::Value as Json;
use url::Url;

use super::credential::{CLOUDS, Credential};
use super::machine::API_VERSION;
use crate::{Error, Reply, Scope, join_path};

pub struct KeyVault<'a> {
    scope: &'a Scope,
    url: Url,
}

impl<'a> KeyVault<'a> {
    /// Refuses an address that is neither Azure's, nor listed, nor `trusted`.
    pub fn at(scope: &'a Scope, address: &str, trusted: bool) -> Result<Self, Error> {
        Ok(Self {
            url: scope.admit_unless(trusted, address, &CLOUDS.map(|(domain, _)| domain))?,
            scope,
        })
    }

    /// A GET, or with a body a POST. The token's audience follows from the vault's domain, not from
    /// what it asks for.
    pub async fn call(
        &self,
        credential: &Credential,
        path: &str,
        query: &[(&str, &str)],
        body: Option<Json>,
    ) -> Result<Reply, Error> {
        let scope = self.scope;
        let url = join_path(&self.url, path)?;
        let host = self.url.host_str().unwrap_or_default();
        let (domain, authority) = CLOUDS
            .into_iter()
            .find(|(domain, _)| host.ends_with(domain))
            .unwrap_or(CLOUDS[0]);
        let resource = format!("https://{}", &domain[1..]);
        let login = credential.log_in(scope, &url, &resource, authority);
        let url = &url;
        scope
            .with_login(
                // A user's vaults may be in several tenants.
                &[&credential.fingerprint(), self.url.as_str()],
                login,
                |token| async move {
                    let client = scope.client(None)?;
                    let request = body.map_or_else(
                        || client.get(url.clone()),
                        |body| client.post(url.clone()).json(&body),
                    );
                    scope
                        .send(
                            request
                                .query(&[("api-version", API_VERSION)])
                                .query(query)
                                .bearer_auth(token.expose()),
                        )
                        .await
                },
            )
            .await
    }
}
