//! The laptop commands on a cluster's folder, with charts that have to be fetched.

use e2e::flux;
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{copy_folder, output, run, run_failing, scratch, write_file};
use e2e::repositories::git::{commit_all, git, serve_git};
use e2e::repositories::monorepo::Monorepo;
use e2e::tenant::Tenant;
use e2e::world::World;
use e2e::{
    Json, Trial, assert_contains, eventually, json, parse_yaml, repository, skip_if, trials,
};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        charts_are_fetched_once_at_the_version_that_flux_picks,
        install_post_renders_with_helm_3_and_4,
        many_releases_need_few_open_files,
        the_action_checks_and_reports_a_change,
    ];
    all.extend(skip_if(
        flux::missing(),
        trials![template_equals_what_flux_installs_before_and_after_migrate],
    ));
    all
}

const STAGING: &str = "template --cluster clusters/staging";

fn chart_label(rendered: &str) -> String {
    parse_yaml(rendered)[0]["metadata"]["labels"]["chart"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn charts_are_fetched_once_at_the_version_that_flux_picks() {
    let mut monorepo = Monorepo::serve();
    let messages = |monorepo: &Monorepo, words: &str| {
        String::from_utf8(output(&mut monorepo.cli(words), "").stderr).unwrap()
    };
    assert!(
        !messages(&monorepo, "diff --cluster clusters/production --base HEAD").contains("fetching")
    );
    assert_contains(
        &run_failing(&mut monorepo.cli(&format!("{STAGING} --offline"))),
        &["not in the cache"],
    );
    assert_eq!(chart_label(&run(&mut monorepo.cli(STAGING))), "shop-1.1.0");
    assert_contains(
        &messages(&monorepo, "template --cluster clusters/production"),
        &["fetching oci://"],
    );

    let url = monorepo.registry.as_ref().unwrap().url.clone();
    monorepo.replace("  type: oci\n  url: ${REGISTRY}", &format!("  url: {url}"));
    assert_eq!(chart_label(&run(&mut monorepo.cli(STAGING))), "shop-1.1.0");
    git(&monorepo.folder, &["checkout", "--quiet", "."]);
    monorepo.registry = None;
    // A pinned version needs no registry, and a range needs one unless told otherwise.
    run(&mut monorepo.cli("template --cluster clusters/production"));
    assert_contains(&run_failing(&mut monorepo.cli(STAGING)), &["cannot fetch"]);
    assert_eq!(
        chart_label(&run(&mut monorepo.cli(&format!("{STAGING} --offline")))),
        "shop-1.1.0"
    );

    let charts = scratch("charts");
    copy_folder(&repository("fixtures/fleet/charts"), &charts);
    for version in ["1.4.0", "1.5.0", "2.0.0"] {
        write_file(
            &charts.join("shop/Chart.yaml"),
            format!("{{apiVersion: v2, name: shop, version: {version}}}"),
        );
        commit_all(&charts);
        git(&charts, &["tag", &format!("v{version}")]);
    }
    let server = serve_git(charts);
    monorepo.replace("HelmRepository", "GitRepository");
    monorepo.replace(
        "  type: oci\n  url: ${REGISTRY}",
        &format!(
            "  url: {}/charts.git\n  ref: {{semver: '>=1.0.0 <2'}}",
            server.url
        ),
    );
    assert_eq!(chart_label(&run(&mut monorepo.cli(STAGING))), "shop-1.5.0");
}

fn install_post_renders_with_helm_3_and_4() {
    let world = World::new(ControlPlane::shared(), "helm", &[]);
    for helm in [
        "helm".to_owned(),
        std::env::var("FLUX_SOPS_HELM3").expect("`make test` sets FLUX_SOPS_HELM3"),
    ] {
        let (team, monorepo) = (world.tenant(), Monorepo::serve());
        monorepo.replace(
            "targetNamespace: production",
            &format!("targetNamespace: {}", team.namespace),
        );
        run(monorepo
            .cli("install --cluster clusters/production --helm")
            .arg(helm)
            .env("KUBECONFIG", &world.cluster().kubeconfig));
        let secret = team.get("Secret", "shop-db").unwrap();
        assert_eq!(
            (&secret["immutable"], &secret["metadata"]["labels"]["tier"]),
            (&json!(false), &json!("production"))
        );
        assert_eq!(
            team.installed_values("shop").unwrap()["host"],
            "shop.production.example.com"
        );
        assert_eq!(
            team.installed_values("outlet").unwrap()["db"],
            json!({"user": "outlet", "password": "outlet-staple"})
        );
    }
}

fn many_releases_need_few_open_files() {
    let monorepo = Monorepo::serve();
    let release = |number| {
        let spec = json!({"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": "none"}, "values": {"db": {"password": "plain"}}});
        json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": format!("shop-{number}")}, "spec": spec})
    };
    write_file(
        &monorepo.folder.join("many/all.yaml"),
        (0..70)
            .map(|number| format!("---\n{}\n", release(number)))
            .collect::<String>(),
    );
    let chart = repository("fixtures/fleet/charts/shop");
    let script = format!(
        "ulimit -n 64 && flux-sops template --cluster many --chart {}",
        chart.display()
    );
    assert_eq!(
        parse_yaml(&run(&mut e2e::docs::transcript::shell(
            &monorepo.folder,
            &script
        )))
        .len(),
        70
    );
}

fn the_action_checks_and_reports_a_change() {
    let (monorepo, runner) = (Monorepo::serve(), scratch("runner"));
    monorepo.replace("version: 1.0.0", "version: 1.1.0");
    let action = parse_yaml(&std::fs::read_to_string(repository("action.yaml")).unwrap()).remove(0);
    for step in action["runs"]["steps"].as_array().unwrap() {
        let mut bash =
            e2e::docs::transcript::shell(&monorepo.folder, step["run"].as_str().unwrap());
        bash.envs([
            ("CLUSTER", "clusters/production\nclusters/staging\n"),
            ("SOURCE", "flux-system=."),
            ("STRICT", "true"),
            ("BASE", "HEAD"),
        ]);
        run(bash
            .envs(["GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"].map(|name| (name, runner.join(name)))));
    }
    for file in ["GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"] {
        assert_contains(
            &std::fs::read_to_string(runner.join(file)).unwrap(),
            &["chart: shop 1.0.0 -> shop 1.1.0"],
        );
    }
}

fn template_equals_what_flux_installs_before_and_after_migrate() {
    let mut world = World::unsharded(ControlPlane::start(false), "flux");
    let stage = &world.stage;
    let _flux = [
        flux::start_source_controller(stage),
        flux::start_kustomize_controller(stage),
        flux::start_helm_controller(stage),
    ];
    world.controller.start();
    let monorepo = Monorepo::serve();
    let [system, production, staging] =
        ["flux-system", "production", "staging"].map(|name| world.tenant_in(name));
    [&system, &production, &staging]
        .iter()
        .for_each(|team| team.set_secret("sops-keys", &json!({"age.agekey": Monorepo::key()})));
    let assert_same = |team: &Tenant, name: &str| {
        eventually(name, || {
            let release = team.get("HelmRelease", name).unwrap_or_default();
            if condition(&release, "Ready")["status"] == "True" {
                Ok(())
            } else {
                Err(release["status"].to_string())
            }
        });
        let mut expected = parse_yaml(&run(&mut monorepo.cli(&format!(
            "template --cluster clusters/{} --release {name}",
            team.namespace
        ))));
        let origin = json!({"helm.toolkit.fluxcd.io/name": name, "helm.toolkit.fluxcd.io/namespace": team.namespace});
        expected
            .iter_mut()
            .for_each(|object| e2e::merge(object, &json!({"metadata": {"labels": origin}})));
        let installed: Vec<Json> = parse_yaml(
            team.revisions(name).last().unwrap()["manifest"]
                .as_str()
                .unwrap(),
        );
        assert_eq!(installed, expected);
    };
    let bootstrap = |cluster: &str| {
        monorepo
            .manifests(&format!("clusters/{cluster}/flux-system/gotk-sync.yaml"))
            .iter()
            .for_each(|object| drop(world.cluster().apply(object)))
    };

    bootstrap("production");
    ["shop", "outlet"]
        .iter()
        .for_each(|name| assert_same(&production, name));
    run(&mut monorepo.cli("migrate --cluster clusters/production --write"));
    commit_all(&monorepo.folder);
    system.notify("GitRepository", "flux-system");
    production.wait_for("outlet", "ValuesDecrypted", "Decrypted");
    assert_same(&production, "outlet");
    assert_eq!(
        (production.revisions("outlet").len(), production.warnings()),
        (1, vec![])
    );

    bootstrap("staging");
    assert_same(&staging, "shop");
}
