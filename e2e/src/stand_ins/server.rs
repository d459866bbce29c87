//! HTTP on loopback, for stand-ins.

use axum::Router;

use crate::{Json, RUNTIME};

pub struct Server {
    /// Such as `http://127.0.0.1:1234`.
    pub url: String,
    task: tokio::task::JoinHandle<std::io::Result<()>>,
}

impl Server {
    /// Serves `content` at 200 KB a second.
    pub fn slow(content: Vec<u8>) -> Self {
        Self::start(Router::new().fallback(move || async move {
            let chunks: Vec<Vec<u8>> = content.chunks(20_000).map(Vec::from).collect();
            axum::body::Body::from_stream(futures::StreamExt::then(
                futures::stream::iter(chunks),
                async |chunk| {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    std::io::Result::Ok(chunk)
                },
            ))
        }))
    }

    pub fn start(routes: Router) -> Self {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self {
            url,
            task: RUNTIME.spawn(axum::serve(listener, routes).into_future()),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The status and body of a request; `None` if nothing answers.
pub fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: Option<&Json>,
) -> Option<(u16, String)> {
    static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
        reqwest::Client::builder()
            .no_proxy()
            .timeout(std::time::Duration::from_secs(30))
            .build()
            .unwrap()
    });
    let mut request = CLIENT.request(method.parse().unwrap(), url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    if let Some(body) = body {
        request = request.json(body);
    }
    RUNTIME.block_on(async {
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}
