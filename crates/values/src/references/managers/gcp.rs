//! Google Secret Manager. PATH is `projects/PROJECT/secrets/ID`, and the one KEY is that id.

use async_trait::async_trait;
use document::SecretText;
use services::google::Credential;
use services::{Error, Scope, Settings, join_path};
use sops::keys::decode_base64;

use super::backend::{Backend, Field, Fields};
use crate::references::{Address, Leases};

pub(crate) struct GoogleSecrets {
    pub scope: Scope,
    pub settings: Settings,
}

impl GoogleSecrets {
    async fn credential(&self) -> Result<Credential, Error> {
        let given = if self.settings.trusted {
            None
        } else {
            self.settings
                .get("GOOGLE_CREDENTIALS")
                .map(SecretText::from)
        };
        Credential::choose_for(&self.scope, given.as_ref(), "GOOGLE_CREDENTIALS").await
    }
}

#[async_trait]
impl Backend for GoogleSecrets {
    async fn read(&self, unit: &Address, _: &mut Leases) -> Result<Fields, Error> {
        let name = format!(
            "{}/versions/{}",
            unit.path,
            unit.version.as_deref().unwrap_or("latest")
        );
        let ["projects", _, "secrets", id, "versions", _] = name.split('/').collect::<Vec<_>>()[..]
        else {
            return Err(Error::new(
                "the path must look like projects/PROJECT/secrets/ID",
            ));
        };
        let scope = &self.scope;
        let server = scope.endpoint(
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER",
            "https://secretmanager.googleapis.com",
        )?;
        let url = join_path(&server, &format!("v1/{name}:access"))?;
        let reply = self
            .credential()
            .await?
            .send(scope, |client| client.get(url))
            .await?;
        let payload = decode_base64(reply.text_at("/payload/data")?.expose())?;
        Ok(Fields::from([(id.to_owned(), Field::Bytes(payload))]))
    }
}
