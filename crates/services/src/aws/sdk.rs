//! The SDK's configuration, and its calls under our deadline and with our errors.

use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::Credentials;
use aws_sdk_sts::config::http::HttpResponse;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::retries::classifiers::{ClassifyRetry, RetryAction};

use super::profile::Profile;
use super::transport::for_sdk;
use crate::transport::fault::causes;
use crate::{Error, Scope};

/// Endpoints and retries are as the process's environment and `profile` say. Credentials never come
/// from there.
pub(super) async fn config(
    scope: &Scope,
    region: &str,
    profile: Option<&str>,
    credentials: Option<Credentials>,
) -> Result<SdkConfig, Error> {
    let profile = Profile::load(scope, profile).await;
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(region.to_owned()))
        .profile_name(profile.name)
        .retry_config(profile.retries)
        .http_client(for_sdk(scope)?);
    loader = match credentials {
        Some(credentials) => loader.credentials_provider(credentials),
        None => loader.no_credentials(),
    };
    Ok(Box::pin(loader.load()).await)
}

/// The SDK does the retries, since it also corrects the clock between them.
pub(super) async fn call<Output, Refusal, Sending>(
    scope: &Scope,
    service: &str,
    send: impl Fn() -> Sending,
) -> Result<Output, Error>
where
    Refusal: ProvideErrorMetadata + std::error::Error + 'static,
    Sending: Future<Output = Result<Output, SdkError<Refusal, HttpResponse>>>,
{
    let reworded = |error: SdkError<Refusal, HttpResponse>| match error.raw_response() {
        Some(response) => refusal(response.status().as_u16(), error.code()),
        None => transport_fault(&error).unwrap_or_else(|| {
            Error::outage(format!(
                "cannot reach {service}; check the region and the endpoint settings"
            ))
        }),
    };
    let attempt = || async { Box::pin(send()).await.map_err(reworded) };
    scope.with_retries(Some(0)).call(service, attempt).await
}

pub(super) fn transport_fault(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    causes(error)
        .find_map(|cause| cause.downcast_ref::<Error>())
        .cloned()
}

/// Names the error's code only: AWS's messages can quote the request.
fn refusal(status: u16, code: Option<&str>) -> Error {
    let code: String = code.unwrap_or("an error").chars().take(60).collect();
    let mut error = Error::new(format!(
        "AWS answered {code} (HTTP {status}); check the credential and its policy"
    ));
    error.status = Some(if code.starts_with("ExpiredToken") {
        401
    } else {
        status
    });
    error.is_outage = status >= 500;
    error.throttled = is_throttling(status, &code).then_some(Duration::ZERO);
    error.code = Some(code);
    error
}

/// `text` is the error's code, or holds it.
fn is_throttling(status: u16, text: &str) -> bool {
    let codes = ["Throttl", "LimitExceeded", "TooManyRequests"];
    status == 429 || codes.iter().any(|code| text.contains(code))
}

/// Keeps the SDK from repeating a throttled call. [`Scope::call`] does that, and slows all of a
/// tenant's requests down together.
#[derive(Debug)]
pub(super) struct LeaveThrottlingToUs;

impl ClassifyRetry for LeaveThrottlingToUs {
    fn classify_retry(&self, attempt: &InterceptorContext) -> RetryAction {
        let Some(reply) = attempt
            .response()
            .filter(|reply| !reply.status().is_success())
        else {
            return RetryAction::NoActionIndicated;
        };
        let body = String::from_utf8_lossy(reply.body().bytes().unwrap_or_default());
        if is_throttling(reply.status().as_u16(), &body) {
            RetryAction::RetryForbidden
        } else {
            RetryAction::NoActionIndicated
        }
    }

    fn name(&self) -> &'static str {
        "flux-sops throttling"
    }
}
