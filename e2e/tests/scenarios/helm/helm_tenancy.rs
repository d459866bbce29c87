//! In `helm` delivery, one tenant's chart must not harm another tenant, nor a release that was
//! there before.

use e2e::flux::{self, HELM_CONTROLLER};
use e2e::process::run;
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Trial, assert_contains, json, repository, skip_if, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        helm_never_acts_as_the_controller,
        a_release_of_another_chart_is_upgraded_in_place,
        a_template_that_loops_ends_at_the_timeout,
    ];
    let no_limits = (!cfg!(target_os = "linux")).then(|| "the memory limit needs Linux".to_owned());
    all.extend(skip_if(no_limits, trials![a_hungry_template_fails_alone]));
    all.extend(skip_if(
        flux::missing(),
        trials![helm_controller_takes_the_documented_selector],
    ));
    all
}

fn helm_never_acts_as_the_controller() {
    let world = World::start("helm", &[]);
    let (team, other) = (world.tenant(), world.tenant());
    let theirs = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "sops-keys", "namespace": other.namespace}});
    team.deploy_password("CANARY-1", &json!({}));
    team.apply_release(SHOP, &json!({"serviceAccountName": null}));
    let message = team.wait_for(SHOP, "Stalled", "AccessDenied");
    assert_contains(
        &message,
        &["serviceAccountName", "--default-service-account"],
    );
    team.write("charts/shop/templates/theirs.yaml", theirs.to_string());
    team.push_password("CANARY-2");
    team.reconcile(&world.controller, SHOP);

    team.delete("HelmRelease", SHOP);
    wait_until("the HelmRelease to go", || {
        team.get("HelmRelease", SHOP).is_none()
    });
    assert_contains(
        &team.wait_for_event("UninstallFailed"),
        &["not uninstalled"],
    );
    assert_eq!(team.revision_states(SHOP), ["deployed"]);
    assert!(other.get("Secret", "sops-keys").is_some());
}

fn a_release_of_another_chart_is_upgraded_in_place() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let data = "{apiVersion: v1, kind: ConfigMap, metadata: {name: data}}";
    team.write(
        "legacy/Chart.yaml",
        "apiVersion: v2\nname: legacy\nversion: 1.0.0\n",
    );
    team.write("legacy/templates/data.yaml", data);
    team.write("charts/shop/templates/data.yaml", data);
    let mut helm = world.cluster().command("helm");
    run(helm
        .args(["install", SHOP, "--namespace", &team.namespace])
        .arg(team.folder.join("legacy")));
    let uid = || team.get("ConfigMap", "data").unwrap()["metadata"]["uid"].clone();
    let before = uid();

    team.deploy_password("CANARY", &json!({}));
    assert_eq!(team.revision_states(SHOP), ["superseded", "deployed"]);
    assert_eq!(uid(), before);
}

fn a_hungry_template_fails_alone() {
    let world = World::start("helm", &[]);
    let (team, other) = (world.tenant(), world.tenant());
    // It ends by itself at 1 GiB, so that it cannot starve the machine if nothing stops it.
    let doubling =
        r#"{{ $text := "x" }}{{ range until 30 }}{{ $text = print $text $text }}{{ end }}"#;
    team.write("charts/shop/templates/hungry.yaml", doubling);
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({}));
    assert_contains(
        &team.wait_for_event("InstallFailed"),
        &["384 MiB", "--helm-memory-limit"],
    );
    other.deploy_password("CANARY-other", &json!({}));
    assert!(team.revisions(SHOP).is_empty());
}

fn a_template_that_loops_ends_at_the_timeout() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let endless = "{{ $list := until 9999 }}{{ range $list }}{{ range $list }}{{ range $list }}{{ end }}{{ end }}{{ end }}";
    team.write("charts/shop/templates/endless.yaml", endless);
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({"timeout": "10s"}));
    assert_contains(
        &team.wait_for(SHOP, "Ready", "InstallFailed"),
        &["did not render", "10s"],
    );
}

fn helm_controller_takes_the_documented_selector() {
    let page = std::fs::read_to_string(repository("docs/helm-delivery.md")).unwrap();
    let row = page
        .lines()
        .find(|line| line.trim_start().starts_with("| helm-controller"))
        .unwrap();
    let selector = row.rsplit('`').nth(1).unwrap();
    let world = World::start("helm", &[]);
    // The last flag counts. The shard's own label keeps it away from other scenarios.
    let flag = format!("{},{selector}", world.stage.selector_flag());
    let running = flux::start_controller(&world.stage, HELM_CONTROLLER, &[flag]);
    wait_until("its workers", || running.log().contains("Starting workers"));
}
