//! Artifact servers that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use aws_lc_rs::digest::{SHA256, SHA384, SHA512, digest};
use flux_sops_values::Error;
use flux_sops_values::artifact::{Artifact, Downloader};
use flux_sops_values::paths::Root;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::{VALID, archive, assert_refused, gzip};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";

enum Then {
    Close,
    Hang,
    Repeat(Vec<u8>),
}

fn body() -> Vec<u8> {
    archive(&[("a.yaml", VALID.as_bytes())])
}

/// Serves until the test's runtime ends. The artifact announces [`body`]; the counter is of
/// requests.
async fn serve(answer: Vec<u8>, then: Then) -> (Artifact, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a.tar.gz", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = BufReader::new(&mut stream).lines();
            while request
                .next_line()
                .await
                .unwrap()
                .is_some_and(|line| !line.is_empty())
            {}
            counter.fetch_add(1, Ordering::Relaxed);
            stream.write_all(&answer).await.unwrap();
            match &then {
                Then::Close => {}
                Then::Hang => std::future::pending().await,
                Then::Repeat(bytes) => while stream.write_all(bytes).await.is_ok() {},
            }
        }
    });
    let digest = format!("sha256:{}", hex::encode(digest(&SHA256, &body())));
    (
        Artifact {
            namespace: "team-a".into(),
            url,
            digest,
            size: None,
        },
        requests,
    )
}

async fn fetch_with(downloader: &Downloader, artifact: &Artifact) -> Result<(), Error> {
    let snapshot = downloader
        .files(artifact, &Root::Source, &["a.yaml".into()])
        .await?;
    assert_eq!(
        &*Root::Source.find("a.yaml", &snapshot)?.content,
        VALID.as_bytes()
    );
    Ok(())
}

async fn fetch(artifact: &Artifact) -> Result<(), Error> {
    fetch_with(&Downloader::new(false)?, artifact).await
}

#[tokio::test]
async fn endless_download_with_an_announced_size() {
    let (artifact, _) = serve([OK, &body()].concat(), Then::Repeat(vec![0; 1 << 20])).await;
    let artifact = Artifact {
        size: Some(body().len() as u64),
        ..artifact
    };
    assert_refused(
        fetch(&artifact).await,
        "longer than the size that the source announces",
    );
}

#[tokio::test]
async fn endless_download_without_an_announced_size() {
    let (artifact, _) = serve([OK, &body()].concat(), Then::Repeat(vec![0; 1 << 20])).await;
    assert_refused(fetch(&artifact).await, "the download is larger than 1 GiB");
}

#[tokio::test]
async fn endless_download_that_is_no_archive() {
    let (artifact, _) = serve(OK.into(), Then::Repeat(vec![0; 1 << 20])).await;
    assert_refused(fetch(&artifact).await, "the download is larger than 1 GiB");
}

#[tokio::test]
async fn endless_download_that_unpacks_to_nothing() {
    let (artifact, _) = serve(OK.into(), Then::Repeat(gzip(b"").repeat(50_000))).await;
    assert_refused(fetch(&artifact).await, "larger packed than unpacked");
}

#[tokio::test]
async fn truncated_download() {
    let body = body();
    for length in [0, body.len() / 2, body.len() - 1] {
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
        let (artifact, _) = serve([head.as_bytes(), &body[..length]].concat(), Then::Close).await;
        assert_refused(fetch(&artifact).await, "the download was truncated");
        // Without a length from the server, the source's status tells.
        let (artifact, _) = serve([OK, &body[..length]].concat(), Then::Close).await;
        assert_refused(fetch(&artifact).await, "digest mismatch");
        let artifact = Artifact {
            size: Some(body.len() as u64),
            ..artifact
        };
        assert_refused(fetch(&artifact).await, "the download was truncated");
    }
}

#[tokio::test]
async fn server_that_never_answers() {
    let (artifact, _) = serve(Vec::new(), Then::Hang).await;
    assert_refused(
        fetch(&artifact).await,
        "did not answer; check that source-controller runs and that its NetworkPolicy",
    );
}

#[tokio::test]
async fn server_that_stalls() {
    let (artifact, _) = serve([OK, &body()[..100]].concat(), Then::Hang).await;
    assert_refused(fetch(&artifact).await, "the download stalled");
}

#[tokio::test]
async fn each_digest_algorithm_is_checked() {
    let (artifact, _) = serve([OK, &body()].concat(), Then::Close).await;
    for (content, is_right) in [(body(), true), (b"other".to_vec(), false)] {
        let sha2 = [
            ("sha256", &SHA256),
            ("sha384", &SHA384),
            ("sha512", &SHA512),
        ];
        let sha2 = sha2.map(|(name, algorithm)| {
            format!("{name}:{}", hex::encode(digest(algorithm, &content)))
        });
        for digest in sha2
            .into_iter()
            .chain([format!("blake3:{}", blake3::hash(&content))])
        {
            let outcome = fetch(&Artifact {
                digest,
                ..artifact.clone()
            })
            .await;
            if is_right {
                outcome.unwrap()
            } else {
                assert_refused(outcome, "digest mismatch")
            }
        }
    }
    for digest in ["", "md5:00"] {
        let outcome = fetch(&Artifact {
            digest: digest.into(),
            ..artifact.clone()
        })
        .await;
        assert_refused(outcome, "must be sha256, sha384, sha512 or blake3");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_releases_of_one_namespace_share_one_download() {
    let (artifact, requests) = serve([OK, &body()].concat(), Then::Close).await;
    let (downloader, mut calls) = (Arc::new(Downloader::new(false).unwrap()), JoinSet::new());
    for _ in 0..100 {
        let (downloader, artifact) = (downloader.clone(), artifact.clone());
        calls.spawn(async move { fetch_with(&downloader, &artifact).await });
    }
    assert_eq!(calls.join_all().await, vec![Ok(()); 100]);
    assert_eq!(
        (requests.load(Ordering::Relaxed), downloader.downloads()),
        (1, 1)
    );
    fetch_with(
        &downloader,
        &Artifact {
            namespace: "team-b".into(),
            ..artifact
        },
    )
    .await
    .unwrap();
    assert_eq!(requests.load(Ordering::Relaxed), 2);
}
