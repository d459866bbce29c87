//! Our pods, as the API server and the node see them.

use e2e::bootstrap::FLUX_SYSTEM;
use e2e::{Json, eventually};

use crate::Site;

pub struct Pod<'a> {
    site: &'a Site,
    /// As it was when it was listed.
    object: Json,
}

impl<'a> Pod<'a> {
    pub fn all(site: &'a Site) -> Vec<Self> {
        let mut pods = site.cluster.list("Pod", FLUX_SYSTEM);
        pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == "flux-sops");
        pods.into_iter()
            .map(|object| Self { site, object })
            .collect()
    }

    /// The running pod that holds a Lease.
    pub fn leader(site: &'a Site) -> Self {
        eventually("a leader", || {
            let leases = site.cluster.list("Lease", FLUX_SYSTEM);
            let holders = Vec::from_iter(
                leases
                    .iter()
                    .filter_map(|lease| lease["spec"]["holderIdentity"].as_str()),
            );
            let leads = |pod: &Self| holders.iter().any(|holder| holder.starts_with(pod.name()));
            let leader = Self::all(site)
                .into_iter()
                .find(|pod| leads(pod) && pod.is_ready());
            leader.ok_or_else(|| format!("{holders:?}"))
        })
    }

    pub fn as_it_is_now(&self) -> Self {
        Self {
            site: self.site,
            object: self
                .site
                .cluster
                .get("Pod", FLUX_SYSTEM, self.name())
                .unwrap(),
        }
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap()
    }

    pub fn container(&self) -> &Json {
        &self.object["status"]["containerStatuses"][0]
    }

    pub fn is_ready(&self) -> bool {
        self.container()["ready"] == true
    }

    pub fn restarts(&self) -> u64 {
        self.container()["restartCount"]
            .as_u64()
            .unwrap_or_default()
    }

    pub fn log(&self) -> String {
        let path = format!("/api/v1/namespaces/{FLUX_SYSTEM}/pods/{}/log", self.name());
        self.site
            .cluster
            .request("GET", &path, &Json::Null)
            .unwrap()
            .to_string()
    }

    /// Runs a script on the node, with the controller's `$process` and its `$cgroup` folder.
    pub fn on_node(&self, script: &str) -> String {
        let id = self.container()["containerID"].as_str().unwrap();
        let id = id.trim_start_matches("containerd://");
        self.site.on_node(&format!(
            "for process in $(pidof flux-sops); do
               grep -q {id} /proc/$process/cgroup || continue
               cgroup=/sys/fs/cgroup$(cut -d: -f3 /proc/$process/cgroup)
               {script}
             done"
        ))
    }

    pub fn token(&self) -> String {
        self.on_node("cat /proc/$process/root/var/run/secrets/kubernetes.io/serviceaccount/token")
    }
}
