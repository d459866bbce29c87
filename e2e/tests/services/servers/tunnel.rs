//! Ways to a server on loopback: through TLS, or through an HTTP proxy's tunnel.

use std::sync::Arc;

use e2e::RUNTIME;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::tokens::{Signer, der};

pub struct Tunnel {
    pub url: String,
    /// The hosts that a proxy was asked for.
    pub asked: Arc<Mutex<Vec<String>>>,
    task: tokio::task::JoinHandle<()>,
}

fn address_of(url: &str) -> String {
    url.split_once("://").unwrap().1.to_owned()
}

impl Tunnel {
    fn start<Serving: Future<Output = std::io::Result<()>> + Send + 'static>(
        scheme: &str,
        serve: impl Fn(TcpStream, Arc<Mutex<Vec<String>>>) -> Serving + Send + 'static,
    ) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let record = asked.clone();
        let task = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, record.clone()));
            }
        });
        Self { url, asked, task }
    }

    /// HTTPS in front of a plain server, with the signer's certificate.
    pub fn tls(signer: &Signer, server: &str) -> Self {
        let key = PrivateKeyDer::Pkcs8(der(&signer.key).into());
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = config.with_no_client_auth();
        let acceptor = TlsAcceptor::from(Arc::new(
            config
                .with_single_cert(vec![der(&signer.certificate).into()], key)
                .unwrap(),
        ));
        let server = address_of(server);
        Self::start("https", move |client, _| {
            let (accepting, server) = (acceptor.accept(client), server.clone());
            async move {
                copy_bidirectional(
                    &mut accepting.await?,
                    &mut TcpStream::connect(server).await?,
                )
                .await
                .map(drop)
            }
        })
    }

    /// A proxy that connects to this one server, whatever host it is asked for.
    pub fn proxy(server: &str) -> Self {
        let server = address_of(server);
        Self::start("http", move |client, asked| {
            let server = server.clone();
            async move {
                let mut client = BufReader::new(client);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                asked
                    .lock()
                    .extend(head.split(' ').nth(1).map(str::to_owned));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?)
                    .await
                    .map(drop)
            }
        })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.task.abort();
    }
}
