//! Beside Flux's real source-controller and helm-controller.

use std::sync::Arc;
use std::time::Duration;

use e2e::flux::{self, serve_folder, start_helm_controller, start_source_controller, upload};
use e2e::kubernetes::cluster::{condition, secret_entry};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{Process, command, run, scratch, write_file};
use e2e::repositories::fleet::FleetTenant;
use e2e::repositories::git::serve_git;
use e2e::stand_ins::sources::package_chart;
use e2e::tenant::{AgeKey, SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, setting, skip_if, trials, wait_until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::helm::helm_delivery::BREAKS;

pub fn trials() -> Vec<Trial> {
    let all = trials![
        commits_leave_no_mixed_pair,
        without_the_gate_commits_leave_mixed_pairs,
        git_helm_and_oci_sources_in_flux_delivery,
        git_helm_and_oci_sources_in_helm_delivery,
        a_held_release_says_why_and_upgrades_once,
        remediation_drift_correction_and_dependencies_work,
        the_fleet_installs_what_template_prints,
        a_binary_file_a_gnupg_key_and_a_retagged_chart_install,
    ];
    skip_if(flux::missing(), all)
}

fn start(plane: Arc<ControlPlane>, delivery: &'static str) -> (World, Vec<Process>) {
    let mut world = World::new(plane, delivery, &[]);
    let mut controllers = vec![start_source_controller(&world.stage)];
    controllers.extend((delivery == "flux").then(|| start_helm_controller(&world.stage)));
    world.controller.start();
    (world, controllers)
}

fn write_pair(team: &Tenant, number: u64) {
    team.write_pair(number, |password| {
        team.key.encrypt(&with_password(password))
    });
}

/// Pushes commits that change chart and secret together, while our controller is slow or dies.
/// Returns the number of revisions, and the mixed ones.
fn push_commits(plane: Arc<ControlPlane>) -> (usize, Vec<u64>) {
    let (commits, mut random) = (
        setting("FLUX_SOPS_COMMITS", 100),
        StdRng::seed_from_u64(setting("FLUX_SOPS_SEED", 1)),
    );
    let (mut world, _flux) = start(plane, "flux");
    let team = world.tenant();
    write_pair(&team, 0);
    let _git = team.serve_repository();
    team.apply_release(SHOP, &json!({"maxHistory": 0}));
    team.wait_for_release(SHOP, "CANARY-0");
    let (mut delays, mut kills) = (0, 0);
    for number in 1..=commits {
        write_pair(&team, number);
        let mut pause =
            |most| std::thread::sleep(Duration::from_millis(random.random_range(0..most)));
        match number % 5 {
            1 | 3 => {
                let process = world.controller.process.as_ref().unwrap();
                process.signal(Signal::STOP);
                team.git_push();
                pause(1500);
                process.signal(Signal::CONT);
                delays += 1;
            }
            2 => {
                let bound = || e2e::binding::annotation(&team.release(SHOP), "bound-chart").clone();
                let old = bound();
                team.git_push();
                // Closing the gate is the first step. No pause between looks: the others follow at
                // once.
                let started = std::time::Instant::now();
                while bound() == old && started.elapsed() < Duration::from_secs(10) {}
                world.controller.kill_at_once();
                pause(500);
                world.controller.start();
                kills += 1;
            }
            // The next commit overtakes this one.
            4 => {
                team.git_push();
                pause(400);
                continue;
            }
            _ => drop(team.git_push()),
        }
        team.wait_for_release(SHOP, &format!("CANARY-{number}"));
    }
    let (revisions, mixed) = (team.revisions(SHOP).len(), team.mixed_pairs());
    println!(
        "{commits} commits, {delays} delays, {kills} kills: {revisions} revisions, {} mixed",
        mixed.len()
    );
    assert!(revisions as u64 > commits / 2, "the history was cut");
    (revisions, mixed)
}

fn commits_leave_no_mixed_pair() {
    let (revisions, mixed) = push_commits(ControlPlane::shared());
    assert_eq!(mixed, Vec::<u64>::new());
    assert!(
        revisions as u64 <= setting("FLUX_SOPS_COMMITS", 100) + 1,
        "a commit caused two upgrades"
    );
}

fn without_the_gate_commits_leave_mixed_pairs() {
    let plane = ControlPlane::start(true);
    plane
        .cluster
        .delete("ValidatingAdmissionPolicyBinding", "", "flux-sops-gate");
    assert!(!push_commits(plane).1.is_empty());
}

fn git_helm_and_oci_sources_in_flux_delivery() {
    each_source("flux");
}

fn git_helm_and_oci_sources_in_helm_delivery() {
    each_source("helm");
}

fn each_source(delivery: &'static str) {
    let (world, _flux) = start(ControlPlane::shared(), delivery);
    let (team, folder) = (world.tenant(), scratch("packages"));
    let packages = serve_folder(folder.clone());
    let publish = |number: u64| {
        team.write_encrypted(SECRETS, &with_password(&format!("CANARY-{number}")));
        let version = format!("1.0.{number}");
        upload(
            &folder,
            &packages.url,
            &version,
            &package_chart(&team.folder.join("charts/shop"), &version),
        );
    };
    publish(1);
    let _git = team.serve_repository();
    let source = |kind: &str, spec: Json| {
        team.apply(
            "source.toolkit.fluxcd.io/v1",
            kind,
            SHOP,
            &json!({"spec": spec}),
        )
    };
    source(
        "HelmRepository",
        json!({"interval": "1h", "url": packages.url}),
    );
    let (registry, layer) = (
        packages.url.replace("http:", "oci:") + "/shop",
        json!({"operation": "copy"}),
    );
    source(
        "OCIRepository",
        json!({"interval": "1h", "url": registry, "insecure": true, "layerSelector": layer}),
    );

    let packaged = json!({"spec": {"chart": SHOP, "reconcileStrategy": null, "sourceRef": {"kind": "HelmRepository"}}});
    let git = json!({"kind": "GitRepository", "name": SHOP});
    let releases = [
        ("git", json!({})),
        (
            "git-root",
            json!({"valuesFilesSourceRef": git, "valuesFilesEncrypted": [SECRETS]}),
        ),
        (
            "git-version",
            json!({"chart": {"spec": {"reconcileStrategy": null}}, "valuesFilesSourceRef": git, "valuesFilesEncrypted": [SECRETS]}),
        ),
        ("repository", json!({"chart": packaged})),
        (
            "oci",
            json!({"chart": null, "chartRef": {"kind": "OCIRepository", "name": SHOP}}),
        ),
    ];
    releases
        .iter()
        .for_each(|(name, changes)| drop(team.apply_release(name, changes)));
    releases
        .iter()
        .for_each(|(name, _)| team.wait_for_release(name, "CANARY-1"));

    publish(2);
    team.git_push();
    ["HelmRepository", "OCIRepository"]
        .iter()
        .for_each(|kind| team.notify(kind, SHOP));
    for (name, _) in &releases {
        team.wait_for_release(name, "CANARY-2");
        assert_eq!(
            team.revision_states(name),
            ["superseded", "deployed"],
            "{name}"
        );
    }
}

fn a_held_release_says_why_and_upgrades_once() {
    let (world, flux) = start(ControlPlane::shared(), "flux");
    let (team, new_key) = (world.tenant(), AgeKey::generate());
    write_pair(&team, 1);
    let _git = team.serve_repository();
    team.apply_release(SHOP, &json!({}));
    team.wait_for_release(SHOP, "CANARY-1");

    team.write_pair(2, |password| new_key.encrypt(&with_password(password)));
    team.git_push();
    assert_contains(
        &team.wait_for_event("DecryptionFailed"),
        &[&new_key.recipient],
    );
    wait_until("helm-controller to be held", || {
        flux[1].log().contains("held: ")
    });
    let table =
        run(world
            .cluster()
            .command("kubectl")
            .args(["get", "hr", "--namespace", &team.namespace]));
    assert_contains(&table, &["no key can decrypt"]);
    assert_eq!(team.revision_states(SHOP), ["deployed"]);

    team.set_secret("sops-keys", &json!({"new.agekey": new_key.identity}));
    team.wait_for_release(SHOP, "CANARY-2");
    assert_eq!(
        (team.revisions(SHOP).len(), team.mixed_pairs()),
        (2, vec![])
    );

    // Without our field, the release is helm-controller's alone again.
    team.apply_release(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesFrom": [], "values": {"db": {"password": "plain"}}}),
    );
    team.wait_for_release(SHOP, "plain");
    wait_until("the clean-up", || team.published_values(SHOP).is_none());
    team.delete("HelmRelease", SHOP);
    wait_until("the uninstall", || {
        team.get("HelmRelease", SHOP).is_none() && team.revisions(SHOP).is_empty()
    });
}

fn remediation_drift_correction_and_dependencies_work() {
    let (world, _flux) = start(ControlPlane::shared(), "flux");
    let team = world.tenant();
    team.write("charts/shop/templates/broken.yaml", BREAKS);
    team.write_encrypted(SECRETS, &with_password("CANARY-1"));
    let _git = team.serve_repository();
    team.apply_release("web", &json!({"dependsOn": [{"name": SHOP}]}));
    team.wait_for("web", "ValuesDecrypted", "Decrypted");
    wait_until("the dependency to hold", || {
        condition(&team.release("web"), "Ready")["reason"] == "DependencyNotReady"
    });
    assert!(team.revisions("web").is_empty());
    team.apply_release(
        SHOP,
        &json!({"driftDetection": {"mode": "enabled"}, "upgrade": {"remediation": {"retries": 1}}}),
    );
    team.wait_for_release("web", "CANARY-1");

    // Not an edit of its data: helm-controller 1.6.2 masks that patch before it sends it, on any
    // release.
    team.delete("Secret", "shop-db");
    team.notify("HelmRelease", SHOP);
    team.wait_for_event("DriftCorrected");
    let password = || secret_entry(&team.get("Secret", "shop-db").unwrap(), "password").unwrap();
    assert_eq!(password(), "CANARY-1");

    team.write_encrypted(SECRETS, &(with_password("CANARY-2") + "broken: true\n"));
    team.git_push();
    team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    team.wait_for(SHOP, "Remediated", "RollbackSucceeded");
    assert_eq!(password(), "CANARY-1");
    team.write_encrypted(SECRETS, &with_password("CANARY-3"));
    team.git_push();
    [SHOP, "web"]
        .iter()
        .for_each(|name| team.wait_for_release(name, "CANARY-3"));
}

fn the_fleet_installs_what_template_prints() {
    let (world, _flux) = start(ControlPlane::shared(), "flux");
    for member in FleetTenant::all(&world) {
        let git = serve_git(member.tenant.folder.clone());
        let release = member.apply(&format!("{}/fleet.git", git.url));
        let name = release["metadata"]["name"].as_str().unwrap();
        member.tenant.wait_for(name, "Ready", "InstallSucceeded");
        let origin = json!({"helm.toolkit.fluxcd.io/name": name, "helm.toolkit.fluxcd.io/namespace": member.tenant.namespace});
        let mut expected = member.rendered();
        expected
            .iter_mut()
            .for_each(|object| e2e::merge(object, &json!({"metadata": {"labels": origin}})));
        assert_eq!(member.installed(name), expected);
    }
}

fn a_binary_file_a_gnupg_key_and_a_retagged_chart_install() {
    let (world, _flux) = start(ControlPlane::shared(), "flux");
    let (team, folder) = (world.tenant(), scratch("packages"));
    let registry = serve_folder(folder.clone());
    upload(
        &folder,
        &registry.url,
        "1.2.3",
        &package_chart(&team.folder.join("charts/shop"), "v1.2.3"),
    );
    let url = registry.url.replace("http:", "oci:");
    let repository = json!({"spec": {"type": "oci", "url": url, "insecure": true}});
    team.apply(
        "source.toolkit.fluxcd.io/v1",
        "HelmRepository",
        SHOP,
        &repository,
    );

    // The fixture is GnuPG 2.5's default key, and this gpg wraps the data key in an OCB packet for
    // it.
    let key = std::fs::read_to_string(e2e::repository("fixtures/cases/keys/extra/gnupg-2.5.asc"))
        .unwrap();
    let (gpg, home) = (
        std::env::var_os("FLUX_SOPS_GPG").expect("`make test` sets FLUX_SOPS_GPG"),
        scratch("gnupg"),
    );
    e2e::process::output(
        command(&gpg)
            .env("GNUPGHOME", &home)
            .args(["--batch", "--no-autostart", "--import"]),
        &key,
    );
    let listing = run(command(&gpg).env("GNUPGHOME", &home).args([
        "--no-autostart",
        "--with-colons",
        "--list-keys",
    ]));
    let fingerprint = listing
        .lines()
        .find_map(|line| line.strip_prefix("fpr:"))
        .unwrap()
        .trim_matches(':');
    write_file(&home.join("gpg.conf"), "trust-model always\nno-autostart\n");
    team.write("values.yaml.enc", with_password("CANARY"));
    let mut sops = command("sops");
    sops.env("SOPS_GPG_EXEC", &gpg)
        .env("GNUPGHOME", &home)
        .current_dir(&team.folder);
    run(sops.args([
        "encrypt",
        "--in-place",
        "--pgp",
        fingerprint,
        "values.yaml.enc",
    ]));
    assert_contains(&team.read("values.yaml.enc"), &["\"data\": \"ENC["]);
    team.set_secret("sops-keys", &json!({"team.asc": key}));

    let chart = json!({"chart": SHOP, "version": "1.2.3", "reconcileStrategy": null, "sourceRef": {"kind": "HelmRepository"}});
    let files = json!({"kind": "GitRepository", "name": SHOP});
    let spec = json!({"chart": {"spec": chart}, "valuesFilesSourceRef": files, "valuesFilesEncrypted": ["values.yaml.enc"]});
    team.write(
        "apps/release.yaml",
        team.release_manifest(SHOP, &spec).to_string(),
    );
    let _git = team.serve_repository();
    let _kustomize = flux::start_kustomize_controller(&world.stage);
    team.apply_kustomization(&json!({"wait": true}));
    team.wait_for_release(SHOP, "CANARY");
    assert_eq!(
        team.get("HelmChart", &team.chart_name(SHOP)).unwrap()["status"]["artifact"]["revision"],
        "1.2.3"
    );
    assert_eq!(
        team.release(SHOP)["status"]["lastAttemptedRevision"],
        "v1.2.3"
    );
}
