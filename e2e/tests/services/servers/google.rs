//! A stand-in for Google: Cloud KMS, Secret Manager, OAuth 2.0,
//! the Security Token Service, IAM Credentials and the metadata server.

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{Json, json};

use super::stand_in::{Request, StandIn, reply};
use super::tokens::{Issued, REGISTERED, service_account_of};
use crate::support::Unwrapped;

pub const KEY: &str = "projects/shop/locations/global/keyRings/live/cryptoKeys/sops";
/// May decrypt. So may the user, the machine, and any Kubernetes account named `direct`.
pub const DECRYPTER: &str = "decrypter@shop.iam.gserviceaccount.com";
/// May only impersonate the decrypter, as may any Kubernetes account.
pub const DELEGATE: &str = "delegate@shop.iam.gserviceaccount.com";
pub const PROVIDER: &str =
    "projects/1/locations/global/workloadIdentityPools/pool/providers/cluster";
/// Its only allowed audience is its name as a URL.
pub const STRICT_PROVIDER: &str =
    "projects/1/locations/global/workloadIdentityPools/pool/providers/strict";
pub const REFRESH_TOKEN: &str = "CANARY-refresh";
/// The decrypter's, as `gcloud auth print-access-token` gives it.
pub const ACCESS_TOKEN: &str = "CANARY-printed";
/// GitHub Actions gives the second for the first.
pub const ACTIONS_TOKENS: [&str; 2] = ["CANARY-request", "CANARY-job"];
const GKE_AUDIENCE: &str = "identitynamespace:shop.svc.id.goog:\
    https://container.googleapis.com/v1/projects/shop/locations/europe-west1/clusters/live";
const SCOPES: [&str; 2] = [
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/cloudkms",
];

pub struct Google(pub StandIn);

impl Google {
    pub fn start() -> Self {
        let issued = Issued::default();
        Self(StandIn::start(move |request| answer(request, &issued)))
    }

    pub fn environment(&self) -> [(&str, &str); 5] {
        let url = self.0.url.as_str();
        [
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS", url),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER", url),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_STS", url),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS", url),
            ("GCE_METADATA_HOST", &url["http://".len()..]),
        ]
    }

    /// A service account's key file.
    pub fn key_file(&self, email: &str) -> Json {
        json!({
            "type": "service_account",
            "project_id": "shop",
            "private_key_id": "1",
            "private_key": REGISTERED.key,
            "client_email": email,
            "token_uri": format!("{}/token", self.0.url),
        })
    }
}

/// A `gcp_kms` list. The ciphertext is the key's name and the plaintext.
pub fn wrap(file: &Unwrapped) -> Json {
    json!([{"resource_id": KEY, "enc": BASE64_STANDARD.encode([KEY.as_bytes(), &file.data_key].concat())}])
}

fn error(code: u16, status: &str) -> Response {
    let details = json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": format!("IAM_{status}")}]);
    let message = "CANARY: a reply may quote the request";
    reply(
        code,
        json!({"error": {"code": code, "status": status, "message": message, "details": details}}),
    )
}

fn answer(request: &Request, issued: &Issued) -> Response {
    let grant = |principal: Option<String>| match principal {
        Some(principal) => {
            let kind = "urn:ietf:params:oauth:token-type:access_token";
            let token = issued.issue(&principal);
            reply(
                200,
                json!({"access_token": token, "issued_token_type": kind, "expires_in": 3599, "token_type": "Bearer"}),
            )
        }
        None => reply(
            400,
            json!({"error": "invalid_grant", "error_description": "CANARY"}),
        ),
    };
    let caller = issued
        .principal(request.bearer())
        .or((request.bearer() == ACCESS_TOKEN).then(|| DECRYPTER.into()));
    // A service account may sign its own token.
    let caller = caller.or_else(|| account_of(&REGISTERED.verify(request.bearer())?));
    let (method, path) = request.route();
    match (method, &path[..], caller) {
        ("POST", ["token"], _) => grant(oauth_principal(request)),
        ("POST", ["v1", "token"], _) => grant(federated_principal(request)),
        ("GET", ["computeMetadata", "v1", rest @ ..], _)
            if request.header("metadata-flavor") == "Google" =>
        {
            match rest {
                ["project", "project-id"] => "shop".into_response(),
                ["instance", "attributes", "cluster-location"] => "europe-west1".into_response(),
                ["instance", "attributes", "cluster-name"] => "live".into_response(),
                ["instance", "service-accounts", "default", "token"] => {
                    grant(Some(DECRYPTER.into()))
                }
                _ => error(404, "NOT_FOUND"),
            }
        }
        ("GET", ["actions"], _) if request.bearer() == ACTIONS_TOKENS[0] => {
            reply(200, json!({"value": ACTIONS_TOKENS[1]}))
        }
        (_, _, None) => error(401, "UNAUTHENTICATED"),
        ("POST", ["v1", "projects", "-", "serviceAccounts", call], Some(caller)) => {
            let has_scope = SCOPES
                .iter()
                .any(|scope| request.json()["scope"] == json!([scope]));
            if *call != format!("{DECRYPTER}:generateAccessToken")
                || !has_scope
                || caller != DELEGATE && !caller.contains(':')
            {
                return error(403, "PERMISSION_DENIED");
            }
            reply(
                200,
                json!({"accessToken": issued.issue(DECRYPTER), "expireTime": "2100-01-01T00:00:00Z"}),
            )
        }
        (_, _, Some(caller)) if caller != DECRYPTER && !caller.ends_with(":direct") => {
            error(403, "PERMISSION_DENIED")
        }
        ("GET", ["v1", "projects", "shop", "secrets", id, "versions", version], _) => {
            let payload: &[u8] = match (*id, *version) {
                ("db", "latest:access") => br#"{"password": "CANARY-latest"}"#,
                ("db", "1:access") => b"CANARY-first",
                ("store", "latest:access") => b"\xff\x00\xfe",
                _ => return error(404, "NOT_FOUND"),
            };
            reply(
                200,
                json!({"payload": {"data": BASE64_STANDARD.encode(payload)}}),
            )
        }
        _ => kms(request),
    }
}

fn kms(request: &Request) -> Response {
    let bytes = |name: &str| {
        BASE64_STANDARD
            .decode(request.json()[name].as_str().unwrap_or_default())
            .unwrap_or_default()
    };
    match (
        request.method.as_str(),
        request.uri.path().strip_prefix(&format!("/v1/{KEY}:")),
    ) {
        ("POST", Some("encrypt")) => reply(
            200,
            json!({"name": KEY, "ciphertext": BASE64_STANDARD.encode([KEY.as_bytes(), &bytes("plaintext")].concat())}),
        ),
        ("POST", Some("decrypt")) => match bytes("ciphertext").strip_prefix(KEY.as_bytes()) {
            Some(plaintext) => reply(
                200,
                json!({"plaintext": BASE64_STANDARD.encode(plaintext), "usedPrimary": true}),
            ),
            None => error(400, "INVALID_ARGUMENT"),
        },
        _ => error(404, "NOT_FOUND"),
    }
}

fn oauth_principal(request: &Request) -> Option<String> {
    // The token endpoint takes JSON too.
    let field = |name: &str| {
        request.json()[name]
            .as_str()
            .map_or_else(|| request.form(name), str::to_owned)
    };
    if field("grant_type") == "refresh_token" {
        let given = ["client_id", "client_secret", "refresh_token"].map(field);
        return (given == ["gcloud", "CANARY-client", REFRESH_TOKEN]).then(|| DECRYPTER.into());
    }
    let assertion = REGISTERED.verify(&field("assertion"))?;
    let is_valid = field("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        && assertion.1["aud"] == format!("http://{}/token", request.header("host"));
    account_of(&assertion).filter(|_| is_valid)
}

fn account_of((header, claims): &(Json, Json)) -> Option<String> {
    let is_valid = header["kid"] == "1" && SCOPES.contains(&claims["scope"].as_str()?);
    claims["iss"]
        .as_str()
        .filter(|_| is_valid)
        .map(str::to_owned)
}

fn federated_principal(request: &Request) -> Option<String> {
    let is_valid = request.form("grant_type") == "urn:ietf:params:oauth:grant-type:token-exchange"
        && request.form("requested_token_type") == "urn:ietf:params:oauth:token-type:access_token"
        && request.form("subject_token_type") == "urn:ietf:params:oauth:token-type:jwt"
        && (SCOPES.contains(&&*request.form("scope"))
            || request.form("scope").ends_with("/auth/iam"))
        && request.header("authorization").is_empty();
    let audience = match request.form("audience") {
        gke if gke == GKE_AUDIENCE => "shop.svc.id.goog".to_owned(),
        provider if provider == format!("//iam.googleapis.com/{PROVIDER}") => provider,
        strict if strict == format!("//iam.googleapis.com/{STRICT_PROVIDER}") => {
            format!("https:{strict}")
        }
        _ => return None,
    };
    if request.form("subject_token") == ACTIONS_TOKENS[1] {
        return is_valid.then(|| "repo:shop".into());
    }
    service_account_of(&request.form("subject_token"), &audience).filter(|_| is_valid)
}
