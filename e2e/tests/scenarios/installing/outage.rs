//! Flux shows it when no replica of ours runs.

use e2e::bootstrap::{Bootstrapped, CLUSTER, FLUX_SYSTEM};
use e2e::docs::transcript::shell;
use e2e::process::{output, run, unique};
use e2e::{Trial, assert_contains, flux, json, skip_if, trials, wait_until};

const HEALTH: &str = "flux-sops-health";

pub fn trials() -> Vec<Trial> {
    skip_if(flux::missing(), trials![flux_is_red_while_no_replica_runs])
}

fn flux_is_red_while_no_replica_runs() {
    let fleet = Bootstrapped::start(false);
    let cluster = fleet.cluster();
    let install = format!(
        "flux-sops setup {CLUSTER} --image example.com/flux-sops:1; git add .; git commit -m a; git push"
    );
    run(&mut shell(&fleet.clone, &install));
    wait_until("our Deployment", || fleet.deployment().is_some());
    let red_lines = || {
        let listed = output(cluster.command("flux").args(["get", "all", "-A"]), "").stdout;
        let listed = String::from_utf8(listed).unwrap();
        assert_contains(&listed, &["kustomization/flux-system"]);
        // The columns are namespace, name, revision, suspended, ready and message.
        let is_red = |line: &&str| {
            line.split('\t')
                .nth(4)
                .is_some_and(|ready| ready.trim() == "False")
        };
        listed.lines().filter(is_red).collect::<Vec<_>>().join("\n")
    };
    let let_interval_pass = || {
        let request = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": unique("run")}}});
        cluster
            .patch("Kustomization", FLUX_SYSTEM, HEALTH, &request)
            .unwrap();
    };

    // A first rollout is no outage, even after the health check's next look.
    fleet.report_replicas("flux-sops", 0, "ReplicaSetUpdated");
    fleet.wait_for_kustomization(HEALTH, "Unknown");
    std::thread::sleep(std::time::Duration::from_secs(7));
    fleet.report_replicas("flux-sops", 1, "NewReplicaSetAvailable");
    fleet.wait_for_kustomization(HEALTH, "True");
    assert_eq!(red_lines(), "");
    let events = cluster.list("Event", FLUX_SYSTEM);
    assert!(
        !events
            .iter()
            .any(|event| event["type"] == "Warning" && event["involvedObject"]["name"] == HEALTH)
    );

    for progress in ["NewReplicaSetAvailable", "ProgressDeadlineExceeded"] {
        fleet.report_replicas("flux-sops", 0, progress);
        let_interval_pass();
        fleet.wait_for_kustomization(HEALTH, "False");
        wait_until("a red line", || {
            red_lines().contains("Deployment/flux-system/flux-sops")
        });

        fleet.report_replicas("flux-sops", 2, "NewReplicaSetAvailable");
        let_interval_pass();
        fleet.wait_for_kustomization(HEALTH, "True");
    }
}
