//! Delinea Secret Server. PATH is a secret's id, and KEY a field's name or slug.

use async_trait::async_trait;
use document::{SecretText, Value};
use serde_json::Value as Json;
use services::{Scope, Settings, join_path};

use super::backend::{Backend, Field, Fields};
use crate::references::{Address, Leases};

pub(crate) struct SecretServer {
    pub scope: Scope,
    pub settings: Settings,
}

/// Servers differ in the case of their JSON names.
fn field<'a>(object: &'a Json, name: &str) -> &'a Json {
    let found = object.as_object().and_then(|fields| {
        fields
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
    });
    found.map_or(&Json::Null, |(_, value)| value)
}

#[async_trait]
impl Backend for SecretServer {
    fn unit(&self, address: &Address) -> Address {
        Address {
            path: address.path.clone(),
            key: String::new(),
            version: None,
        }
    }

    async fn read(&self, unit: &Address, _: &mut Leases) -> Result<Fields, services::Error> {
        let scope = &self.scope;
        let settings = &self.settings;
        let id: u64 = unit.path.parse().map_err(|_| {
            services::Error::new("the path must be a secret's id, which is a number")
        })?;
        let server =
            &scope.admit_unless(settings.trusted, settings.require("AVP_DELINEA_URL")?, &[])?;
        let authority = settings
            .get("AVP_DELINEA_CACERT_BYTES")
            .map(SecretText::from)
            .or(settings.file("AVP_DELINEA_CACERT")?);
        let client = &scope.client(authority.as_ref().map(SecretText::expose))?;
        let login = async {
            let user = settings.require("AVP_DELINEA_USER")?;
            let password = settings.require("AVP_DELINEA_PASSWORD")?;
            let mut form = vec![
                ("grant_type", "password"),
                ("username", user),
                ("password", password),
            ];
            form.extend(
                settings
                    .get("AVP_DELINEA_DOMAIN")
                    .map(|domain| ("domain", domain)),
            );
            scope
                .send(client.post(join_path(server, "oauth2/token")?).form(&form))
                .await?
                .access_token()
        };
        let get = |token: SecretText, path: String| async move {
            scope
                .send(
                    client
                        .get(join_path(server, &path)?)
                        .bearer_auth(token.expose()),
                )
                .await
        };
        let read = |token: SecretText| async move {
            let secret = get(token.clone(), format!("api/v1/secrets/{id}"))
                .await?
                .json()?;
            let mut fields = Fields::new();
            for item in field(&secret, "items").as_array().into_iter().flatten() {
                let text = |name: &str| field(item, name).as_str().unwrap_or_default();
                let has_attachment = field(item, "fileAttachmentId")
                    .as_u64()
                    .is_some_and(|id| id != 0);
                let value = if field(item, "isFile") == true
                    && has_attachment
                    && !text("filename").is_empty()
                {
                    Field::Bytes(
                        get(
                            token.clone(),
                            format!("api/v1/secrets/{id}/fields/{}", text("slug")),
                        )
                        .await?
                        .body,
                    )
                } else {
                    Field::Value(Value::from(field(item, "itemValue")))
                };
                fields.insert(text("fieldName").to_owned(), value.clone());
                fields.insert(text("slug").to_owned(), value);
            }
            Ok(fields)
        };
        scope
            .with_login(&["delinea", &settings.fingerprint()], login, read)
            .await
    }
}
