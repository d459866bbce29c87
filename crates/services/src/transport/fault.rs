//! Errors for a request that failed. They keep a service's codes, and repeat nothing secret from
//! its reply.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value as Json;
use url::Url;

use crate::Error;
use crate::transport::proxy::proxy_for;

/// Vault says this, with 404, of a KV 2 path that lacks `data/`.
pub const KV2_PATH_WARNING: &str = "Invalid path for a versioned K/V secrets engine";
/// The only phrases that are repeated from a refusal, which could otherwise quote the request.
const KNOWN_CAUSES: [&str; 13] = [
    KV2_PATH_WARNING,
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

/// An error and all that led to it. `io::Error` leaves the one that it wraps out of its sources.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| {
        match cause.downcast_ref::<std::io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => cause.source(),
        }
    })
}

pub(crate) fn transport_error(url: &Url, error: &reqwest::Error) -> Error {
    let origin = url.origin().ascii_serialization();
    let cause = causes(error)
        .skip(1)
        .last()
        .map_or("the request failed".into(), ToString::to_string);
    if causes(error).any(|cause| cause.is::<rustls::Error>()) {
        return Error::outage(format!(
            "cannot reach {origin}: TLS failed: {cause}; check the CA and the certificates"
        ));
    }
    if error.is_connect() && proxy_for(url).is_some() {
        let message = format!(
            "cannot reach {origin} through the proxy: {cause}; check HTTPS_PROXY and NO_PROXY"
        );
        return Error::outage(message).transient();
    }
    if error.is_dns() {
        return Error::outage(format!(
            "cannot reach {origin}: DNS has no address for it; check the name"
        ));
    }
    Error::outage(format!("cannot reach {origin}: {cause}")).transient()
}

/// The words that name an error, from the general to the particular.
fn codes(json: &Json) -> Vec<String> {
    let in_details = json["error"]["details"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|detail| &detail["reason"]);
    let places = [
        "/__type",
        "/error",
        "/errorCode",
        "/error/status",
        "/error/code",
        "/error/innererror/code",
    ];
    let texts = places
        .iter()
        .filter_map(|at| json.pointer(at))
        .chain(in_details)
        .filter_map(Json::as_str);
    let is_code = |code: &&str| {
        (1..=60).contains(&code.len()) && code.bytes().all(|b| b.is_ascii_alphabetic() || b == b'_')
    };
    // AWS may put a namespace before its code.
    let words = texts
        .filter_map(|text| text.rsplit('#').next())
        .filter(is_code)
        .map(str::to_owned);
    let of_entra = json["error_codes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_u64);
    words
        .chain(of_entra.map(|number| format!("AADSTS{number}")))
        .take(4)
        .collect()
}

pub(crate) fn refusal(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Error {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let codes = codes(&serde_json::from_slice(body).unwrap_or_default());
    let text = String::from_utf8_lossy(body);
    let cause = KNOWN_CAUSES
        .into_iter()
        .find(|known| text.contains(known))
        .map_or(codes.join(", "), str::to_owned);
    let cause = if cause.is_empty() {
        cause
    } else {
        format!(" ({cause})")
    };
    let remedy = match status.as_u16() {
        300..=399 => "; redirects are not followed, so name the final address",
        401 | 403 => "; check the credential and its permissions",
        404 => "; check the name",
        407 => "; check the login in HTTP_PROXY",
        _ => "",
    };
    let mut error = Error::new(format!("HTTP {status}{cause}{remedy}"));
    error.status = Some(status.as_u16());
    error.code = codes.last().cloned();
    // 412 is a Vault standby that lags behind.
    error.is_transient = matches!(status.as_u16(), 408 | 412 | 500 | 502..=599);
    error.is_outage = status.is_server_error() || error.is_transient;
    if matches!(status.as_u16(), 301 | 302 | 307) {
        error.location = header("location").map(Box::from);
    }
    if status == StatusCode::TOO_MANY_REQUESTS {
        let asked = header("retry-after").and_then(|seconds| seconds.parse().ok());
        error.throttled = Some(Duration::from_secs(asked.unwrap_or(0)));
    }
    error
}
