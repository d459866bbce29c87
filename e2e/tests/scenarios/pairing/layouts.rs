//! Whole commits in the layouts that fleets have, with Flux's real controllers.

use std::time::Duration;

use e2e::flux::{self, APPS};
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::repositories::gitops::{Chart, Content, FILE, GitOps, Layout, Road};
use e2e::tenant::{AgeKey, SHOP, with_password};
use e2e::{Trial, assert_contains, json, setting, skip_if, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    let plain = Layout::default();
    let layouts = [
        (
            "lockdown",
            Chart::Registry,
            Layout {
                is_locked_down: true,
                ..plain
            },
        ),
        (
            "parent_patches",
            Chart::Registry,
            Layout {
                inline: Road::ParentPatch,
                ..plain
            },
        ),
        (
            "parent_variables",
            Chart::Git,
            Layout {
                inline: Road::ParentVariable,
                ..plain
            },
        ),
        (
            "config_map_variables",
            Chart::Registry,
            Layout {
                inline: Road::WatchedVariables,
                ..plain
            },
        ),
        (
            "sources",
            Chart::Oci,
            Layout {
                has_sources: true,
                ..plain
            },
        ),
        (
            "parent_chart",
            Chart::Registry,
            Layout {
                inline: Road::ParentChart,
                ..plain
            },
        ),
        (
            "fixed_name",
            Chart::Registry,
            Layout {
                has_fixed_config_map: true,
                ..plain
            },
        ),
        (
            "annotation",
            Chart::GitRevision,
            Layout {
                uses_annotation: true,
                ..plain
            },
        ),
    ];
    let mut all = Vec::new();
    for (name, chart, layout) in layouts {
        all.push(Trial::test(format!("layouts::{name}"), move || {
            each_commit_is_one_revision(GitOps::with_layout("flux", chart, layout));
            Ok(())
        }));
    }
    all.extend(trials![
        nested_in_helm_delivery,
        a_child_that_waits_for_health_runs_again,
        a_suspended_parent_holds_only_what_it_would_change,
        unwatched_variables_hold_the_release_with_the_remedy,
        an_included_repository_waits_for_a_run,
        a_release_that_leaves_its_kustomization_keeps_its_files,
        nothing_changes_a_release_while_we_are_down,
        a_kustomization_that_waits_for_the_release_is_not_waited_for,
    ]);
    let of_2_10 = trials![oci_template, oci_template_in_helm_delivery];
    all = skip_if(flux::missing(), all);
    all.extend(skip_if(flux::missing_2_10(), of_2_10));
    all
}

fn oci_template() {
    let layout = Layout {
        is_locked_down: true,
        inline: Road::ParentPatch,
        ..Layout::default()
    };
    each_commit_is_one_revision(GitOps::with_layout("flux", Chart::OciTemplate, layout));
}

fn oci_template_in_helm_delivery() {
    let layout = Layout::default();
    each_commit_is_one_revision(GitOps::with_layout("helm", Chart::OciTemplate, layout));
}

fn each_commit_is_one_revision(mut shop: GitOps) {
    shop.install(&json!({}));
    let mut expected = vec![Content::all(0)];
    // The secret changes with each other part, with all of them, and not at all.
    let mixes = [15, 10, 9, 12, 8, 15, 2, 11, 7, 14].into_iter().cycle();
    for (number, mix) in (1..=setting("FLUX_SOPS_COMMITS", 10)).zip(mixes) {
        expected.push(expected.last().unwrap().changed(mix, number));
        shop.push(*expected.last().unwrap());
        shop.wait_for(*expected.last().unwrap());
    }
    assert_eq!(shop.team.warnings(), [""; 0]);

    shop.write(Content::all(100));
    shop.team
        .write(FILE, AgeKey::generate().encrypt(&with_password("CANARY")));
    let commit = shop.git_push();
    shop.team
        .wait_for_message(SHOP, "Ready", "DecryptionFailed", &commit);
    expected.push(Content::all(101));
    shop.push(Content::all(101));
    shop.wait_for(Content::all(101));
    assert_eq!(shop.released(), expected);
}

fn nested_in_helm_delivery() {
    let layout = Layout {
        is_locked_down: true,
        has_sources: true,
        inline: Road::ParentPatch,
        ..Layout::default()
    };
    each_commit_is_one_revision(GitOps::with_layout("helm", Chart::Oci, layout));
}

/// Its first run changes the HelmRelease with the old patch, and then waits for the release.
fn a_child_that_waits_for_health_runs_again() {
    let layout = Layout {
        inline: Road::ParentPatch,
        parent_waits: true,
        ..Layout::default()
    };
    let mut shop = GitOps::with_layout("flux", Chart::Registry, layout);
    shop.install(&json!({"wait": true}));
    for number in 1..=3 {
        // It takes no new commit while it checks the health of the last.
        wait_until("the parent", || {
            let parent = shop.team.get("Kustomization", "parent").unwrap();
            parent["status"]["lastAppliedRevision"] == format!("main@sha1:{}", shop.head())
        });
        shop.release_commit(Content::all(number));
    }
    assert_eq!(shop.released(), [0, 1, 2, 3].map(Content::all));
}

fn a_suspended_parent_holds_only_what_it_would_change() {
    let mut shop = GitOps::with_layout(
        "flux",
        Chart::Registry,
        Layout {
            inline: Road::ParentPatch,
            ..Layout::default()
        },
    );
    shop.install(&json!({}));
    shop.must("flux suspend kustomization parent");
    let without_patch = Content {
        inline: 0,
        ..Content::all(1)
    };
    shop.release_commit(without_patch);
    shop.push(Content::all(2));
    shop.team.wait_for_message(
        SHOP,
        "Ready",
        "KustomizationNotReady",
        "parent to apply a commit in full; it is suspended",
    );
    shop.must("flux resume kustomization parent");
    shop.wait_for(Content::all(2));
    assert_eq!(
        shop.released(),
        [Content::all(0), without_patch, Content::all(2)]
    );
}

fn unwatched_variables_hold_the_release_with_the_remedy() {
    let mut shop = GitOps::with_layout(
        "flux",
        Chart::Registry,
        Layout {
            inline: Road::Variables,
            ..Layout::default()
        },
    );
    shop.install(&json!({}));
    // So that `apps` certainly runs first.
    shop.must("flux suspend kustomization sources");
    let commit = shop.push(Content::all(1));
    shop.team
        .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
    shop.must("flux resume kustomization sources");
    let message =
        shop.team
            .wait_for_message(SHOP, "Ready", "KustomizationNotReady", "to run again");
    assert_contains(
        &message,
        &["ConfigMap", "dependsOn", "reconcile.fluxcd.io/watch"],
    );
    shop.must("flux reconcile kustomization apps");
    shop.wait_for(Content::all(1));
    assert_eq!(shop.released(), [0, 1].map(Content::all));
}

fn an_included_repository_waits_for_a_run() {
    let mut shop = GitOps::with_layout(
        "flux",
        Chart::Registry,
        Layout {
            is_included: true,
            ..Layout::default()
        },
    );
    shop.install(&json!({}));
    let digest = |shop: &GitOps| {
        shop.team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["digest"].clone()
    };
    let mut expected = vec![Content::all(0)];
    for number in 1..=setting("FLUX_SOPS_COMMITS", 10) {
        let before = digest(&shop);
        shop.push(Content::all(number));
        wait_until("the new digest", || digest(&shop) != before);
        (0..2).for_each(|_| shop.team.reconcile(&shop.world.controller, SHOP));
        assert_eq!(
            shop.team.published_values(SHOP).unwrap()["db"]["password"],
            Content::all(number - 1).password()
        );
        shop.team.notify("Kustomization", APPS);
        shop.wait_for(Content::all(number));
        expected.push(Content::all(number));
    }
    assert_eq!(shop.released(), expected);
}

fn a_release_that_leaves_its_kustomization_keeps_its_files() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Registry);
    // The health check is announced before the new inventory is written.
    shop.install(&json!({"prune": false, "wait": true}));
    shop.write(Content::all(1));
    shop.team.write(
        "apps/empty/kustomization.yaml",
        json!({"namespace": shop.team.namespace, "configMapGenerator": [{"name": "other"}]})
            .to_string(),
    );
    shop.team
        .patch("Kustomization", APPS, &json!({"spec": {"suspend": true}}));
    let commit = shop.git_push();
    shop.wait_until_seen(&commit);
    shop.team.patch(
        "Kustomization",
        APPS,
        &json!({"spec": {"suspend": false, "path": "apps/empty"}}),
    );
    shop.team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "Decrypted",
        "no longer applies this HelmRelease",
    );
    shop.wait_for(Content::all(0));

    let source = json!({"kind": "GitRepository", "name": SHOP});
    let spec = json!({"interval": "1h", "path": APPS, "prune": true, "sourceRef": source});
    shop.team.apply(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        "later",
        &json!({"spec": spec}),
    );
    shop.wait_for(Content::all(1));
    assert_eq!(shop.released(), [0, 1].map(Content::all));
}

fn nothing_changes_a_release_while_we_are_down() {
    let mut shop = GitOps::with_layout(
        "flux",
        Chart::Registry,
        Layout {
            has_fixed_config_map: true,
            ..Layout::default()
        },
    );
    shop.install(&json!({}));
    let refusals = |shop: &GitOps| {
        shop.helm_controller
            .as_ref()
            .unwrap()
            .log()
            .matches("values have changed")
            .count()
    };
    let assert_refused = |shop: &GitOps| {
        let before = refusals(shop);
        shop.team.notify("HelmRelease", SHOP);
        wait_until("helm-controller to be held", || refusals(shop) > before);
    };
    shop.world.controller.kill();
    let next = Content {
        config_map: 1,
        secret: 1,
        ..Content::all(0)
    };
    let commit = shop.push(next);
    shop.team
        .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
    assert_refused(&shop);
    shop.world.controller.start();
    shop.wait_for(next);

    shop.world.controller.kill();
    shop.team.patch(
        "Secret",
        "shop-decrypted-values",
        &json!({"stringData": {"values.yaml": "db: {password: edited}"}}),
    );
    assert_refused(&shop);
    shop.world.controller.start();
    shop.team.wait_for_password(SHOP, &next.password());
    shop.wait_for(next);
    assert_eq!(shop.released(), [Content::all(0), next]);
}

fn a_kustomization_that_waits_for_the_release_is_not_waited_for() {
    let mut shop = GitOps::with_layout(
        "flux",
        Chart::Oci,
        Layout {
            has_sources: true,
            ..Layout::default()
        },
    );
    shop.install(&json!({"wait": true}));
    shop.team.patch(
        "Kustomization",
        "sources",
        &json!({"spec": {"dependsOn": [{"name": APPS}]}}),
    );
    std::thread::sleep(Duration::from_secs(1));
    shop.release_commit(Content::all(1));
    let message = condition(&shop.team.release(SHOP), "ValuesDecrypted")["message"].to_string();
    assert_contains(&message, &["not paired", "sources", "waits for its health"]);
}
