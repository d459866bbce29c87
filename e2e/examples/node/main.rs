//! The image as a pod on a real kubelet. `make test-node` and `make kind` differ only in who makes
//! the [`Site`].

mod checks;
mod fleet;
mod guest;
mod pods;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Instant;

use e2e::kubernetes::cluster::Cluster;
use e2e::process::{command, enter_own_network, run_with_input};

const USAGE: &str = "usage: node guest FOLDER | node existing KUBECONFIG ORIGIN URL SHELL...";
/// The image's name on the node. Its tag is our version.
const IMAGE: &str = "localhost/flux-sops";
/// helm-controller must leave the releases of `helm` delivery alone.
const NOT_HELM_DELIVERY: &str = "flux-sops/delivery notin (helm)";

/// A cluster of one node that has Flux and [`IMAGE`], and an empty Git repository.
struct Site {
    cluster: Cluster,
    /// The bare repository.
    origin: PathBuf,
    /// Where source-controller finds it, as `URL/fleet.git`.
    git_server: String,
    /// A command that runs its standard input in a root shell on the node.
    node_shell: Vec<String>,
}

impl Site {
    fn shell_command(&self) -> Command {
        let mut shell = command(&self.node_shell[0]);
        shell.args(&self.node_shell[1..]);
        shell
    }

    /// Returns all that the script prints.
    fn on_node(&self, script: &str) -> String {
        run_with_input(
            &mut self.shell_command(),
            &format!("exec 2>&1\n{script}\nexit 0\n"),
        )
    }
}

fn step(name: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("[{:>4} s] {name}", STARTED.elapsed().as_secs());
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, folder] if mode == "guest" => {
            if let Some(remedy) = e2e::flux::missing() {
                panic!("Flux's controllers run beside the guest; {remedy}");
            }
            enter_own_network();
            let guest = guest::Guest::start(folder.as_ref());
            checks::run(&guest.site);
        }
        [mode, kubeconfig, origin, git_server, node_shell @ ..] if mode == "existing" => {
            checks::run(&Site {
                cluster: Cluster::connect(kubeconfig.as_ref()),
                origin: origin.into(),
                git_server: git_server.clone(),
                node_shell: node_shell.to_vec(),
            });
        }
        _ => panic!("{USAGE}"),
    }
    step("passed");
}
