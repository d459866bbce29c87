//! Random commits under Flux's real controllers, while ours and kustomize-controller are delayed
//! and killed.

use std::time::Duration;

use e2e::flux::{self, start_kustomize_controller};
use e2e::repositories::gitops::{Chart, Content, FILE, GitOps, Layout, Road};
use e2e::tenant::{AgeKey, with_password};
use e2e::{Trial, json, setting, skip_if};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

/// The bit of a mix that changes the encrypted file.
const SECRET: u8 = 1 << 3;

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for delivery in ["flux", "helm"] {
        for chart in [Chart::Registry, Chart::Oci, Chart::Git, Chart::GitRevision] {
            for waits in [false, true] {
                trials.push(Trial::test(
                    format!("chaos::{delivery}_delivery_{chart:?}_chart_wait_{waits}"),
                    move || {
                        every_revision_is_one_commits(delivery, chart, waits, Layout::default());
                        Ok(())
                    },
                ));
            }
        }
    }
    for (crd, uses_annotation) in [("patched", false), ("stock", true)] {
        let layout = Layout {
            is_locked_down: true,
            has_sources: true,
            inline: Road::ParentPatch,
            uses_annotation,
            ..Layout::default()
        };
        trials.push(Trial::test(
            format!("chaos::nested_in_lockdown_on_the_{crd}_crd"),
            move || {
                every_revision_is_one_commits("flux", Chart::Oci, false, layout);
                Ok(())
            },
        ));
    }
    skip_if(flux::missing(), trials)
}

fn every_revision_is_one_commits(
    delivery: &'static str,
    chart: Chart,
    waits: bool,
    layout: Layout,
) {
    let commits = setting("FLUX_SOPS_COMMITS", 20);
    let mut random = StdRng::seed_from_u64(
        setting("FLUX_SOPS_SEED", 1) * 8 + chart as u64 * 2 + u64::from(waits),
    );
    let mut shop = GitOps::with_layout(delivery, chart, layout);
    // So that the same run can be made with the first release.
    shop.is_ours_first = true;
    shop.install(&json!({"wait": waits}));
    let mut content = Content::all(0);
    let mut good = vec![content];
    let mut is_broken = false;
    let mut disturbances = 0;
    for number in 1..=commits {
        // The commit after a broken one writes the file anew.
        content = content.changed(
            random.random_range(1..16) | if is_broken { SECRET } else { 0 },
            number,
        );
        is_broken = number < commits && random.random_ratio(1, 7);
        if is_broken {
            content = content.changed(SECRET, number);
        } else {
            good.push(content);
        }
        shop.write(content);
        if is_broken {
            damage(&shop, &mut random);
        }
        disturbances += u64::from(push_with_disturbance(&mut shop, &mut random));
        if is_broken || (number < commits && random.random_ratio(1, 2)) {
            pause(&mut random, 700);
        } else {
            shop.wait_for(content);
        }
    }
    shop.owner()
        .wait_for_kustomization(&shop.head(), "ReconciliationSucceeded", "");
    let released = shop.released();
    let mixed: Vec<&Content> = released
        .iter()
        .filter(|content| !good.contains(content))
        .collect();
    let broken = commits + 1 - good.len() as u64;
    println!(
        "{delivery} delivery, {chart:?}, wait {waits}: {commits} commits, {broken} broken, {disturbances} delays and kills, {} revisions, {} mixed",
        released.len(),
        mixed.len()
    );
    assert!(mixed.is_empty(), "no commit had {mixed:?}");
    // A killed helm leaves a failed revision, which the next one repeats.
    let is_repeated = released.windows(2).any(|pair| pair[0] == pair[1]);
    assert!(
        delivery == "helm" || !is_repeated,
        "a commit gave two revisions: {released:?}"
    );
}

fn pause(random: &mut StdRng, most_milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(
        random.random_range(0..most_milliseconds),
    ));
}

fn damage(shop: &GitOps, random: &mut StdRng) {
    let team = &shop.team;
    match random.random_range(0..4) {
        0 => team.write(FILE, AgeKey::generate().encrypt(&with_password("CANARY"))),
        1 => team.write(FILE, team.read(FILE) + "added_unencrypted: 1\n"),
        2 => std::fs::remove_file(team.folder.join(FILE)).unwrap(),
        _ => team.write("apps/kustomization.yaml", "resources: [missing.yaml]"),
    }
}

/// Returns whether it has delayed or killed a controller.
fn push_with_disturbance(shop: &mut GitOps, random: &mut StdRng) -> bool {
    let disturbance = random.random_range(0..8);
    let delayed = match disturbance {
        0 => shop.world.controller.process.as_ref(),
        1 => shop.kustomize_controller.as_ref(),
        _ => None,
    };
    shop.git_push();
    if disturbance > 3 {
        return false;
    }
    // About as long as the commit takes to get through, so that any of its steps can be hit.
    pause(random, 400);
    if let Some(process) = delayed {
        process.signal(Signal::STOP);
        pause(random, 1500);
        process.signal(Signal::CONT);
    } else if disturbance == 2 {
        shop.world.controller.kill_at_once();
        pause(random, 500);
        shop.world.controller.start();
    } else {
        shop.kustomize_controller = None;
        shop.kustomize_controller = Some(start_kustomize_controller(&shop.world.stage));
    }
    true
}
