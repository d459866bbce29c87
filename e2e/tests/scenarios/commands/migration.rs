//! `migrate` and `migrate --undo` on live releases, beside Flux's real controllers in lockdown.

use std::collections::HashMap;

use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{run, scratch};
use e2e::repositories::generated::{Generated, Plan};
use e2e::repositories::git::{commit_all, serve_git};
use e2e::stage::LOCKDOWN_FLAGS;
use e2e::tenant::Tenant;
use e2e::world::World;
use e2e::{Json, Trial, eventually, flux, skip_if, trials};
use rand::SeedableRng;
use rand::rngs::StdRng;

pub fn trials() -> Vec<Trial> {
    skip_if(
        flux::missing(),
        trials![migrating_and_undoing_make_no_revision_and_no_alert],
    )
}

/// Waits until Flux has applied a commit, and helm-controller has seen what that made of the release.
fn wait_for_commit(team: &Tenant, commit: &str, has_our_fields: bool) {
    eventually(commit, || {
        let apps = team.get("Kustomization", "apps").unwrap_or_default();
        let release = team.get("HelmRelease", "web").unwrap_or_default();
        let is_done = apps["status"]["lastAppliedRevision"] == format!("main@sha1:{commit}")
            && release["status"]["observedGeneration"] == release["metadata"]["generation"]
            && condition(&release, "Ready")["status"] == "True"
            && condition(&release, "ValuesDecrypted").is_null() != has_our_fields;
        is_done
            .then_some(())
            .ok_or_else(|| format!("{} {}", apps["status"], release["status"]))
    });
}

fn warnings(team: &Tenant) -> Vec<Json> {
    let events = team.cluster().list("Event", &team.namespace).into_iter();
    let warnings = events.filter(|event| event["type"] == "Warning");
    warnings.map(|event| event["message"].clone()).collect()
}

fn migrating_and_undoing_make_no_revision_and_no_alert() {
    let mut world = World::new(ControlPlane::start(false), "flux", &LOCKDOWN_FLAGS);
    let _flux = [
        flux::start_source_controller(&world.stage),
        flux::start_kustomize_controller(&world.stage),
        flux::start_helm_controller(&world.stage),
    ];
    world.controller.start();
    let mut random = StdRng::seed_from_u64(1);
    for secret_road in ["generator", "manifest", "target path"] {
        for flags in ["", "--no-crd-patch"] {
            let (team, folder) = (world.tenant(), scratch("generated"));
            let server = serve_git(folder.clone());
            let mut repository = Generated {
                folder,
                namespace: team.namespace.clone(),
                url: format!("{}/fleet.git", server.url),
                labels: world.stage.labels(),
                key: &team.key,
                ciphertexts: HashMap::new(),
            };
            let plan = Plan::random(&mut random)
                .with("secret road", secret_road)
                .with("password", "hush 'five' #6")
                .with("plain road", "generator")
                .with("greeting", "hello")
                .with("release name", "web");
            repository.generate(&plan);
            let first = commit_all(&repository.folder);
            for object in repository.bootstrap() {
                world.cluster().apply(&object);
            }
            wait_for_commit(&team, &first, false);
            let before = (team.revisions("web"), warnings(&team));

            for (flags, has_our_fields) in [(flags, true), ("--undo", false)] {
                run(&mut repository.cli(&format!(
                    "migrate --cluster cluster --key key.agekey --write {flags}"
                )));
                let commit = commit_all(&repository.folder);
                team.notify("GitRepository", "fleet");
                wait_for_commit(&team, &commit, has_our_fields);
                assert!(
                    !repository.folder.join("app/names.yaml").exists(),
                    "{plan:?}"
                );
                assert_eq!(
                    (team.revisions("web"), warnings(&team)),
                    before,
                    "{flags} {plan:?}"
                );
            }
        }
    }
}
