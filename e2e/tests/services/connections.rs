//! Proxies, certificates, and the faults of each.

use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{command, flux_sops, free_port, run};
use e2e::{Trial, json, parse_yaml, trials};

use crate::servers::moto::{self, Aws, OWN_ACCOUNT};
use crate::servers::tokens::{REGISTERED, STRANGER, Signer};
use crate::servers::tunnel::Tunnel;
use crate::servers::vault::{self, ROOT_TOKEN, VAULT};
use crate::support::{Cli, Environment, Release, allow, encrypt, saved, start_world};

pub fn trials() -> Vec<Trial> {
    trials![
        a_proxy_is_used_unless_go_would_skip_it,
        crd_apply_works_with_a_proxy_as_kubectl_does,
        a_servers_own_certificate_serves_as_the_ca,
        vault_gets_the_client_certificate_but_not_for_a_tenant,
        aws_takes_its_bundle_and_its_fips_hosts,
    ]
}

const CLOSED: &str = "http://127.0.0.1:1";

fn a_proxy_is_used_unless_go_would_skip_it() {
    // A label this long fails in the resolver, before any DNS server is asked.
    let host = format!("{}.corp", "v".repeat(64));
    let signer = Signer::for_names("DNS:vault.team.corp");
    let (key, front) = (VAULT.transit_key(), Tunnel::tls(&signer, &VAULT.url));
    let (file, proxy) = (key.encrypt("CANARY-proxy"), Tunnel::proxy(&front.url));
    let cli = |address: &str, more: &Environment| {
        let own = [
            ("VAULT_ADDR", address),
            ("VAULT_TOKEN", &key.token),
            ("VAULT_CACERT_BYTES", &signer.certificate),
        ];
        Cli::values(
            &file.replace(&VAULT.url, address),
            &[],
            &[&own, more].concat(),
        )
    };
    cli(
        "https://vault.team.corp:8200",
        &[("HTTPS_PROXY", &proxy.url)],
    )
    .gives("CANARY-proxy");
    assert_eq!(*proxy.asked.lock(), ["vault.team.corp:8200"]);

    let address = format!("http://{host}:8200");
    cli(&address, &[("HTTP_PROXY", CLOSED)]).fails(&["through the proxy", "HTTPS_PROXY"]);
    for exception in ["*.corp", &format!("other,{host}:8200")] {
        cli(&address, &[("HTTP_PROXY", CLOSED), ("NO_PROXY", exception)])
            .fails(&["DNS has no address"]);
    }
    cli(&VAULT.url, &[("HTTP_PROXY", CLOSED)]).gives("CANARY-proxy");
}

fn crd_apply_works_with_a_proxy_as_kubectl_does() {
    let cluster = &ControlPlane::shared().cluster;
    run(cluster
        .command(flux_sops())
        .args(["crd", "apply"])
        .env("HTTPS_PROXY", CLOSED));

    let mut config = parse_yaml(&std::fs::read_to_string(&cluster.kubeconfig).unwrap()).remove(0);
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let proxy = Tunnel::proxy(server.as_str().unwrap());
    *server = "https://kubernetes.default.svc".into();
    let mut apply = command(flux_sops());
    run(apply
        .args(["crd", "apply"])
        .env("KUBECONFIG", saved(&config.to_string()))
        .env("HTTPS_PROXY", &proxy.url));
    assert_eq!(proxy.asked.lock()[0], "kubernetes.default.svc:443");
}

fn a_servers_own_certificate_serves_as_the_ca() {
    let key = VAULT.transit_key();
    let file = key.encrypt("CANARY-self-signed");
    let cli = |server: &Signer, authority: &Signer, check: &dyn Fn(Cli)| {
        let front = Tunnel::tls(server, &VAULT.url);
        let own = [
            ("VAULT_ADDR", &*front.url),
            ("VAULT_TOKEN", &key.token),
            ("VAULT_CACERT_BYTES", &authority.certificate),
        ];
        check(Cli::values(
            &file.replace(&VAULT.url, &front.url),
            &[],
            &own,
        ));
    };
    cli(&REGISTERED, &REGISTERED, &|cli| {
        cli.gives("CANARY-self-signed")
    });
    cli(&STRANGER, &REGISTERED, &|cli| {
        drop(cli.fails(&["TLS failed", "certificate"]))
    });
    let for_another = Signer::for_names("DNS:other.example");
    cli(&for_another, &for_another, &|cli| {
        drop(cli.fails(&["TLS failed", "not valid for name"]))
    });

    let mut expired = Signer::for_names("IP:127.0.0.1");
    let mut openssl = command("openssl");
    openssl
        .args("x509 -in certificate.pem -signkey key.pem -days -1".split(' '))
        .current_dir(&expired.folder);
    expired.certificate = run(&mut openssl);
    cli(&expired, &expired, &|cli| {
        drop(cli.fails(&["TLS failed", "xpired"]))
    });
}

fn vault_gets_the_client_certificate_but_not_for_a_tenant() {
    let address = format!("127.0.0.1:{}", free_port());
    let listener = json!({
        "address": address,
        "cluster_address": format!("127.0.0.1:{}", free_port()),
        "tls_cert_file": REGISTERED.path("certificate.pem"),
        "tls_key_file": REGISTERED.path("key.pem"),
        "tls_client_ca_file": STRANGER.path("certificate.pem"),
        "tls_require_and_verify_client_cert": true,
    });
    let (_, _server) = vault::start(&[
        "-config".as_ref(),
        saved(&json!({"listener": [{"tcp": listener}]}).to_string()).as_ref(),
    ]);
    let url = format!("https://{address}");
    let environment = [
        ("VAULT_ADDR", &*url),
        ("VAULT_TOKEN", ROOT_TOKEN),
        ("VAULT_CACERT", &REGISTERED.path("certificate.pem")),
        ("VAULT_CLIENT_CERT", &STRANGER.path("certificate.pem")),
        ("VAULT_CLIENT_KEY", &STRANGER.path("key.pem")),
    ];
    run(command("vault")
        .args(["secrets", "enable", "transit"])
        .envs(environment));
    let flags = ["--hc-vault-transit", &format!("{url}/v1/transit/keys/shop")];
    let file = encrypt(&flags, &environment, "db: {password: CANARY-mutual}");
    Cli::values(&file, &[], &environment).gives("CANARY-mutual");
    Cli::values(&file, &[], &environment[..3]).fails(&["cannot reach"]);
    Cli::values(&file, &[], &environment[..4])
        .fails(&["set both VAULT_CLIENT_CERT and VAULT_CLIENT_KEY"]);

    let mut world = start_world("flux", &[&allow(&url)], &environment);
    let tenant = world.tenant();
    let release = Release::with_keys(
        &tenant,
        "shop",
        &file,
        &json!({"sops.vault-token": ROOT_TOKEN}),
    );
    release.is_denied(&["cannot reach"]);
    world
        .controller
        .arguments
        .push("--allow-ambient-credentials".into());
    world.controller.start();
    release.delivers("CANARY-mutual");
    let settings = json!({"AVP_TYPE": "vault", "VAULT_ADDR": url, "VAULT_TOKEN": ROOT_TOKEN});
    Release::with_references(
        &tenant,
        "references",
        "a: <path:secret/data/a#b>",
        &settings,
        &json!({}),
    )
    .is_denied(&["cannot reach"]);
}

fn aws_takes_its_bundle_and_its_fips_hosts() {
    let (aws, arn) = (Aws::start(), moto::create_key(OWN_ACCOUNT, "us-east-1"));
    let role = format!("arn:aws:iam::{OWN_ACCOUNT}:role/reader");
    let file = moto::encrypt_password(&["--kms", &format!("{arn}+{role}")], "CANARY-fips");
    let signer = Signer::for_names("DNS:*.us-east-1.api.aws");
    let front = Tunnel::tls(&signer, &aws.server.url);
    let proxy = Tunnel::proxy(&front.url);
    let environment = [
        ("AWS_ACCESS_KEY_ID", "mine"),
        ("AWS_SECRET_ACCESS_KEY", "CANARY-aws"),
        ("AWS_ENDPOINT_URL", ""),
        ("HTTPS_PROXY", &proxy.url),
        ("AWS_USE_FIPS_ENDPOINT", "true"),
        ("AWS_USE_DUALSTACK_ENDPOINT", "true"),
        ("AWS_CA_BUNDLE", &signer.path("certificate.pem")),
    ];
    Cli::values(&file, &[], &environment).gives("CANARY-fips");
    assert_eq!(
        *proxy.asked.lock(),
        [
            "sts-fips.us-east-1.api.aws:443",
            "kms-fips.us-east-1.api.aws:443"
        ]
    );
    Cli::values(&file, &[], &environment[..6]).fails(&["TLS failed"]);
}
