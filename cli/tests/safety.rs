//! What the laptop commands must stop, and what they must never print or pass on.

use std::path::{Path, PathBuf};

use e2e::assert_contains;
use e2e::process::{output, run};
use e2e::transcript::{checkout, shell};

/// A committed copy of the example repository.
fn monorepo() -> PathBuf {
    let folder = checkout(&["fixtures/fleet", "fixtures/keys", "fixtures/monorepo"]).join("fixtures/monorepo");
    run(&mut shell(&folder, "git init -q -b main && git add . && git commit -q -m start"));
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
    assert_contains(&printed(&monorepo(), script), &["harmless: committed", "[not-encrypted]", "plaintext: stopped"]);
}
