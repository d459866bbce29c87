//! The process's own credentials, through Google's crate. It reads files, runs programs and calls
//! any address that a credential names, so a tenant's never gets here.

use std::time::Duration;

use document::SecretText;
use google_cloud_auth::build_errors::Error as BuildError;
use google_cloud_auth::credentials::service_account::AccessSpecifier;
use google_cloud_auth::credentials::{
    AccessTokenCredentials, external_account, external_account_authorized_user, impersonated, mds,
    service_account, user_account,
};
use google_cloud_auth::errors::CredentialsError;
use serde_json::Value as Json;

use crate::transport::fault::{causes, refusal, transport_error};
use crate::{Error, Scope};

pub(super) const ACCESS_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// The crate does not tell a token's lifetime. Half of this is less than the metadata server leaves
/// of one.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(440);

pub(super) type Token = (SecretText, Option<Duration>);

pub(super) async fn from_file(scope: &Scope, file: &Json) -> Result<Token, Error> {
    let scopes = [ACCESS_SCOPE];
    let build = || {
        let json = file.clone();
        Some(match file["type"].as_str()? {
            "service_account" => service_account::Builder::new(json)
                .with_access_specifier(AccessSpecifier::from_scopes(scopes))
                .build_access_token_credentials(),
            "authorized_user" => user_account::Builder::new(json).build_access_token_credentials(),
            "impersonated_service_account" => impersonated::Builder::new(json)
                .with_scopes(scopes)
                .build_access_token_credentials(),
            "external_account" => external_account::Builder::new(json)
                .with_scopes(scopes)
                .build_access_token_credentials(),
            "external_account_authorized_user" => {
                external_account_authorized_user::Builder::new(json)
                    .build_access_token_credentials()
            }
            _ => return None,
        })
    };
    let unsupported =
        || Error::new("this type of Google credential is unsupported; use a service account key");
    scope
        .call("Google's login", || async {
            token_of(build().ok_or_else(unsupported)?).await
        })
        .await
}

pub(super) async fn from_metadata_server(scope: &Scope, address: &str) -> Result<Token, Error> {
    let build = || {
        mds::Builder::default()
            .with_endpoint(address)
            .build_access_token_credentials()
    };
    scope
        .call("Google's metadata server", || token_of(build()))
        .await
}

async fn token_of(built: Result<AccessTokenCredentials, BuildError>) -> Result<Token, Error> {
    let credentials = built
        .map_err(|_| Error::new("the Google credential lacks a field; create the file again"))?;
    let token = credentials
        .access_token()
        .await
        .map_err(|error| without_secrets(&error))?;
    Ok((token.token.into(), Some(ASSUMED_LIFETIME)))
}

/// The crate's messages hold whole replies, so only the status and the codes are kept.
fn without_secrets(error: &CredentialsError) -> Error {
    let Some(failed) = causes(error).find_map(|cause| cause.downcast_ref::<reqwest::Error>())
    else {
        return Error::new(
            "the Google credential gave no token; check its key, or its credential_source",
        );
    };
    match (failed.status(), failed.url()) {
        (Some(status), _) => {
            let mut messages = causes(error).map(ToString::to_string);
            let body = messages.find_map(|message| {
                Some(
                    message
                        .split_once("body=<")?
                        .1
                        .rsplit_once('>')?
                        .0
                        .to_owned(),
                )
            });
            refusal(
                status,
                &Default::default(),
                SecretText::from(body.unwrap_or_default())
                    .expose()
                    .as_bytes(),
            )
        }
        (None, Some(url)) if !failed.is_decode() => transport_error(url, failed),
        _ => Error::new("the reply is not the JSON that was expected"),
    }
}
