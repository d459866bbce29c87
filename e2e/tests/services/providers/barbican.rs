//! Both published Barbican formats, against the real Keystone and Barbican. No released sops writes
//! either, so the entries are made here, as the two proposals make them.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::process::{scratch, write_file};
use e2e::{Json, Trial, json, skip_if, trials};

use crate::servers::openstack::OpenStack;
use crate::servers::stand_in::{StandIn, reply};
use crate::support::{Cli, Release, Unwrapped, allow, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    let is_wanted = std::env::var("FLUX_SOPS_BARBICAN").is_ok_and(|value| value == "1");
    let mut all = trials![clouds_yaml_gives_the_login];
    all.extend(skip_if(
        (!is_wanted).then(|| "set FLUX_SOPS_BARBICAN=1".into()),
        trials![both_formats_decrypt],
    ));
    all
}

fn both_formats_decrypt() {
    let (cloud, bystander, file) = (
        OpenStack::start(),
        StandIn::bystander(),
        Unwrapped::new("CANARY-barbican"),
    );
    let (owner, stranger) = (cloud.user("shop"), cloud.user("other"));
    // The host in a file is never called.
    let store = |payload: &[u8]| {
        cloud
            .store(&owner, payload)
            .replace(&cloud.barbican, &bystander.url)
    };

    let (key, nonce, mut wrapped) = (
        rand::random::<[u8; 32]>(),
        rand::random::<[u8; 12]>(),
        file.data_key.clone(),
    );
    let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).unwrap());
    cipher
        .seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut wrapped,
        )
        .unwrap();
    let master = store(
        format!(
            "{}\n{}",
            BASE64_STANDARD.encode(key),
            BASE64_STANDARD.encode(nonce)
        )
        .as_bytes(),
    );
    let under_master = file.with_keys(
        &json!({"barbican": [{"secret_href": master, "enc": BASE64_STANDARD.encode(wrapped)}]}),
    );
    let stored = file.with_keys(
        &json!({"barbican": [{"secret_ref": "region:north:unused", "enc": store(&file.data_key)}]}),
    );

    let application = cloud.application_credential(&owner);
    let token = with(
        &owner.settings,
        &json!({"OS_TOKEN": owner.token, "OS_PASSWORD": null}),
    );
    let cli = |file: &str, settings: &Json| Cli::values(file, &[], &variables(settings));
    for file in [&under_master, &stored] {
        for settings in [&owner.settings, &application, &token] {
            cli(file, settings).gives("CANARY-barbican");
        }
        cli(file, &stranger.settings).fails(&["barbican", "HTTP 403"]);
    }
    cli(
        &stored,
        &with(&owner.settings, &json!({"OS_PASSWORD": "CANARY-wrong"})),
    )
    .fails(&["login", "HTTP 401"]);
    cli(
        &under_master,
        &with(&owner.settings, &json!({"OS_REGION_NAME": "south"})),
    )
    .fails(&["no key-manager endpoint"]);

    let mut world = start_world("flux", &[&allow(&cloud.keystone)], &[]);
    let tenant = world.tenant();
    let entries = |settings: &Json| json!({"sops.barbican": settings.to_string()});
    let release = Release::with_keys(
        &tenant,
        "password",
        &under_master,
        &entries(&owner.settings),
    );
    release.is_denied(&[&format!("{} is not allowed", cloud.barbican)]);
    world.controller.arguments.push(allow(&cloud.barbican));
    world.controller.start();
    release.delivers("CANARY-barbican");
    Release::with_keys(&tenant, "application", &stored, &entries(&application))
        .delivers("CANARY-barbican");
    bystander.assert_untouched();
}

/// With a stand-in, so that it runs everywhere. The logins themselves are tried above.
fn clouds_yaml_gives_the_login() {
    let file = Unwrapped::new("CANARY-clouds");
    let data_key = file.data_key.clone();
    let cloud = StandIn::start(move |request| {
        let endpoint = json!({"interface": "internal", "region": "north", "url": format!("http://{}", request.header("host"))});
        let token =
            json!({"token": {"catalog": [{"type": "key-manager", "endpoints": [endpoint]}]}});
        match request.uri.path() {
            "/v3/auth/tokens" => {
                ([("x-subject-token", "CANARY-token")], reply(201, token)).into_response()
            }
            _ => data_key.clone().into_response(),
        }
    });
    let file = file.with_keys(&json!({"barbican": [{"secret_ref": "unused", "enc": "1"}]}));
    let home = scratch("home");
    let auth = json!({"auth_url": cloud.url, "username": "shop", "user_domain_name": "corp", "project_id": "a1"});
    let clouds = format!(
        "clouds:\n  live:\n    auth: {auth}\n    region_name: north\n    interface: internal\n"
    );
    write_file(&home.join(".config/openstack/clouds.yaml"), clouds);
    let set_password = |password: &str| {
        write_file(
            &home.join(".config/openstack/secure.yaml"),
            format!("clouds: {{live: {{auth: {{password: {password}}}}}}}"),
        )
    };
    let cli = |name: &str| {
        Cli::values(
            &file,
            &[],
            &[("HOME", home.to_str().unwrap()), ("OS_CLOUD", name)],
        )
    };

    set_password("CANARY-password");
    cli("live").gives("CANARY-clouds");
    let login = cloud.requests()[0].json();
    let user = json!({"name": "shop", "domain": {"name": "corp"}, "password": "CANARY-password"});
    assert_eq!(
        (
            &login["auth"]["identity"]["password"]["user"],
            &login["auth"]["scope"]
        ),
        (&user, &json!({"project": {"id": "a1"}}))
    );
    cli("other").fails(&["has no cloud \"other\""]);
    set_password("0123");
    cli("live").fails(&["password is a number; put it in quotes"]);
}
