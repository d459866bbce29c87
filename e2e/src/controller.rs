//! The controller under test: the real binary, with the rights that the chart gives it.

use std::path::PathBuf;

use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::control_plane::RUNTIME_NAMESPACE;
use crate::process::{Process, command, flux_sops, free_port, peak_memory_of, scratch};
use crate::stand_ins::server::request;
use crate::{Json, eventually};

pub struct Controller {
    pub binary: PathBuf,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// Holds its log, and `tmp`, its temporary folder.
    pub folder: PathBuf,
    pub process: Option<Process>,
    pub kubeconfig: PathBuf,
    ports: [u16; 2],
    /// The last scrape of each run that has been killed.
    past_metrics: String,
    has_run: bool,
}

impl Controller {
    /// Not started yet.
    pub fn new(cluster: &Cluster, delivery: &str, arguments: &[&str]) -> Self {
        let folder = scratch("controller");
        std::fs::create_dir(folder.join("tmp")).unwrap();
        Self {
            binary: flux_sops(),
            arguments: [&*format!("--delivery={delivery}")]
                .iter()
                .chain(arguments)
                .map(|argument| argument.to_string())
                .collect(),
            environment: Vec::new(),
            folder,
            process: None,
            kubeconfig: cluster.kubeconfig_for(RUNTIME_NAMESPACE, delivery),
            ports: [free_port(), free_port()],
            past_metrics: String::new(),
            has_run: false,
        }
    }

    /// Kills it first, with its helm, if it runs.
    pub fn spawn(&mut self) {
        self.kill();
        self.has_run = true;
        let mut controller = command(&self.binary);
        controller
            .args(["controller", "--log-level=debug"])
            .args(&self.arguments);
        controller
            .arg(format!("--metrics-addr=127.0.0.1:{}", self.ports[0]))
            .arg(format!("--health-addr=127.0.0.1:{}", self.ports[1]));
        controller
            .env("KUBECONFIG", &self.kubeconfig)
            .env("RUNTIME_NAMESPACE", RUNTIME_NAMESPACE)
            .env("TMPDIR", self.folder.join("tmp"));
        self.process = Some(Process::start(
            controller.envs(self.environment.clone()),
            &self.folder.join("log"),
        ));
    }

    /// As `spawn`, and waits until it is ready.
    pub fn start(&mut self) {
        self.spawn();
        eventually("the controller", || {
            if self.health("readyz") == Some(200) {
                Ok(())
            } else {
                Err(self.log())
            }
        });
    }

    pub fn kill(&mut self) {
        if self.process.is_some() {
            self.past_metrics += &self.metrics();
        }
        self.kill_at_once();
    }

    /// For a test that aims at a moment, and cannot wait for a last scrape.
    pub fn kill_at_once(&mut self) {
        self.process = None;
    }

    /// Of all its runs.
    pub fn all_metrics(&self) -> String {
        self.past_metrics.clone() + &self.metrics()
    }

    pub fn health(&self, endpoint: &str) -> Option<u16> {
        request(
            "GET",
            &format!("http://127.0.0.1:{}/{endpoint}", self.ports[1]),
            &[],
            None,
        )
        .map(|(status, _)| status)
    }

    pub fn has_run(&self) -> bool {
        self.has_run
    }

    /// Whether a reconciliation has ended that began with this state of a HelmRelease, or a later
    /// one.
    pub fn has_reconciled(&self, release: &Json) -> bool {
        let metadata = &release["metadata"];
        let version: u64 = metadata["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        let log = self.log();
        let ends = log
            .lines()
            .rev()
            .filter(|line| line.contains("resource_version"));
        let mut entries = ends.filter_map(|line| serde_json::from_str::<Json>(line).ok());
        let last = entries.find(|entry| {
            entry["span"]["object"] == metadata["name"]
                && entry["span"]["namespace"] == metadata["namespace"]
        });
        last.is_some_and(|last| last["resource_version"].as_u64().unwrap() >= version)
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    pub fn metrics(&self) -> String {
        request(
            "GET",
            &format!("http://127.0.0.1:{}/metrics", self.ports[0]),
            &[],
            None,
        )
        .map(|(_, text)| text)
        .unwrap_or_default()
    }

    /// The sum of the series whose name, without `flux_sops_`, starts with `series`.
    pub fn metric(&self, series: &str) -> u64 {
        let text = self.metrics();
        assert!(!text.is_empty(), "the controller serves no metrics");
        let lines = text
            .lines()
            .filter(|line| line.starts_with(&format!("flux_sops_{series}")));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    /// In MiB, so far. It needs Linux.
    pub fn peak_memory(&self) -> u64 {
        peak_memory_of(self.process.as_ref().unwrap().id())
    }

    /// Reconciliations that have ended.
    pub fn reconciliations(&self) -> u64 {
        self.metric("reconcile_duration_seconds_count")
    }
}
