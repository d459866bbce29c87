//! What Vault's own client does: retries and redirects. And the tokens that our logins leave
//! behind.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::{IntoResponse, Redirect};
use e2e::process::unique;
use e2e::{Trial, json, trials, wait_until};

use crate::servers::stand_in::{StandIn, reply};
use crate::servers::vault::VAULT;
use crate::support::{Cli, Release, allow, start_world, variables, with};

pub fn trials() -> Vec<Trial> {
    trials![
        passing_faults_are_retried,
        one_redirect_to_an_allowed_address_is_followed,
        idle_tokens_are_revoked
    ]
}

/// Answers with these statuses, and then as Vault does.
fn failing_with(statuses: &'static [u16]) -> StandIn {
    let count = AtomicUsize::new(0);
    StandIn::start(
        move |request| match statuses.get(count.fetch_add(1, Ordering::Relaxed)) {
            Some(status) => reply(*status, json!({"errors": []})),
            None => request.forward(&VAULT.url),
        },
    )
}

fn passing_faults_are_retried() {
    let key = VAULT.transit_key();
    let file = key.encrypt("CANARY-retried");
    let cli = |front: &StandIn, retries: &str| {
        let environment = [
            ("VAULT_ADDR", &*front.url),
            ("VAULT_TOKEN", &key.token),
            ("VAULT_MAX_RETRIES", retries),
        ];
        Cli::values(&file.replace(&VAULT.url, &front.url), &[], &environment)
    };
    cli(&failing_with(&[503, 412]), "").gives("CANARY-retried");
    cli(&failing_with(&[500, 500, 502]), "").fails(&["HTTP 502"]);
    cli(&failing_with(&[500, 500, 502]), "3").gives("CANARY-retried");
    cli(&failing_with(&[500]), "0").fails(&["HTTP 500"]);
    cli(&failing_with(&[501]), "").fails(&["HTTP 501"]);
    cli(&failing_with(&[403]), "").fails(&["HTTP 403"]);
}

fn standby_of(active: &str) -> StandIn {
    let active = active.to_owned();
    StandIn::start(move |request| {
        Redirect::temporary(&format!("{active}{}", request.uri)).into_response()
    })
}

fn one_redirect_to_an_allowed_address_is_followed() {
    let (key, active) = (
        VAULT.transit_key(),
        StandIn::start(|request| request.forward(&VAULT.url)),
    );
    let (file, standby) = (key.encrypt("CANARY-redirected"), standby_of(&active.url));
    let cli = |first: &StandIn, flags: &[&str]| {
        Cli::values(
            &file.replace(&VAULT.url, &first.url),
            flags,
            &[("VAULT_ADDR", &first.url), ("VAULT_TOKEN", &key.token)],
        )
    };
    cli(&standby, &[]).fails(&["Vault redirects", &format!("{} is not allowed", active.url)]);
    cli(
        &standby_of(&standby.url),
        &[&allow(&standby.url), &allow(&active.url)],
    )
    .fails(&["HTTP 307"]);
    active.assert_untouched();
    cli(&standby, &[&allow(&active.url)]).gives("CANARY-redirected");

    let path = format!("secret/data/{}/my app", unique("redirected"));
    VAULT.write(&path, &json!({"data": {"password": "CANARY-escaped"}}));
    let role = VAULT.app_role(&json!({"token_policies": [VAULT.policy(&[&path])]}));
    let settings = with(&role, &json!({"VAULT_ADDR": standby.url}));
    let file = format!("db: {{password: '<path:{path}#password>'}}");
    Cli::values(
        &file,
        &["--resolve", &allow(&active.url)],
        &variables(&settings),
    )
    .gives("CANARY-escaped");
    assert_eq!(active.count("revoke-self"), 1);
}

fn idle_tokens_are_revoked() {
    let path = format!("secret/data/{}", unique("idle"));
    VAULT.write(&path, &json!({"data": {"password": "CANARY-idle"}}));
    let front = StandIn::start(|request| request.forward(&VAULT.url));
    let policy = VAULT.policy(&[&path]);
    let settings = with(
        &VAULT.app_role(&json!({"token_policies": [policy]})),
        &json!({"VAULT_ADDR": front.url}),
    );
    let file = format!("db: {{password: '<path:{path}#password>'}}");
    let last_token = || {
        let read = front
            .requests()
            .into_iter()
            .rfind(|request| request.uri.path().ends_with(&path));
        read.unwrap().header("x-vault-token").to_owned()
    };
    let is_alive = |token: &str| {
        VAULT
            .request("POST", "auth/token/lookup", Some(&json!({"token": token})))
            .0
            == 200
    };

    Cli::values(&file, &["--resolve"], &variables(&settings)).gives("CANARY-idle");
    assert!(!is_alive(&last_token()));
    let given = with(
        &settings,
        &json!({"AVP_AUTH_TYPE": " token\n", "VAULT_TOKEN": VAULT.token(&policy)}),
    );
    Cli::values(&file, &["--resolve"], &variables(&given)).gives("CANARY-idle");
    assert!(
        is_alive(&last_token()),
        "the user's own token is theirs to end"
    );

    let world = start_world(
        "flux",
        &[
            &allow(&front.url),
            "--key-cache-ttl=1s",
            "--key-service-timeout=2s",
        ],
        &[],
    );
    let tenant = world.tenant();
    Release::with_references(&tenant, "shop", &file, &settings, &json!({})).delivers("CANARY-idle");
    let token = last_token();
    wait_until("the controller's token to end", || !is_alive(&token));
}
