//! Installs flux-sops as the README says, and does to its pods what a cluster may.

use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::bootstrap::FLUX_SYSTEM;
use e2e::kubernetes::cluster::{Cluster, object_path};
use e2e::process::{scratch, write_file};
use e2e::world::holds_canary;
use e2e::{
    CANARY, Json, assert_contains, eventually, json, merge, parse_yaml, repository, wait_until,
};

use crate::fleet::{Fleet, NAMESPACE};
use crate::pods::Pod;
use crate::{NOT_HELM_DELIVERY, Site, step};

const BETWEEN_COMMITS: Duration = Duration::from_secs(4);
/// The Kubernetes client reads its token again once a minute.
const TOKEN_RELOAD: Duration = Duration::from_secs(65);
const ROLLED_OUT: &str = "kubectl rollout status deployment/flux-sops --namespace flux-system";

pub fn run(site: &Site) {
    step("install as the README says");
    let mut fleet = Fleet::create(site);
    fleet.follow_readme("After flux install");
    fleet.run(&format!("{ROLLED_OUT} --timeout 5m"));
    let leader = Pod::leader(site);
    assert_confined(&leader);

    step("the README's release");
    fleet.write_release("");
    fleet.follow_readme("A first release");
    fleet.wait_for_release("shop", "correct-horse");

    step("the kubelet renews the service account's token");
    let old_token = renew_token(site, &leader);
    let renewed_at = Instant::now();
    step("a PGP key, with the image's OpenSSL");
    release_with_pgp(&fleet);
    step("the old token is refused");
    sleep(TOKEN_RELOAD.saturating_sub(renewed_at.elapsed()));
    refuse_token(site, &old_token);
    let password = fleet.push_next_pair();
    fleet.wait_for_release("shop", &password);
    assert_healthy(site);

    step("a rollout during commits");
    let old_pods = Pod::all(site);
    let restart = |fleet: &Fleet| {
        fleet.run("kubectl rollout restart deployment/flux-sops --namespace flux-system")
    };
    commit_during(&mut fleet, restart, || {
        let is_new = |pod: &Pod| old_pods.iter().all(|old| old.name() != pod.name());
        Pod::all(site)
            .iter()
            .all(|pod| is_new(pod) && pod.is_ready())
    });
    assert_healthy(site);

    step("the leader is killed during commits");
    let end = kill_leader(site, &mut fleet, "kill -9 $process");
    assert_eq!(end["exitCode"], 137);
    step("the leader runs out of memory during commits");
    let end = kill_leader(site, &mut fleet, "echo 1M >$cgroup/memory.max");
    assert_eq!(end["reason"], "OOMKilled");
    let revisions = fleet.assert_no_revision_is_mixed();
    assert!(revisions >= 4, "each disturbance ends in a revision");

    step("helm delivery");
    release_with_helm_delivery(&fleet);
    assert_healthy(site);
}

/// The chart's security context and limit, as the kernel has them.
fn assert_confined(pod: &Pod) {
    let seen = pod.on_node(
        "cat /proc/$process/status $cgroup/memory.max /proc/$process/maps; cut -d' ' -f5,6 /proc/$process/mountinfo",
    );
    let expected = [
        "Uid:\t65534",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
        "CapBnd:\t0000000000000000",
        "\n1073741824\n",
        "\n/ ro,",
        "libcrypto.so",
    ];
    assert_contains(&seen, &expected);
}

/// No pod has restarted, and none has logged a secret.
fn assert_healthy(site: &Site) {
    for pod in Pod::all(site).iter().filter(|pod| pod.is_ready()) {
        let log = pod.log();
        assert_eq!(pod.restarts(), 0, "{}", pod.container());
        assert!(!holds_canary(&log), "{} has logged a secret", pod.name());
    }
}

/// A kubelet renews tokens after most of an hour, or when it starts. Returns the old one.
fn renew_token(site: &Site, pod: &Pod) -> String {
    let old = pod.token();
    site.on_node("kill $(pidof kubelet)");
    wait_until("a new token", || pod.token() != old);
    old
}

/// As its expiry would, for writes.
fn refuse_token(site: &Site, token: &str) {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap());
    let claims: Json = serde_json::from_slice(&claims.unwrap()).unwrap();
    let id = claims["jti"].as_str().unwrap();
    let expression = format!(
        "!('JTI={id}' in request.userInfo.?extra[?'authentication.kubernetes.io/credential-id'].orValue([]))"
    );
    let everything = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"]});
    let object = |kind: &str, spec: Json| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "old-token"}, "spec": spec});
    let validation = json!({"expression": expression, "message": "the token is old"});
    site.cluster.apply(&object(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [everything]}, "validations": [validation]}),
    ));
    site.cluster.apply(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "old-token", "validationActions": ["Deny"]}),
    ));

    let mut config =
        parse_yaml(&std::fs::read_to_string(&site.cluster.kubeconfig).unwrap()).remove(0);
    config["users"][0]["user"] = json!({"token": token});
    let kubeconfig = scratch("kubeconfig").join("config");
    write_file(&kubeconfig, config.to_string());
    let with_old_token = Cluster::connect(&kubeconfig);
    let probe = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": FLUX_SYSTEM, "generateName": "probe-"}});
    eventually("the old token to be refused", || {
        match with_old_token.request("POST", &(object_path(&probe) + "?dryRun=All"), &probe) {
            Err(refusal) if refusal.contains("the token is old") => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
}

/// Commits from before `disturb` until `is_over`, and expects the last commit to be released.
fn commit_during(fleet: &mut Fleet, disturb: impl FnOnce(&Fleet), is_over: impl Fn() -> bool) {
    fleet.push_next_pair();
    disturb(fleet);
    wait_until("the pods to recover", || {
        fleet.push_next_pair();
        sleep(BETWEEN_COMMITS);
        is_over()
    });
    let password = fleet.push_next_pair();
    fleet.wait_for_release("shop", &password);
}

/// Returns how the kubelet says that its container ended.
fn kill_leader(site: &Site, fleet: &mut Fleet, script: &str) -> Json {
    let leader = Pod::leader(site);
    let kill = |_: &Fleet| assert_eq!(leader.on_node(script), "");
    commit_during(fleet, kill, || {
        let now = leader.as_it_is_now();
        now.restarts() > leader.restarts() && now.is_ready()
    });
    leader.as_it_is_now().container()["lastState"]["terminated"].clone()
}

/// Another release of the README's chart, with one file. `changes` is merged into it.
fn push_release(fleet: &Fleet, name: &str, encrypted: &[u8], changes: &Json) {
    let source = json!({"kind": "GitRepository", "name": FLUX_SYSTEM, "namespace": FLUX_SYSTEM});
    let file = format!("secrets/{name}.enc.yaml");
    let mut release = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "interval": "1h",
            "chart": {"spec": {"chart": "./charts/shop", "sourceRef": source}},
            "valuesFilesSourceRef": source,
            "valuesFilesEncrypted": [file],
            "decryption": {"provider": "sops", "secretRef": {"name": "sops-keys"}},
            "valuesFrom": [{"kind": "Secret", "name": format!("{name}-decrypted-values")}],
        },
    });
    merge(&mut release, changes);
    fleet.write(&file, encrypted);
    fleet.write(&format!("clusters/prod/{name}.yaml"), release.to_string());
    fleet.push();
}

fn release_with_pgp(fleet: &Fleet) {
    let fixture = |path: &str| std::fs::read(repository("fixtures/cases").join(path)).unwrap();
    fleet.write("secrets/test.asc", fixture("keys/test.asc"));
    fleet.run("kubectl create secret generic pgp-keys --namespace default --from-file secrets/test.asc; rm secrets/test.asc");
    let spec = json!({"decryption": {"secretRef": {"name": "pgp-keys"}}, "values": {"db": {"password": "plain"}}});
    push_release(
        fleet,
        "pgp",
        &fixture("pgp-rsa/1.enc.yaml"),
        &json!({"spec": spec}),
    );
    fleet.wait_for_release("pgp", "plain");
    let expected: Json = serde_json::from_slice(&fixture("pgp-rsa/expected.json")).unwrap();
    assert_eq!(
        fleet.installed_values("pgp")["database"],
        expected["database"]
    );
}

/// As docs/helm-delivery.md says.
fn release_with_helm_delivery(fleet: &Fleet) {
    fleet.run(&format!(
        r#"helm upgrade flux-sops charts/flux-sops --namespace flux-system --reuse-values \
             --set watchLabelSelector='{NOT_HELM_DELIVERY}'
           {ROLLED_OUT} --timeout 5m
           helm install flux-sops-helm charts/flux-sops --namespace flux-system --set image.repository="$IMAGE" \
             --set delivery=helm,replicas=1,policies.pairing=false,policies.crdGuard=false \
             --set watchLabelSelector=flux-sops/delivery=helm
           kubectl create serviceaccount deployer --namespace default
           kubectl create rolebinding deployer --namespace default --clusterrole cluster-admin --serviceaccount default:deployer"#
    ));
    let password = format!("{CANARY}-helm");
    let changes = json!({
        "metadata": {"labels": {"flux-sops/delivery": "helm"}},
        "spec": {"serviceAccountName": "deployer"},
    });
    push_release(
        fleet,
        "direct",
        fleet.encrypt(&password).as_bytes(),
        &changes,
    );
    fleet.wait_for_release("direct", &password);
}
