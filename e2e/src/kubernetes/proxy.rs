//! A TCP proxy on loopback that can cut its connections, as a load balancer in front of an API
//! server does.

use std::path::Path;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::{RUNTIME, parse_yaml};

pub struct Proxy {
    cut: Arc<Notify>,
    silenced: Arc<Notify>,
    task: tokio::task::JoinHandle<()>,
}

impl Proxy {
    /// Rewrites a kubeconfig, so that its user goes through the proxy.
    pub fn insert_into(kubeconfig: &Path) -> Self {
        let mut config = parse_yaml(&std::fs::read_to_string(kubeconfig).unwrap()).remove(0);
        let server = &mut config["clusters"][0]["cluster"]["server"];
        let target = server
            .as_str()
            .unwrap()
            .trim_start_matches("https://")
            .to_owned();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        *server = format!("https://{}", listener.local_addr().unwrap()).into();
        std::fs::write(kubeconfig, config.to_string()).unwrap();

        let cut = Arc::new(Notify::new());
        let silenced = Arc::new(Notify::new());
        let (signal, silence) = (cut.clone(), silenced.clone());
        let task = RUNTIME.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (target, cut, silence) = (target.clone(), signal.clone(), silence.clone());
                tokio::spawn(async move {
                    let Ok(mut server) = TcpStream::connect(target).await else {
                        return;
                    };
                    let _ = (client.set_nodelay(true), server.set_nodelay(true));
                    let is_silenced = tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => false,
                        () = cut.notified() => false,
                        () = silence.notified() => true,
                    };
                    if is_silenced {
                        let (_, mut to_client) = client.split();
                        tokio::select! {
                            _ = tokio::io::copy(&mut server, &mut to_client) => {}
                            () = cut.notified() => {}
                        }
                    }
                });
            }
        });
        Self {
            cut,
            silenced,
            task,
        }
    }

    /// New requests on the open connections are never answered. Watches and new connections work.
    pub fn swallow_requests(&self) {
        self.silenced.notify_waiters();
    }

    pub fn cut_connections(&self) {
        self.cut.notify_waiters();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
        self.cut_connections();
    }
}
