//! Logins to Vault: who may ask for what, and what follows a refusal.

use std::time::{Duration, SystemTime};

use e2e::kubernetes::control_plane::VAULT_CONFIG_MAP;
use e2e::process::{Process, command, flux_sops, free_port, run, run_with_input, scratch, unique};
use e2e::stand_ins::server::request;
use e2e::tenant::{AgeKey, with_password};
use e2e::{Json, Trial, assert_contains, eventually, json, parse_yaml, trials, wait_until};

use crate::argocd::{Application, MARKED, assert_fails};
use crate::servers::stand_in::{StandIn, reply};
use crate::servers::vault::{ROOT_TOKEN, VAULT};
use crate::support::{Cli, Release, allow, encrypt, saved, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![
        a_stale_secret_id_does_not_lock_the_role,
        many_runs_of_the_plugin_do_not_lock_it_either,
        a_login_that_cannot_lock_is_tried_again,
        runs_of_the_plugin_do_not_queue_behind_a_silent_vault,
        a_proxy_may_add_the_token,
        a_revoked_token_gets_one_new_login,
        annotations_choose_the_login_and_the_audience,
        the_plugins_kubernetes_login_opens_a_transit_key,
        a_wrong_path_and_an_ignored_variable_are_named,
        the_allowlist_and_the_order_are_those_of_sops,
    ]
}

/// A file with a placeholder for `CANARY-stored`, and the settings of an AppRole that reads it.
fn stored_secret(front: &StandIn) -> (String, Json) {
    let path = format!("secret/data/{}", unique("stored"));
    VAULT.write(&path, &json!({"data": {"password": "CANARY-stored"}}));
    let role = VAULT.app_role(&json!({"token_policies": [VAULT.policy(&[&path])]}));
    let file = with_password(&format!("<path:{path}#password>"));
    (file, with(&role, &json!({"VAULT_ADDR": front.url})))
}

fn a_stale_secret_id_does_not_lock_the_role() {
    let front = StandIn::start(|request| request.forward(&VAULT.url));
    let (file, settings) = stored_secret(&front);
    let stale = with(&settings, &json!({"AVP_SECRET_ID": "CANARY-stale"}));
    let world = start_world("flux", &[&allow(&front.url)], &[]);
    let tenants = [world.tenant(), world.tenant()];
    let releases = tenants
        .each_ref()
        .map(|tenant| Release::with_references(tenant, "shop", &file, &stale, &json!({})));
    for release in &releases {
        release.is_denied(&["invalid role or secret ID", "every 16 minutes"]);
    }
    wait_until("more failures than lock a role", || {
        world
            .controller
            .metric("reconcile_failures_total{reason=\"ReferenceFailed\"}")
            > 5
    });
    assert_eq!(front.count("login"), 1);
    releases[0].set_secret(&settings);
    releases[0].delivers("CANARY-stored");
}

fn many_runs_of_the_plugin_do_not_lock_it_either() {
    let front = StandIn::start(|request| request.forward(&VAULT.url));
    let application = Application::new();
    application.write("app.yaml", MARKED);
    let generate = || {
        let mut plugin = application.generate(&json!([]));
        plugin.env("VAULT_ADDR", &front.url);
        plugin
    };
    let fails_with_stale_id = || {
        let cause = ["every 16 minutes"];
        assert_fails(generate().env("AVP_SECRET_ID", "CANARY-stale"), &cause);
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(fails_with_stale_id))));
    assert_eq!(front.count("login"), 1);
    assert_contains(&run(&mut generate()), &["CANARY-vault"]);

    let files = std::fs::read_dir(application.root.parent().unwrap()).unwrap();
    for file in files.map(|entry| std::fs::File::open(entry.unwrap().path()).unwrap()) {
        let long_ago = SystemTime::now() - Duration::from_mins(17);
        file.set_modified(long_ago).unwrap();
    }
    (0..2).for_each(|_| fails_with_stale_id());
    assert_eq!(front.count("login"), 3);
}

fn a_login_that_cannot_lock_is_tried_again() {
    let refusing = StandIn::start(|_| reply(400, json!({"errors": ["invalid role name"]})));
    let application = Application::new();
    application.write("app.yaml", MARKED);
    let login = json!({
        "VAULT_ADDR": refusing.url, "AVP_AUTH_TYPE": "k8s", "AVP_K8S_ROLE": "shop", "AVP_K8S_TOKEN_PATH": saved("CANARY"),
    });
    for _ in 0..2 {
        assert_fails(
            application.generate(&json!([])).envs(variables(&login)),
            &["invalid role name"],
        );
    }
}

fn runs_of_the_plugin_do_not_queue_behind_a_silent_vault() {
    let application = Application::new();
    application.write("app.yaml", MARKED);
    run(&mut application.generate(&json!([])));
    let files = std::fs::read_dir(application.root.parent().unwrap()).unwrap();
    let lock = files
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_file());
    // As a run does whose login gets no answer.
    let lock = std::fs::File::open(lock.unwrap()).unwrap();
    lock.lock().unwrap();
    assert_fails(&mut application.generate(&json!([])), &["another run"]);
}

fn a_proxy_may_add_the_token() {
    let key = VAULT.transit_key();
    let listener = format!("127.0.0.1:{}", free_port());
    let config = json!({
        "vault": {"address": VAULT.url},
        "auto_auth": {"method": [{"type": "token_file", "config": {"token_file_path": saved(&key.token)}}]},
        "api_proxy": {"use_auto_auth_token": true},
        "listener": [{"tcp": {"address": listener, "tls_disable": true}}],
    });
    let mut proxy = command("vault");
    proxy.args(["proxy", "-config", &saved(&config.to_string())]);
    let proxy = Process::start(&mut proxy, &scratch("proxy").join("log"));
    eventually("the proxy's login", || {
        let own_token = format!("http://{listener}/v1/auth/token/lookup-self");
        let reply = request("GET", &own_token, &[], None);
        reply
            .filter(|(status, _)| *status == 200)
            .ok_or_else(|| proxy.log())
    });

    let (file, address) = (key.encrypt("CANARY-proxied"), format!("http://{listener}"));
    Cli::values(
        &file.replace(&VAULT.url, &address),
        &[],
        &[("VAULT_ADDR", &address)],
    )
    .gives("CANARY-proxied");
    Cli::values(&file, &[], &[("VAULT_ADDR", &VAULT.url)])
        .fails(&["no credential; set VAULT_TOKEN"]);
}

fn a_revoked_token_gets_one_new_login() {
    let front = StandIn::start(|request| request.forward(&VAULT.url));
    let (file, settings) = stored_secret(&front);
    let world = start_world("flux", &[&allow(&front.url)], &[]);
    let tenant = world.tenant();
    Release::with_references(&tenant, "first", &file, &settings, &json!({}))
        .delivers("CANARY-stored");
    let read = front.requests().pop().unwrap();
    VAULT.write(
        "auth/token/revoke",
        &json!({"token": read.header("x-vault-token")}),
    );
    Release::with_references(&tenant, "second", &file, &settings, &json!({}))
        .delivers("CANARY-stored");
    assert_eq!(front.count("login"), 2);
    assert_eq!(
        world
            .controller
            .metric("reconcile_failures_total{reason=\"ReferenceFailed\"}"),
        0
    );
}

fn annotations_choose_the_login_and_the_audience() {
    let key = VAULT.transit_key();
    let world = start_world("flux", &[&allow(&VAULT.url), "--allow-audience=vault"], &[]);
    let (tenant, file) = (world.tenant(), key.encrypt("CANARY-annotated"));
    let role = VAULT.trust(&tenant, "reader", &key.policy);
    VAULT.write(
        &format!("auth/kubernetes/role/{role}"),
        &json!({"audience": "vault"}),
    );
    let annotations = json!({
        "credential.auth.fluxcd.io/provider": "kubernetes",
        "credential.auth.fluxcd.io/type": "jwt",
        "credential.auth.fluxcd.io/audiences": "vault",
        "transit-engine.auth.fluxcd.io/login-path": "auth/kubernetes/login",
        "transit-engine.auth.fluxcd.io/role": role,
    });
    Release::with_account(&tenant, "reader", &file, &annotations).delivers("CANARY-annotated");
    for (name, change, cause) in [
        (
            "spiffe",
            json!({"credential.auth.fluxcd.io/provider": "spiffe"}),
            "spiffe, which flux-sops does not support",
        ),
        (
            "audience",
            json!({"credential.auth.fluxcd.io/audiences": "https://kubernetes.default.svc"}),
            "--allow-audience",
        ),
        (
            "half",
            json!({"transit-engine.auth.fluxcd.io/role": null}),
            "lacks the annotation transit-engine.auth.fluxcd.io/role",
        ),
    ] {
        Release::with_account(&tenant, name, &file, &with(&annotations, &change))
            .is_denied(&[cause]);
    }

    let listed = start_world(
        "flux",
        &[&format!("--sops-vault-configmap={VAULT_CONFIG_MAP}")],
        &[],
    );
    Release::with_account(&listed.tenant(), "reader", &file, &annotations)
        .is_denied(&["cannot be combined"]);
}

fn the_plugins_kubernetes_login_opens_a_transit_key() {
    let (key, world) = (VAULT.transit_key(), start_world("flux", &[], &[]));
    let tenant = world.tenant();
    let role = VAULT.trust(&tenant, "deployer", &key.policy);
    let mut kubectl = world.cluster().command("kubectl");
    kubectl.args([
        "create",
        "token",
        "deployer",
        "--namespace",
        &tenant.namespace,
        "--audience",
        &VAULT.url,
    ]);
    let token = saved(&run_with_input(&mut kubectl, ""));
    let manifest =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {a: CANARY-transit}}";
    let manifest = encrypt(
        &["--hc-vault-transit", &key.uri],
        &[("VAULT_TOKEN", ROOT_TOKEN)],
        manifest,
    );
    let settings = json!({"VAULT_ADDR": VAULT.url, "AVP_AUTH_TYPE": "k8s", "AVP_K8S_ROLE": role, "AVP_K8S_TOKEN_PATH": token});
    let mut plugin = command(flux_sops());
    plugin
        .args(["argocd", "generate", "-"])
        .envs(variables(&settings));
    assert_eq!(
        parse_yaml(&run_with_input(&mut plugin, &manifest))[0]["data"]["a"],
        "CANARY-transit"
    );

    // Another allowed server never sees that login.
    let bystander = StandIn::bystander();
    let elsewhere = manifest.replace(&VAULT.url, &bystander.url);
    let refused = e2e::process::output(plugin.arg(allow(&bystander.url)), &elsewhere);
    assert_contains(
        &String::from_utf8_lossy(&refused.stderr),
        &["only to its VAULT_ADDR"],
    );
    bystander.assert_untouched();
}

fn a_wrong_path_and_an_ignored_variable_are_named() {
    let (file, settings) = stored_secret(&StandIn::bystander());
    let settings = with(&settings, &json!({"VAULT_ADDR": VAULT.url}));
    let resolve = |file: &str, changes: Json| {
        Cli::values(file, &["--resolve"], &variables(&with(&settings, &changes)))
    };
    let without_data = file.replace("/data/", "/");
    for login in [
        json!({}),
        json!({"AVP_AUTH_TYPE": "token", "VAULT_TOKEN": ROOT_TOKEN}),
    ] {
        resolve(&without_data, login).fails(&["has data/ after its mount"]);
    }
    let through_agent = json!({"VAULT_ADDR": "http://127.0.0.1:1", "VAULT_AGENT_ADDR": VAULT.url});
    resolve(&file, through_agent).fails(&["does not read VAULT_AGENT_ADDR"]);
}

/// Each case is run with the real sops too.
fn the_allowlist_and_the_order_are_those_of_sops() {
    let front = StandIn::start(|request| request.forward(&VAULT.url));
    let (key, age) = (VAULT.transit_key(), AgeKey::generate());
    let flags = ["--hc-vault-transit", &key.uri, "--age", &age.recipient];
    let file = encrypt(
        &flags,
        &[("VAULT_TOKEN", ROOT_TOKEN)],
        &with_password("CANARY-both"),
    );
    let file = file.replace(&VAULT.url, &front.url);
    let listed = format!("https://other.example.com,{}", front.url);
    for (order, allowlist, calls) in [
        ("age,pgp", "all", 0),
        ("hc_vault,age", "all", 1),
        ("hc_vault", &*listed, 1),
        ("hc_vault", "https://other.example.com", 0),
        ("hc_vault", "none", 0),
    ] {
        let environment = [
            ("VAULT_ADDR", &*front.url),
            ("VAULT_TOKEN", &key.token),
            ("SOPS_AGE_KEY", &age.identity),
            ("SOPS_DECRYPTION_ORDER", order),
            ("SOPS_HC_VAULT_ALLOWLIST", allowlist),
        ];
        let before = front.count("decrypt");
        run_with_input(
            command("sops")
                .args(["decrypt", &saved(&file)])
                .envs(environment),
            "",
        );
        assert_eq!(
            front.count("decrypt"),
            before + calls,
            "sops, with {order} and {allowlist}"
        );
        Cli::values(&file, &[], &environment).gives("CANARY-both");
        assert_eq!(
            front.count("decrypt"),
            before + 2 * calls,
            "{order} and {allowlist}"
        );
    }
}
