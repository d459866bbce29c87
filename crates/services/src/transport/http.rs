//! HTTP requests and their replies.

use std::time::Duration;

use document::{SecretBytes, SecretText};
use reqwest::header::HeaderMap;
use reqwest::{Client, Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::Error;
use crate::transport::fault::{refusal, transport_error};

const MAX_REPLY_BYTES: usize = 2 << 20;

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
        let missing = || {
            Error::new(format!(
                "the reply has no {}",
                pointer[1..].replace('/', ".")
            ))
        };
        self.json()?
            .pointer(pointer)
            .and_then(Json::as_str)
            .map(SecretText::from)
            .ok_or_else(missing)
    }

    /// The token of an OAuth 2 reply, and its lifetime.
    pub fn access_token(&self) -> Result<(SecretText, Option<Duration>), Error> {
        let json = self.json()?;
        let seconds = json["expires_in"]
            .as_u64()
            .or_else(|| json["expires_in"].as_str()?.parse().ok());
        Ok((
            self.text_at("/access_token")?,
            seconds.map(Duration::from_secs),
        ))
    }
}

pub(crate) fn unsendable() -> Error {
    Error::new("a credential has a character that HTTP cannot carry")
}

/// Sends a request once, and reads a reply of limited size, whatever its status.
pub(crate) async fn fetch(
    client: &Client,
    request: &Request,
) -> Result<(StatusCode, Reply), Error> {
    let failed = |error| transport_error(request.url(), &error);
    let mut response = client
        .execute(request.try_clone().ok_or_else(unsendable)?)
        .await
        .map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Error::new(format!(
                "the reply exceeds the limit of {} MiB",
                MAX_REPLY_BYTES >> 20
            )));
        }
    }
    Ok((
        response.status(),
        Reply {
            headers: std::mem::take(response.headers_mut()),
            body: body.into(),
        },
    ))
}

/// As [`fetch`], but any status other than success is an error.
pub(crate) async fn execute(client: &Client, request: &Request) -> Result<Reply, Error> {
    let (status, reply) = fetch(client, request).await?;
    if status.is_success() {
        Ok(reply)
    } else {
        Err(refusal(status, &reply.headers, reply.body.expose()))
    }
}
