//! What the laptop commands must stop, and what they must never print or pass on.

use std::path::{Path, PathBuf};

use e2e::docs::transcript::{checkout, shell};
use e2e::process::{output, run, run_failing, write_file};
use e2e::{assert_contains, json};

/// A committed copy of the example repository.
fn monorepo() -> PathBuf {
    let folder = checkout(&["fixtures/fleet", "fixtures/keys", "fixtures/monorepo"])
        .join("fixtures/monorepo");
    run(&mut shell(
        &folder,
        "git init -q -b main && git add . && git commit -q -m start",
    ));
    folder
}

/// All that a script prints, on either stream, whether it fails or not.
fn printed(folder: &Path, script: &str) -> String {
    let result = output(&mut shell(folder, &format!("exec 2>&1\n{script}")), "");
    String::from_utf8_lossy(&result.stdout).into_owned()
}

#[test]
fn a_hook_stops_plaintext_in_a_linked_worktree() {
    let script = r#"
        printf '#!/bin/sh\nexec flux-sops check --cluster=clusters/staging\n' >.git/hooks/pre-commit
        chmod +x .git/hooks/pre-commit
        git worktree add -q -b topic ../linked && cd ../linked
        git commit -q --allow-empty -m harmless && echo harmless: committed
        echo 'password: plain' >apps/shop/staging/secrets.enc.yaml
        git commit -qam plaintext || echo plaintext: stopped"#;
    assert_contains(
        &printed(&monorepo(), script),
        &[
            "harmless: committed",
            "[not-encrypted]",
            "plaintext: stopped",
        ],
    );
}

/// Team B can read the staging file in the last commit, and `.sops.yaml` no longer lists it.
fn with_a_leaver() -> PathBuf {
    let folder = monorepo();
    let script = r#"
        export SOPS_AGE_KEY_FILE=../keys/team-a.agekey
        sops rotate -i --add-age "$(age-keygen -y ../keys/team-b.agekey)" apps/shop/staging/secrets.enc.yaml
        git commit -qam 'Add team B'"#;
    run(&mut shell(&folder, script));
    folder
}

#[test]
fn check_says_to_rotate_when_a_recipient_has_to_go() {
    let findings = printed(
        &with_a_leaver(),
        "flux-sops check --cluster clusters/staging",
    );
    assert_contains(
        &findings,
        &[
            "still has age",
            "`sops updatekeys`",
            "`sops rotate --in-place`",
        ],
    );
}

#[test]
fn diff_warns_when_a_recipient_goes_and_the_data_key_stays() {
    let folder = with_a_leaver();
    let sops = |arguments: &str| {
        let script = format!("FILE=apps/shop/staging/secrets.enc.yaml; sops {arguments}");
        run(shell(&folder, &script).env("SOPS_AGE_KEY_FILE", "../keys/team-a.agekey"));
    };
    let diff = |flags: &str| {
        printed(
            &folder,
            &format!("flux-sops diff --cluster clusters/staging --base HEAD {flags}"),
        )
    };
    let with_key = "--key ../keys/team-a.agekey";
    let warning = [
        "warning: apps/shop/staging/secrets.enc.yaml keeps its data key",
        "`sops rotate --in-place`",
    ];

    sops("updatekeys --yes $FILE");
    for flags in ["", with_key, "-o markdown"] {
        assert_contains(&diff(flags), &warning);
    }
    assert_contains(&diff("-o json"), &[r#""dataKey": "kept""#]);

    // With its only value changed too, the file shares no ciphertext with the last commit.
    sops(r#"set $FILE '["db"]["password"]' '"next"'"#);
    assert_contains(&diff(with_key), &warning);
    assert_contains(
        &diff(""),
        &[
            "only a key tells whether the removed keys still open",
            "may have a new data key",
        ],
    );

    sops("rotate --in-place $FILE");
    let after_rotation = diff(with_key);
    assert_contains(&after_rotation, &["is no longer for age"]);
    assert!(!after_rotation.contains("warning"), "{after_rotation}");
}

#[test]
fn post_renderers_are_not_in_helms_environment() {
    let helm_3 = std::env::var("FLUX_SOPS_HELM3").expect("`make test` sets FLUX_SOPS_HELM3");
    for helm in ["helm", &helm_3] {
        let folder = monorepo();
        let script = r#"
            printf '#!/bin/sh\n{ env; echo "$@"; } >>../seen\nexec "$REAL_HELM" "$@"\n' >../recording-helm
            chmod +x ../recording-helm
            perl -pi -e 's/immutable/type/; s/value: false/value: CANARY/' apps/shop/production/release.yaml
            flux-sops template --cluster clusters/production --release shop --chart ../fleet/charts/shop \
                --key ../keys/team-a.agekey --helm ../recording-helm"#;
        assert_contains(
            &run(shell(&folder, script).env("REAL_HELM", helm)),
            &["type: CANARY"],
        );
        let seen = std::fs::read_to_string(folder.join("../seen")).unwrap();
        assert!(
            seen.contains("--post-renderer") && !seen.contains("CANARY"),
            "{seen}"
        );
    }
}

#[test]
fn an_encrypted_post_renderer_is_not_quoted_in_an_error() {
    let script = r#"
        cd ../fleet
        echo '  postRenderers: [{kustomize: {patches: [{patch: "CANARY-1 is no patch"}]}}]' >>tenants/team-b/release.yaml
        sops --config /dev/null encrypt -i --age "$(age-keygen -y ../keys/team-b.agekey)" \
            --encrypted-regex '^postRenderers$' tenants/team-b/release.yaml
        flux-sops template -f tenants/team-b --key ../keys/team-b.agekey --helm "$HELM_3""#;
    // Helm 4 drops what a post-renderer prints.
    let helm_3 = std::env::var("FLUX_SOPS_HELM3").expect("`make test` sets FLUX_SOPS_HELM3");
    let message = run_failing(shell(&monorepo(), script).env("HELM_3", helm_3));
    assert!(
        message.contains("kustomize failed") && !message.contains("CANARY"),
        "{message}"
    );
}

#[test]
fn a_secret_variable_in_a_path_is_not_printed() {
    let folder = monorepo();
    let script = r#"
        echo '      - {kind: Secret, name: hidden}' >>clusters/production/shop.yaml
        echo '{apiVersion: v1, kind: Secret, metadata: {name: hidden, namespace: flux-system},
            stringData: {TOKEN: CANARY-1}}' >clusters/production/hidden.yaml
        perl -pi -e 's/base.secrets/\${TOKEN}/' apps/shop/production/release.yaml"#;
    run(&mut shell(&folder, script));
    let flags = "--cluster clusters/production --release shop --chart ../fleet/charts/shop --key ../keys/team-a.agekey";
    // First the file is missing, then it is not encrypted.
    for change in ["true", "echo 'a: b' >apps/shop/CANARY-1.enc.yaml"] {
        for command in [
            "template",
            "install --kube-context none",
            "check",
            "check -o json",
            "diff --base HEAD",
        ] {
            let message = printed(&folder, &format!("{change}; flux-sops {command} {flags}"));
            assert!(
                message.contains("apps/shop/***.enc.yaml") && !message.contains("CANARY"),
                "{command}: {message}"
            );
        }
    }
}

#[test]
fn a_path_is_printed_as_text() {
    let folder = monorepo();
    let name = "::notice::a\u{1b}[2J\u{9b}\r\n ::notice::b##[error]c.yaml";
    let write_release = |files: &[&str]| {
        let spec = json!({
            "chartRef": {"kind": "OCIRepository", "name": "shop"},
            "valuesFilesSourceRef": {"kind": "GitRepository", "name": "fleet"},
            "valuesFilesEncrypted": files,
            "decryption": {"provider": "sops"},
        });
        let release = json!({"kind": "HelmRelease", "metadata": {"name": "shop"}, "spec": spec});
        write_file(
            &folder.join("release.json"),
            release.to_string().replace('\u{9b}', "\\u009b"),
        );
    };
    write_release(&["apps/shop/base/secrets.enc.yaml"]);
    run(&mut shell(&folder, "git add . && git commit -qm release"));
    write_release(&[name]);
    let assert_text = |command: &str, expected: &str| {
        let shown = printed(&folder, &format!("flux-sops {command} -f release.json"));
        assert_contains(&shown, &["c.yaml", expected]);
        assert!(
            !shown.contains(['\u{1b}', '\u{9b}', '\r']) && !shown.contains("##["),
            "{command}: {shown:?}"
        );
        assert!(
            !shown
                .lines()
                .any(|line| line.trim_start().starts_with("::notice::")),
            "{command}: {shown:?}"
        );
    };
    let checks = ["check", "check -o github", "check -o json"];
    let diffs = [
        "diff --base HEAD",
        "diff --base HEAD -o json",
        "diff --base HEAD -o markdown",
    ];

    for command in [checks, diffs].concat() {
        assert_text(command, "not found");
    }
    write_file(&folder.join(name), "a: b");
    for command in checks {
        assert_text(command, "not-encrypted");
    }
    std::fs::copy(
        folder.join("apps/shop/staging/secrets.enc.yaml"),
        folder.join(name),
    )
    .unwrap();
    for command in diffs {
        assert_text(command, "files");
    }
}

#[test]
fn install_refuses_a_chart_whose_signature_flux_would_verify() {
    let verify = "verify: {provider: cosign}";
    let source =
        "{apiVersion: source.toolkit.fluxcd.io/v1, kind: OCIRepository, metadata: {name: shop}";
    let release =
        "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: shop}";
    for manifests in [
        format!(
            "{release}, spec: {{chart: {{spec: {{chart: shop, sourceRef: {{kind: HelmRepository, name: a}}, {verify}}}}}}}}}"
        ),
        format!(
            "{release}, spec: {{chartRef: {{kind: OCIRepository, name: shop}}}}}}\n---\n{source}, spec: {{{verify}}}}}"
        ),
    ] {
        let folder = monorepo();
        write_file(&folder.join("signed.yaml"), manifests);
        let script = "flux-sops install -f signed.yaml --release shop --chart ../fleet/charts/shop --kube-context none";
        assert_contains(
            &printed(&folder, script),
            &["`verify`", "--ignore-unsupported"],
        );
    }
}

#[test]
fn migrate_quotes_a_path_as_git_does() {
    let folder = monorepo();
    let script = r#"
        mv apps/outlet/release.yaml apps/outlet/$'\e[2J.yaml'
        perl -pi -e 's/release.yaml/"\\e[2J.yaml"/' apps/outlet/kustomization.yaml
        flux-sops migrate --cluster clusters/production >../patch
        git apply ../patch
        grep -q valuesFilesEncrypted apps/outlet/$'\e[2J.yaml'
        cat ../patch"#;
    let patch = run(&mut shell(&folder, script));
    assert!(
        patch.contains("[2J.yaml") && !patch.contains('\u{1b}'),
        "{patch:?}"
    );
}
