//! An HTTP server that answers with a plain function, and records what it was asked.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use e2e::Json;
use e2e::stand_ins::server::{Server, request};
use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
    pub at: Instant,
}

fn field(encoded: &str, name: &str) -> String {
    let mut pairs = url::form_urlencoded::parse(encoded.as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
        .unwrap_or_default()
}

/// Whatever is absent reads as empty, and so does a body under the wrong content type.
impl Request {
    pub fn route(&self) -> (&str, Vec<&str>) {
        (
            self.method.as_str(),
            self.uri.path().split('/').skip(1).collect(),
        )
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn bearer(&self) -> &str {
        self.header("authorization")
            .strip_prefix("Bearer ")
            .unwrap_or_default()
    }

    pub fn query(&self, name: &str) -> String {
        field(self.uri.query().unwrap_or_default(), name)
    }

    pub fn form(&self, name: &str) -> String {
        let is_form = self
            .header("content-type")
            .starts_with("application/x-www-form-urlencoded");
        field(if is_form { &self.body } else { "" }, name)
    }

    pub fn json(&self) -> Json {
        serde_json::from_str(&self.body)
            .ok()
            .filter(|_| self.header("content-type").contains("json"))
            .unwrap_or_default()
    }

    /// Passes it on to a real server, whose requests and replies are JSON or have no body.
    pub fn forward(&self, to: &str) -> Response {
        let headers = self
            .headers
            .keys()
            .map(|name| name.as_str())
            .filter(|name| name.starts_with("x-"));
        let headers: Vec<_> = headers.map(|name| (name, self.header(name))).collect();
        let body = serde_json::from_str(&self.body).ok();
        let (status, text) = request(
            self.method.as_str(),
            &format!("{to}{}", self.uri),
            &headers,
            body.as_ref(),
        )
        .unwrap();
        reply(status, serde_json::from_str(&text).unwrap_or_default())
    }
}

pub fn reply(status: u16, body: Json) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

pub struct StandIn {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
    _server: Server,
}

impl StandIn {
    /// `answer` may block.
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let (seen, answer) = (Arc::<Mutex<Vec<Request>>>::default(), Arc::new(answer));
        let record = seen.clone();
        let serve = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
            let request = Request {
                method,
                uri,
                headers,
                body,
                at: Instant::now(),
            };
            record.lock().push(request.clone());
            tokio::task::spawn_blocking(move || answer(&request))
                .await
                .unwrap()
        };
        let server = Server::start(Router::new().fallback(serve));
        Self {
            url: server.url.clone(),
            seen,
            _server: server,
        }
    }

    /// For an address that should get no request at all.
    pub fn bystander() -> Self {
        Self::start(|_| reply(404, Json::Null))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().clone()
    }

    /// Of the requests whose path contains `part`.
    pub fn count(&self, part: &str) -> usize {
        self.seen
            .lock()
            .iter()
            .filter(|request| request.uri.path().contains(part))
            .count()
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        let paths: Vec<String> = self
            .requests()
            .iter()
            .map(|request| request.uri.to_string())
            .collect();
        assert_eq!(paths, Vec::<String>::new(), "{} was called", self.url);
    }
}
