//! The example repository in `fixtures/fleet`, applied as its tenants would apply it.

use std::process::Command;

use crate::process::{command, copy_folder, files_under, flux_sops, run};
use crate::tenant::Tenant;
use crate::world::World;
use crate::{Json, json, merge, parse_yaml, repository};

pub struct FleetTenant {
    pub tenant: Tenant,
    /// Its folder's name under `tenants`.
    team: String,
}

impl FleetTenant {
    /// Every tenant of the fleet, each with a committed copy of it and a namespace that no other
    /// run has.
    pub fn all(world: &World) -> Vec<Self> {
        let teams = std::fs::read_dir(repository("fixtures/fleet/tenants")).unwrap();
        let all: Vec<Self> = teams
            .map(|team| Self::new(world, team.unwrap().file_name().to_str().unwrap()))
            .collect();
        assert!(all.len() > 1);
        all
    }

    fn new(world: &World, team: &str) -> Self {
        let tenant = world.tenant();
        copy_folder(&repository("fixtures/fleet"), &tenant.folder);
        for (name, content) in files_under(&tenant.folder.join("tenants").join(team)) {
            let moved = String::from_utf8(content)
                .unwrap()
                .replace(&format!(": {team}\n"), &format!(": {}\n", tenant.namespace));
            tenant.write(&format!("tenants/{team}/{name}"), moved);
        }
        crate::repositories::git::commit_all(&tenant.folder);
        let key =
            std::fs::read_to_string(repository(&format!("fixtures/keys/{team}.agekey"))).unwrap();
        tenant.set_secret("sops-keys", &json!({"age.agekey": key}));
        Self {
            tenant,
            team: team.into(),
        }
    }

    /// Applies its manifests in the scenario's shard, with the source at `url`. Returns the
    /// HelmRelease.
    pub fn apply(&self, url: &str) -> Json {
        let (labels, mut release) = (
            json!({"metadata": {"labels": self.tenant.stage.labels()}}),
            Json::Null,
        );
        let files = ["access", "source", "release"].map(|name| {
            self.tenant
                .read(&format!("tenants/{}/{name}.yaml", self.team))
        });
        for mut manifest in files.iter().flat_map(|text| parse_yaml(text)) {
            merge(&mut manifest, &labels);
            if manifest["kind"] == "GitRepository" {
                manifest["spec"]["url"] = url.into();
            }
            if manifest["kind"] == "HelmRelease" {
                merge(&mut manifest["spec"]["chart"], &labels);
                release = manifest.clone();
            }
            self.tenant.cluster().apply(&manifest);
        }
        release
    }

    /// A laptop command on its folder, with its key.
    pub fn cli(&self, verb: &str) -> Command {
        let mut cli = command(flux_sops());
        cli.current_dir(&self.tenant.folder).args([
            verb,
            "-f",
            &format!("tenants/{}", self.team),
            "--source",
            ".",
        ]);
        cli.arg("--key")
            .arg(repository(&format!("fixtures/keys/{}.agekey", self.team)));
        cli
    }

    /// What `flux-sops template` prints.
    pub fn rendered(&self) -> Vec<Json> {
        let objects = parse_yaml(&run(&mut self.cli("template")));
        assert!(!objects.is_empty());
        objects
    }

    /// What Helm stored for the release's latest revision.
    pub fn installed(&self, release: &str) -> Vec<Json> {
        parse_yaml(
            self.tenant.revisions(release).last().unwrap()["manifest"]
                .as_str()
                .unwrap(),
        )
    }
}
