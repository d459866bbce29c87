//! One scenario's surroundings: a control plane, its own controller, and its tenants.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::CANARY;
use crate::controller::Controller;
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::control_plane::ControlPlane;
use crate::process::{files_under, unique};
use crate::stage::{LOCKDOWN_FLAGS, Stage};
use crate::stand_ins::sources::Artifacts;
use crate::tenant::Tenant;

/// When it is dropped, it checks that no [`CANARY`] has leaked.
pub struct World {
    pub stage: Arc<Stage>,
    pub controller: Controller,
    namespaces: Mutex<Vec<String>>,
}

impl World {
    /// On the shared control plane, with the controller running. `delivery` is `flux` or `helm`.
    pub fn start(delivery: &'static str, arguments: &[&str]) -> Self {
        let mut world = Self::new(ControlPlane::shared(), delivery, arguments);
        world.controller.start();
        world
    }

    /// With the controller not started yet.
    pub fn new(plane: Arc<ControlPlane>, delivery: &'static str, arguments: &[&str]) -> Self {
        Self::in_shard(plane, delivery, unique("shard"), arguments)
    }

    /// For a control plane of its own, whose objects then need no label.
    pub fn unsharded(plane: Arc<ControlPlane>, delivery: &'static str) -> Self {
        Self::in_shard(plane, delivery, String::new(), &[])
    }

    fn in_shard(
        plane: Arc<ControlPlane>,
        delivery: &'static str,
        shard: String,
        arguments: &[&str],
    ) -> Self {
        let is_locked_down = arguments.ends_with(&LOCKDOWN_FLAGS);
        let stage = Stage {
            plane,
            artifacts: Artifacts::default(),
            delivery,
            shard,
            is_locked_down,
        };
        let controller = Controller::new(
            &stage.plane.cluster,
            delivery,
            &[&[&*stage.selector_flag()], arguments].concat(),
        );
        Self {
            stage: Arc::new(stage),
            controller,
            namespaces: Mutex::default(),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.stage.plane.cluster
    }

    pub fn tenant(&self) -> Tenant {
        self.tenant_in(&unique("team"))
    }

    pub fn tenant_in(&self, namespace: &str) -> Tenant {
        self.namespaces.lock().push(namespace.to_owned());
        Tenant::create(self.stage.clone(), namespace)
    }

    /// The places that hold a canary and should not.
    pub fn leaks(&self) -> Vec<String> {
        if self.controller.has_run() {
            crate::wait_until("a log where the search looks", || {
                !self.controller.log().is_empty()
            });
        }
        let mut places = vec![
            ("the log".to_owned(), self.controller.log()),
            ("the metrics".to_owned(), self.controller.all_metrics()),
        ];
        places.extend(
            files_under(&self.controller.folder.join("tmp"))
                .into_iter()
                .map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes).into_owned())),
        );
        for namespace in self.namespaces.lock().iter() {
            for kind in ["Event", "HelmRelease", "HelmChart", "SopsSecret"] {
                let listed = self.cluster().get(kind, namespace, "");
                // Only that CRD is optional.
                assert!(
                    listed.is_some() || kind == "SopsSecret",
                    "no {kind} can be searched"
                );
                let objects = listed
                    .iter()
                    .flat_map(|list| list["items"].as_array().unwrap());
                places.extend(objects.map(|object| (kind.to_owned(), object.to_string())));
            }
        }
        let leaking = places
            .iter()
            .flat_map(|(place, text)| text.lines().map(move |line| (place, line)));
        leaking
            .filter(|(_, line)| holds_canary(line))
            .map(|(place, line)| format!("{place}: {line}"))
            .collect()
    }
}

/// As it is, or in base64, where it looks different at each of three alignments.
pub fn holds_canary(text: &str) -> bool {
    let encoded_after = |offset: usize| {
        let encoded = BASE64_STANDARD.encode(" ".repeat(offset) + CANARY);
        // Only the characters that no neighbouring byte has a part in.
        encoded[(offset * 8).div_ceil(6)..(offset + CANARY.len()) * 8 / 6].to_owned()
    };
    text.contains(CANARY) || (0..3).any(|offset| text.contains(&encoded_after(offset)))
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.controller.log();
            let lines: Vec<&str> = log.lines().collect();
            return eprintln!(
                "the controller's log ends with:\n{}",
                lines[lines.len().saturating_sub(8)..].join("\n")
            );
        }
        assert_eq!(self.leaks(), Vec::<String>::new(), "a secret leaked");
    }
}
