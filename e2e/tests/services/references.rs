//! `<path:...>` placeholders, against Vault's KV engines.

use e2e::process::unique;
use e2e::tenant::{SECRETS, with_password};
use e2e::{Json, Trial, json, trials, wait_until};

use crate::servers::stand_in::StandIn;
use crate::servers::vault::VAULT;
use crate::support::{Cli, Release, allow, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![
        the_cli_resolves_both_engines_with_each_login,
        flux_delivery_resolves_plain_and_encrypted_files,
        a_changed_secret_causes_exactly_one_upgrade,
        bad_input_leaves_the_release_as_it_is,
        a_tenant_reads_only_its_own_paths,
    ]
}

/// A new path in KV 2, and a token that reads it.
struct Stored {
    path: String,
    policy: String,
    settings: Json,
}

impl Stored {
    fn new(data: &Json) -> Self {
        let name = unique("shop");
        let policy = VAULT.policy(&[&format!("secret/data/{name}*"), &format!("kv/{name}")]);
        let settings = json!({"AVP_TYPE": "vault", "AVP_AUTH_TYPE": "token", "VAULT_ADDR": VAULT.url, "VAULT_TOKEN": VAULT.token(&policy)});
        let stored = Self {
            path: format!("secret/data/{name}"),
            policy,
            settings,
        };
        stored.put(data);
        stored
    }

    fn put(&self, data: &Json) {
        VAULT.write(&self.path, &json!({"data": data}));
    }

    fn file(&self) -> String {
        with_password(&format!("<path:{}#password>", self.path))
    }
}

fn the_cli_resolves_both_engines_with_each_login() {
    let stored = Stored::new(&json!({"password": "CANARY-1"}));
    let (path, file) = (&stored.path, stored.file());
    // Neither looks like text to someone who scans or parses it again.
    let (nested, yaml) = (format!("<path:{path}#password#1>"), "a: [1]");
    stored.put(&json!({"password": "CANARY-2", "port": 5432, "hosts": ["a"], "nested": nested, "yaml": yaml}));
    let resolve =
        |file: &str, settings: &Json| Cli::values(file, &["--resolve"], &variables(settings));
    let everything = format!(
        "old: <path:{path}#password#1>\nurl: db://<path:{path}#password>@host\nport: <path:{path}#port>\nhosts: <path:{path}#hosts>\n\
         nested: <path:{path}#nested>\ntext: <path:{path}#yaml>\nparsed: <path:{path}#yaml | yamlParse>\n"
    );
    assert_eq!(
        resolve(&everything, &stored.settings).output(),
        json!({"old": "CANARY-1", "url": "db://CANARY-2@host", "port": 5432, "hosts": ["a"], "nested": nested, "text": yaml, "parsed": {"a": [1]}})
    );

    let version_1 = path.replace("secret/data", "kv");
    VAULT.write(&version_1, &json!({"password": "CANARY-kv1"}));
    let file_1 = file.replace(path, &version_1);
    resolve(
        &file_1,
        &with(&stored.settings, &json!({"AVP_KV_VERSION": "1"})),
    )
    .gives("CANARY-kv1");
    resolve(&file_1, &stored.settings).gives("CANARY-kv1");
    VAULT.write(
        &path.replace("/data/", "/delete/"),
        &json!({"versions": [1]}),
    );
    resolve(&everything, &stored.settings).fails(&["values.yaml", "old: cannot read", "HTTP 404"]);

    resolve(
        &file,
        &VAULT.app_role(&json!({"token_policies": [stored.policy]})),
    )
    .gives("CANARY-2");
    let user = unique("user");
    VAULT.write(
        &format!("auth/userpass/users/{user}"),
        &json!({"password": "CANARY-user", "token_policies": [stored.policy]}),
    );
    let login = json!({"AVP_AUTH_TYPE": "userpass", "AVP_USERNAME": user, "AVP_PASSWORD": "CANARY-user", "VAULT_TOKEN": null});
    resolve(&file, &with(&stored.settings, &login)).gives("CANARY-2");
    resolve(
        &file,
        &with(&stored.settings, &json!({"AVP_PATH_VALIDATION": "^kv/"})),
    )
    .fails(&["not allowed by AVP_PATH_VALIDATION"]);

    let front = StandIn::start(|request| request.forward(&VAULT.url));
    resolve(
        &file,
        &with(
            &stored.settings,
            &json!({"VAULT_ADDR": front.url, "VAULT_NAMESPACE": "teams/a"}),
        ),
    )
    .gives("CANARY-2");
    assert_eq!(front.requests()[0].header("x-vault-namespace"), "teams/a");
}

fn flux_delivery_resolves_plain_and_encrypted_files() {
    let (stored, world) = (
        Stored::new(&json!({"password": "CANARY-1"})),
        start_world("flux", &[&allow(&VAULT.url)], &[]),
    );
    let (tenant, placeholder) = (world.tenant(), format!("<path:{}#password>", stored.path));

    // Only the files of valuesReferences are scanned, and they are merged last.
    tenant.write_encrypted(
        SECRETS,
        &format!("{}text: {placeholder}\n", with_password("CANARY-weaker")),
    );
    let both =
        json!({"valuesFilesEncrypted": ["secrets.enc.yaml"], "decryption": {"provider": "sops"}});
    let release = Release::with_references(
        &tenant,
        "both",
        &tenant.key.encrypt(&stored.file()),
        &stored.settings,
        &both,
    );
    assert_eq!(release.delivers("CANARY-1").values()["text"], placeholder);
    Release::decrypting(
        &tenant,
        "without",
        &tenant.key.encrypt(&stored.file()),
        &json!({}),
    )
    .delivers(&placeholder);

    let release = Release::with_references(
        &tenant,
        "plain",
        &stored.file(),
        &stored.settings,
        &json!({"interval": "1s"}),
    );
    let binding = || {
        tenant.release("plain")["metadata"]["annotations"]["reconcile.fluxcd.io/resetAt"].clone()
    };
    release.delivers("CANARY-1");
    tenant.reconcile(&world.controller, "plain");
    let first = binding();
    stored.put(&json!({"password": "CANARY-2"}));
    release.delivers("CANARY-2");
    wait_until("a new binding", || binding() != first);
    let second = binding();
    (0..3).for_each(|_| tenant.reconcile(&world.controller, "plain"));
    assert_eq!(binding(), second, "helm-controller is woken once");
}

fn a_changed_secret_causes_exactly_one_upgrade() {
    let (stored, front) = (
        Stored::new(&json!({"password": "CANARY-1"})),
        StandIn::start(|request| request.forward(&VAULT.url)),
    );
    let world = start_world("helm", &[&allow(&front.url)], &[]);
    let settings = with(
        &VAULT.app_role(&json!({"token_policies": [stored.policy]})),
        &json!({"VAULT_ADDR": front.url}),
    );
    let tenant = world.tenant();
    let release = Release::with_references(
        &tenant,
        "shop",
        &stored.file(),
        &settings,
        &json!({"interval": "1s"}),
    );
    for (password, states) in [
        ("CANARY-1", &["deployed"][..]),
        ("CANARY-2", &["superseded", "deployed"]),
    ] {
        stored.put(&json!({"password": password}));
        release.delivers(password);
        let reads = front.count(&stored.path);
        wait_until("three more intervals", || {
            front.count(&stored.path) >= reads + 3
        });
        assert_eq!(tenant.revision_states("shop"), states);
    }
    assert_eq!(front.count("login"), 1);
}

fn bad_input_leaves_the_release_as_it_is() {
    let stored = Stored::new(&json!({"password": "CANARY-1", "next": "CANARY-2"}));
    let (world, path) = (
        start_world("helm", &[&allow(&VAULT.url)], &[]),
        &stored.path,
    );
    let tenant = world.tenant();
    let release = Release::with_references(
        &tenant,
        "shop",
        &stored.file(),
        &stored.settings,
        &json!({}),
    );
    let good = release.delivers("CANARY-1").values();
    let next = with_password(&format!("<path:{path}#next>"));
    for (placeholder, cause) in [
        (format!("<path:{path}-absent#password>"), "HTTP 404"),
        (format!("<path:{path}#absent>"), "has no key \"absent\""),
        (
            format!("<path:{path}#password | rot13>"),
            "unknown modifier",
        ),
        (format!("<path:{path}>"), "malformed placeholder"),
        (
            format!("<path:{path}#password | jsonParse>"),
            "not valid JSON",
        ),
    ] {
        release.push(&format!("{next}mail:\n  hosts: [a, {placeholder:?}]\n"));
        assert_eq!(
            release
                .fails(&[cause, "shop.yaml", "mail.hosts[1]"])
                .values(),
            good
        );
    }
    release.set_secret(&with(
        &VAULT.app_role(&json!({"token_policies": [stored.policy]})),
        &json!({"AVP_SECRET_ID": "CANARY-wrong"}),
    ));
    release.fails(&["invalid role or secret ID"]);
    release.push(&next);
    assert_eq!(
        release
            .fails(&[
                "invalid role or secret ID",
                "shop.yaml",
                "db.password",
                "login"
            ])
            .values(),
        good
    );
    assert_eq!(tenant.revision_states("shop"), ["deployed"]);

    release.set_secret(&stored.settings);
    release.delivers("CANARY-2");
}

fn a_tenant_reads_only_its_own_paths() {
    let [of_a, of_b] =
        ["CANARY-a", "CANARY-b"].map(|password| Stored::new(&json!({"password": password})));
    let world = start_world("flux", &[&allow(&VAULT.url)], &[]);
    let (a, b) = (world.tenant(), world.tenant());
    let login = |role: String| json!({"AVP_TYPE": "vault", "VAULT_ADDR": VAULT.url, "AVP_AUTH_TYPE": "k8s", "AVP_K8S_ROLE": role});
    let (as_a, as_b) = (
        login(VAULT.trust(&a, "deployer", &of_a.policy)),
        login(VAULT.trust(&b, "deployer", &of_b.policy)),
    );
    let none = json!({});
    Release::with_references(&a, "own", &of_a.file(), &as_a, &none).delivers("CANARY-a");
    Release::with_references(&b, "own", &of_b.file(), &as_b, &none).delivers("CANARY-b");
    Release::with_references(&b, "their-path", &of_a.file(), &as_b, &none)
        .is_denied(&["permission denied"]);
    Release::with_references(&b, "their-role", &of_a.file(), &as_a, &none)
        .is_denied(&["namespace not authorized"]);
    // The controller's own token never stands in.
    let no_account = json!({"serviceAccountName": null});
    Release::with_references(&b, "no-account", &of_b.file(), &as_b, &no_account)
        .is_denied(&["needs valuesReferences.serviceAccountName"]);
}
