//! The SDK's requests go through our client, so that they too get `AWS_CA_BUNDLE`, the proxy rules
//! and our errors.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::shared::IntoShared;
use document::SecretText;

use crate::transport::http;
use crate::{Error, Scope};

pub(super) fn for_sdk(scope: &Scope) -> Result<SharedHttpClient, Error> {
    let bundle = scope.config().environment.file("AWS_CA_BUNDLE")?;
    let client = scope.client(bundle.as_ref().map(SecretText::expose))?;
    Ok(http_client_fn(move |settings, _| {
        // The SDK gives up on instance metadata after a second, which matters off EC2.
        let time_limit = settings
            .connect_timeout()
            .zip(settings.read_timeout())
            .map(|(connect, read)| connect + read);
        Connector {
            client: client.clone(),
            time_limit,
        }
        .into_shared()
    }))
}

#[derive(Clone, Debug)]
struct Connector {
    client: reqwest::Client,
    time_limit: Option<Duration>,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let method = request.method().parse().map_err(|_| http::unsendable())?;
        let mut ours = self.client.request(method, request.uri());
        for (name, value) in request.headers() {
            ours = ours.header(name, value);
        }
        let body = request.body().bytes().unwrap_or_default().to_vec();
        let mut ours = ours.body(body).build().map_err(|_| http::unsendable())?;
        *ours.timeout_mut() = self.time_limit;
        let (status, reply) = http::fetch(&self.client, &ours).await?;
        let mut response = HttpResponse::new(status.into(), reply.body.expose().into());
        *response.headers_mut() = reply
            .headers
            .try_into()
            .map_err(|_| Error::new("a reply's header is not text"))?;
        Ok(response)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = self.clone().send(request);
        HttpConnectorFuture::new(async {
            sending
                .await
                .map_err(|error| ConnectorError::io(error.into()))
        })
    }
}
