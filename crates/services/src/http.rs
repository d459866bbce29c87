//! HTTP requests, and errors that repeat nothing secret from a reply.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::Error;
use document::{SecretBytes, SecretText};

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
pub(crate) struct Clients(Mutex<HashMap<Option<String>, Client>>);

/// A successful reply.
pub struct Reply {
    pub headers: HeaderMap,
    pub body: SecretBytes,
}

impl Reply {
    pub fn json(&self) -> Result<Json, Error> {
        serde_json::from_slice(self.body.expose()).map_err(|_| Error::new("the reply is not JSON"))
    }

    /// Reads the body as `T`. The error leaves out serde's own words, which can quote a value.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(self.body.expose())
            .map_err(|_| Error::new("the reply is not the JSON that was expected"))
    }

    /// The string at a JSON pointer.
    pub fn text_at(&self, pointer: &str) -> Result<SecretText, Error> {
        let missing = || Error::new(format!("the reply has no {}", pointer[1..].replace('/', ".")));
        self.json()?.pointer(pointer).and_then(Json::as_str).map(SecretText::from).ok_or_else(missing)
    }

    /// The token of an OAuth 2 reply, and its lifetime.
    pub fn access_token(&self) -> Result<(SecretText, Option<Duration>), Error> {
        let json = self.json()?;
        let seconds = json["expires_in"].as_u64().or_else(|| json["expires_in"].as_str()?.parse().ok());
        Ok((self.text_at("/access_token")?, seconds.map(Duration::from_secs)))
    }
}

impl Clients {
    /// A client that trusts the system's certificate authorities, or only those in `authority` (PEM).
    pub fn get(&self, authority: Option<&str>) -> Result<Client, Error> {
        let key = authority.map(str::to_owned);
        if let Some(client) = self.0.lock().get(&key) {
            return Ok(client.clone());
        }
        let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent("flux-sops");
        if let Some(pem) = authority {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|found| !found.is_empty());
            builder =
                builder.tls_certs_only(certificates.ok_or_else(|| Error::new("the CA is not a PEM certificate"))?);
        }
        let client = builder.build().map_err(|error| transport_error("TLS", &error))?;
        let mut clients = self.0.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }
}

pub(crate) fn unsendable() -> Error {
    Error::new("a credential has a character that HTTP cannot carry")
}

/// Sends a request once, and reads a reply of limited size.
pub(crate) async fn execute(client: &Client, request: &Request, origin: &str) -> Result<Reply, Error> {
    let sent = client.execute(request.try_clone().ok_or_else(unsendable)?).await;
    let mut response = sent.map_err(|error| transport_error(origin, &error))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| transport_error(origin, &error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Error::new(format!("the reply exceeds the limit of {} MiB", MAX_REPLY_BYTES >> 20)));
        }
    }
    let reply = Reply { headers: std::mem::take(response.headers_mut()), body: body.into() };
    if response.status().is_success() { Ok(reply) } else { Err(refusal(response.status(), &reply)) }
}

fn transport_error(origin: &str, error: &reqwest::Error) -> Error {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Error::outage(format!("cannot reach {origin}: {}", cause.map_or("the request failed".into(), ToString::to_string)))
}

fn refusal(status: StatusCode, reply: &Reply) -> Error {
    let json = reply.json().unwrap_or_default();
    let text = String::from_utf8_lossy(reply.body.expose());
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
        Error::new(format!("HTTP {status}{}{remedy}", cause.map(|c| format!(" ({c})")).unwrap_or_default()));
    error.status = Some(status.as_u16());
    error.is_outage = status.is_server_error();
    if status == StatusCode::TOO_MANY_REQUESTS {
        let asked = reply.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        error.throttled = Some(Duration::from_secs(asked.unwrap_or(0)));
    }
    error
}
