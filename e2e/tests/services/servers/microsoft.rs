//! A stand-in for Microsoft: Entra ID's token endpoint, managed identity, and one Key Vault, under
//! `/shop`.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::rsa::{
    self, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, OaepPublicEncryptingKey,
    PrivateDecryptingKey,
};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::{Json, json};

use super::stand_in::{Request, StandIn, reply};
use super::tokens::{Issued, REGISTERED, der, service_account_of};
use crate::support::Unwrapped;

pub const DIRECTORY: &str = "aaaabbbb-0000-cccc-1111-dddd2222eeee";
/// May use the vault. It has a secret and a certificate, and trusts Kubernetes accounts named
/// `workload`.
pub const CLIENT: &str = "reader";
/// Is known by its certificate's subject, so it must send the chain.
pub const CHAIN_CLIENT: &str = "chained";
pub const CLIENT_SECRET: &str = "CANARY-client&secret";
/// What az prints for a user who may use the vault.
pub const USER_TOKEN: &str = "CANARY-user";
pub const OLD_VERSION: &str = "4387e9f3d6e14c459867679a90fd0f79";
const KEY_VERSION: &str = "4eb68492b5f6421e835d961ad2be3155";

static KEY: LazyLock<PrivateDecryptingKey> =
    LazyLock::new(|| PrivateDecryptingKey::generate(rsa::KeySize::Rsa2048).unwrap());

pub struct Microsoft(pub StandIn);

impl Microsoft {
    pub fn start() -> Self {
        let issued = Issued::default();
        Self(StandIn::start(move |request| answer(request, &issued)))
    }

    pub fn environment(&self) -> [(&str, &str); 2] {
        [
            ("AZURE_AUTHORITY_HOST", &self.0.url),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &self.0.url),
        ]
    }

    /// An `azure_kv` list.
    pub fn wrap(&self, file: &Unwrapped) -> Json {
        let (public, mut wrapped) = (
            OaepPublicEncryptingKey::new(KEY.public_key()).unwrap(),
            [0; 256],
        );
        let enc = BASE64_URL_SAFE_NO_PAD.encode(
            public
                .encrypt(&OAEP_SHA256_MGF1SHA256, &file.data_key, &mut wrapped, None)
                .unwrap(),
        );
        json!([{"vault_url": format!("{}/shop", self.0.url), "name": "sops", "version": KEY_VERSION, "enc": enc}])
    }
}

fn error(status: u16, code: &str) -> Response {
    reply(
        status,
        json!({"error": {"code": code, "message": "CANARY: a reply may quote the request"}}),
    )
}

fn answer(request: &Request, issued: &Issued) -> Response {
    let secret = |value: &str| {
        reply(
            200,
            json!({"value": value, "attributes": {"enabled": true}}),
        )
    };
    let (method, path) = request.route();
    match (method, &path[..]) {
        ("POST", [DIRECTORY, "oauth2", "v2.0", "token"]) if is_valid_login(request) => reply(
            200,
            json!({"token_type": "Bearer", "expires_in": 3599, "access_token": issued.issue(&request.form("client_id"))}),
        ),
        ("POST", [_, "oauth2", ..]) => reply(
            401,
            json!({"error": "invalid_client", "error_description": "CANARY", "error_codes": [7000215]}),
        ),
        ("GET", ["metadata", "identity", "oauth2", "token"]) => {
            let given = [
                request.header("metadata").into(),
                request.query("api-version"),
                request.query("resource"),
            ];
            if given != ["true", "2019-08-01", "https://vault.azure.net"] {
                return reply(400, json!({"error": "invalid_request"}));
            }
            // Here the time is a string.
            let token = issued.issue("machine");
            reply(
                200,
                json!({"token_type": "Bearer", "expires_on": "4102444800", "resource": given[2], "access_token": token}),
            )
        }
        _ if issued.principal(request.bearer()).is_none() && request.bearer() != USER_TOKEN => {
            let challenge = format!(
                r#"Bearer authorization="https://login.microsoftonline.com/{DIRECTORY}", resource="https://vault.azure.net""#
            );
            (
                [("www-authenticate", challenge)],
                error(401, "Unauthorized"),
            )
                .into_response()
        }
        _ if !["7.4", "7.5"].contains(&&*request.query("api-version")) => {
            error(400, "BadParameter")
        }
        ("POST", ["shop", "keys", "sops", KEY_VERSION, "decrypt"]) => {
            match decrypt(&request.json()) {
                Some(value) => reply(
                    200,
                    json!({"kid": format!("/keys/sops/{KEY_VERSION}"), "value": value}),
                ),
                None => error(400, "BadParameter"),
            }
        }
        ("GET", ["shop", "secrets", "db-password"] | ["shop", "secrets", "db-password", ""]) => {
            secret("CANARY-latest")
        }
        ("GET", ["shop", "secrets", "db-password", OLD_VERSION]) => secret("CANARY-old"),
        ("GET", ["shop", "secrets", "disabled", ..]) => reply(
            403,
            json!({"error": {"code": "Forbidden", "innererror": {"code": "SecretDisabled"}}}),
        ),
        ("GET", ["shop", "secrets", "denied", ..]) => reply(
            403,
            json!({"error": {"code": "Forbidden", "innererror": {"code": "ForbiddenByRbac"}}}),
        ),
        ("GET", ["shop", "secrets", ..]) => error(404, "SecretNotFound"),
        _ => error(404, "KeyNotFound"),
    }
}

fn decrypt(body: &Json) -> Option<String> {
    let wrapped = BASE64_URL_SAFE_NO_PAD
        .decode(
            body["value"]
                .as_str()
                .filter(|_| body["alg"] == "RSA-OAEP-256")?,
        )
        .ok()?;
    let (private, mut opened) = (
        OaepPrivateDecryptingKey::new(KEY.clone()).unwrap(),
        [0; 256],
    );
    Some(
        BASE64_URL_SAFE_NO_PAD.encode(
            private
                .decrypt(&OAEP_SHA256_MGF1SHA256, &wrapped, &mut opened, None)
                .ok()?,
        ),
    )
}

fn is_valid_login(request: &Request) -> bool {
    let (client, assertion) = (request.form("client_id"), request.form("client_assertion"));
    if request.form("grant_type") != "client_credentials"
        || request.form("scope") != "https://vault.azure.net/.default"
        || ![CLIENT, CHAIN_CLIENT].contains(&&*client)
    {
        return false;
    }
    if request.form("client_assertion_type")
        != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
    {
        return request.form("client_secret") == CLIENT_SECRET;
    }
    let Some((header, claims)) = REGISTERED.verify(&assertion) else {
        return service_account_of(&assertion, "api://AzureADTokenExchange")
            .is_some_and(|name| name.ends_with(":workload"));
    };
    let certificate = der(&REGISTERED.certificate);
    header["x5t"] == BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &certificate))
        && (client != CHAIN_CLIENT
            || header["x5c"] == json!([BASE64_STANDARD.encode(&certificate)]))
        && claims["aud"] == format!("http://{}{}", request.header("host"), request.uri)
        && claims["iss"] == client
        && claims["sub"] == client
        && claims["jti"].is_string()
        && claims["nbf"].is_i64()
}
