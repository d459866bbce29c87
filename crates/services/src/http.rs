//! HTTP requests, and errors that repeat nothing secret from a reply.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode};
use serde_json::Value as Json;

use super::Scope;
use crate::keys::KeyError;
use crate::{SecretBytes, SecretText};

const MAX_REPLY_BYTES: usize = 2 << 20;
const MAX_CLIENTS: usize = 32;

/// The only phrases that are repeated from a refusal, which could otherwise quote the request.
const KNOWN_CAUSES: [&str; 12] = [
    "permission denied",
    "invalid token",
    "encryption key not found",
    "message authentication failed",
    "invalid role or secret ID",
    "invalid role name",
    "invalid audience",
    "service account name not authorized",
    "namespace not authorized",
    "no handler for route",
    "lease not found",
    "Vault is sealed",
];

/// One client for each set of trusted certificates.
#[derive(Default)]
pub(super) struct Clients(Mutex<HashMap<Option<String>, Client>>);

/// A successful reply.
pub struct Reply {
    pub headers: HeaderMap,
    pub body: SecretBytes,
}

impl Reply {
    pub fn json(&self) -> Result<Json, KeyError> {
        serde_json::from_slice(self.body.expose()).map_err(|_| KeyError::new("the reply is not JSON"))
    }

    /// The string at a JSON pointer.
    pub fn text_at(&self, pointer: &str) -> Result<SecretText, KeyError> {
        let missing = || KeyError::new(format!("the reply has no {}", pointer[1..].replace('/', ".")));
        self.json()?.pointer(pointer).and_then(Json::as_str).map(SecretText::from).ok_or_else(missing)
    }

    /// The token of an OAuth 2 reply, and its lifetime.
    pub fn access_token(&self) -> Result<(SecretText, Option<Duration>), KeyError> {
        let json = self.json()?;
        let seconds = json["expires_in"].as_u64().or_else(|| json["expires_in"].as_str()?.parse().ok());
        Ok((self.text_at("/access_token")?, seconds.map(Duration::from_secs)))
    }
}

impl Scope {
    /// A client that trusts the system's certificate authorities, or only those in `authority` (PEM).
    pub fn client(&self, authority: Option<&str>) -> Result<Client, KeyError> {
        let (clients, key) = (&self.remote.clients.0, authority.map(str::to_owned));
        if let Some(client) = clients.lock().get(&key) {
            return Ok(client.clone());
        }
        let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent("flux-sops");
        if let Some(pem) = authority {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            builder =
                builder.tls_certs_only(certificates.ok_or_else(|| KeyError::new("the CA is not a PEM certificate"))?);
        }
        let client = builder.build().map_err(|error| transport_error("TLS", &error))?;
        let mut clients = clients.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }

    /// Sends a request to an address that has been [admitted](Scope::admit).
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, KeyError> {
        let unsendable = || KeyError::new("a credential has a character that HTTP cannot carry");
        let (client, request) = request.build_split();
        let request = request.map_err(|_| unsendable())?;
        let origin = request.url().origin().ascii_serialization();
        self.call(&origin, || async {
            let sent = client.execute(request.try_clone().ok_or_else(unsendable)?).await;
            let mut response = sent.map_err(|error| transport_error(&origin, &error))?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|error| transport_error(&origin, &error))? {
                body.extend_from_slice(&chunk);
                if body.len() > MAX_REPLY_BYTES {
                    return Err(KeyError::new(format!("the reply exceeds the limit of {} MiB", MAX_REPLY_BYTES >> 20)));
                }
            }
            let reply = Reply { headers: std::mem::take(response.headers_mut()), body: body.into() };
            if response.status().is_success() { Ok(reply) } else { Err(refusal(response.status(), &reply)) }
        })
        .await
    }
}

fn transport_error(origin: &str, error: &reqwest::Error) -> KeyError {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    KeyError::new(format!("cannot reach {origin}: {}", cause.map_or("the request failed".into(), ToString::to_string)))
}

fn refusal(status: StatusCode, reply: &Reply) -> KeyError {
    let (json, text) = (reply.json().unwrap_or_default(), String::from_utf8_lossy(reply.body.expose()));
    let is_code = |code: &&str| code.len() <= 40 && code.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_');
    let code = ["/error/status", "/error/code", "/error", "/errorCode"]
        .iter()
        .find_map(|at| json.pointer(at)?.as_str().filter(is_code));
    let cause = KNOWN_CAUSES.into_iter().find(|known| text.contains(known)).or(code);
    let remedy = match status.as_u16() {
        300..=399 => "; redirects are not followed, so name the final address",
        401 | 403 => "; check the credential and its permissions",
        404 => "; check the name",
        _ => "",
    };
    let mut error =
        KeyError::new(format!("HTTP {status}{}{remedy}", cause.map(|c| format!(" ({c})")).unwrap_or_default()));
    error.status = Some(status.as_u16());
    if status == StatusCode::TOO_MANY_REQUESTS {
        let asked = reply.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        error.throttled = Some(Duration::from_secs(asked.unwrap_or(0)));
    }
    error
}
