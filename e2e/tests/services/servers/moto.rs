//! moto, for AWS KMS, STS and Secrets Manager. The shared one checks no signature, but it keeps
//! accounts apart: a key of [`OTHER_ACCOUNT`] opens only for a session that STS issued for a role
//! there.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use axum::response::{IntoResponse, Response};
use e2e::process::{Process, command, free_port, scratch};
use e2e::stand_ins::server::request;
use e2e::tenant::with_password;
use e2e::{Json, RUNTIME, eventually, json};

use super::stand_in::{Request, StandIn, reply};
use crate::support::encrypt;

/// Where any access key that moto does not know belongs.
pub const OWN_ACCOUNT: &str = "123456789012";
pub const OTHER_ACCOUNT: &str = "111122223333";
pub const OTHER_ROLE: &str = "arn:aws:iam::111122223333:role/reader";

static MOTO: LazyLock<(String, Process)> = LazyLock::new(start);

/// A server of its own, with its address.
pub fn start() -> (String, Process) {
    let port = free_port().to_string();
    let process = Process::start(
        command("moto_server").args(["-H", "127.0.0.1", "-p", &port]),
        &scratch("moto").join("log"),
    );
    let url = format!("http://127.0.0.1:{port}");
    eventually("moto", || {
        request("GET", &format!("{url}/moto-api/"), &[], None).ok_or_else(|| process.log())
    });
    (url, process)
}

/// moto finds the service and the region in it.
pub fn authorization(region: &str, service: &str) -> String {
    format!(
        "AWS4-HMAC-SHA256 Credential=admin/20260101/{region}/{service}/aws4_request, SignedHeaders=host, Signature=0"
    )
}

/// Calls a service as an account's administrator.
pub fn call(url: &str, account: &str, authorization: &str, target: &str, body: &Json) -> Json {
    let headers = [
        ("authorization", authorization),
        ("x-amz-target", target),
        ("x-moto-account-id", account),
    ];
    let (status, text) = request("POST", url, &headers, Some(body)).unwrap();
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap_or_default()
}

pub fn kms(account: &str, region: &str, action: &str, body: &Json) -> Json {
    call(
        &MOTO.0,
        account,
        &authorization(region, "kms"),
        &format!("TrentService.{action}"),
        body,
    )
}

pub fn secrets_manager(region: &str, action: &str, body: &Json) -> Json {
    call(
        &MOTO.0,
        OWN_ACCOUNT,
        &authorization(region, "secretsmanager"),
        &format!("secretsmanager.{action}"),
        body,
    )
}

/// Returns its ARN.
pub fn create_key(account: &str, region: &str) -> String {
    kms(account, region, "CreateKey", &json!({}))["KeyMetadata"]["Arn"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The environment in which the real sops encrypts.
pub fn sops_environment() -> [(&'static str, &'static str); 3] {
    [
        ("AWS_ENDPOINT_URL", &MOTO.0),
        ("AWS_ACCESS_KEY_ID", "author"),
        ("AWS_SECRET_ACCESS_KEY", "CANARY-author"),
    ]
}

pub fn encrypt_password(flags: &[&str], password: &str) -> String {
    encrypt(flags, &sops_environment(), &with_password(password))
}

/// A `sops.aws-kms` entry.
pub fn entries(access_key: &str) -> Json {
    json!({"sops.aws-kms": format!("aws_access_key_id: {access_key}\naws_secret_access_key: CANARY-aws\n")})
}

/// One scenario's door to moto, which shows who called, and can throttle.
pub struct Aws {
    pub server: StandIn,
    pub is_throttling: Arc<AtomicBool>,
}

impl Aws {
    pub fn start() -> Self {
        LazyLock::force(&MOTO);
        let is_throttling = Arc::<AtomicBool>::default();
        let throttles = is_throttling.clone();
        let server = StandIn::start(move |request| match throttles.load(Ordering::Relaxed) {
            true => reply(
                429,
                json!({"__type": "ThrottlingException", "message": "Rate exceeded"}),
            ),
            false => RUNTIME.block_on(forward(request)),
        });
        Self {
            server,
            is_throttling,
        }
    }

    pub fn environment(&self) -> [(&str, &str); 1] {
        [("AWS_ENDPOINT_URL", &self.server.url)]
    }

    pub fn decryptions(&self) -> Vec<Request> {
        let requests = self.server.requests().into_iter();
        requests
            .filter(|request| request.header("x-amz-target") == "TrentService.Decrypt")
            .collect()
    }

    /// `ACCESS_KEY REGION` from the signature of the last decryption.
    pub fn last_caller(&self) -> String {
        let last = self.decryptions().pop().unwrap();
        let scope: Vec<&str> = last
            .header("authorization")
            .split_once("Credential=")
            .unwrap()
            .1
            .split('/')
            .collect();
        format!("{} {}", scope[0], scope[2])
    }
}

pub async fn forward(request: &Request) -> Response {
    static CLIENT: LazyLock<reqwest::Client> =
        LazyLock::new(|| reqwest::Client::builder().no_proxy().build().unwrap());
    let mut headers = request.headers.clone();
    // STS finds an unsigned request's service by its host, which on loopback says nothing.
    let unsigned = "AWS4-HMAC-SHA256 Credential=none/20260101/us-east-1/sts/aws4_request, SignedHeaders=host, Signature=0";
    headers
        .entry("authorization")
        .or_insert(unsigned.parse().unwrap());
    let response = CLIENT
        .post(&MOTO.0)
        .headers(headers)
        .body(request.body.clone())
        .send()
        .await
        .unwrap();
    (
        response.status(),
        response.headers().clone(),
        response.bytes().await.unwrap(),
    )
        .into_response()
}
