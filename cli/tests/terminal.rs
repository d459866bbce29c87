//! What differs on a terminal: colour, and the prompt for a passphrase.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use e2e::docs::transcript::{checkout, shell};
use e2e::process::run;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

/// All that a script shows on a new terminal. `answer` is typed at each prompt.
fn on_terminal(folder: &Path, script: &str, answer: &str) -> String {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    // The leader of a new session gets the first terminal that it opens as its own.
    let attach = r#"use POSIX; setsid; open STDIN, "+<", shift; open STDOUT, ">&STDIN"; open STDERR, ">&STDIN"; exec @ARGV"#;
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let mut bash = shell(
        folder,
        r#"exec perl -e "$ATTACH" "$TERMINAL" bash -c "$SCRIPT; echo END""#,
    );
    let mut child = bash
        .envs([("ATTACH", attach), ("TERMINAL", &name), ("SCRIPT", script)])
        .spawn()
        .unwrap();
    let (mut terminal, mut shown, mut answered) = (File::from(master), String::new(), 0);
    let _keep_open =
        rustix::fs::open(name, rustix::fs::OFlags::NOCTTY, rustix::fs::Mode::empty()).unwrap();
    while !shown.contains("END") {
        let mut buffer = [0; 4096];
        let count = terminal.read(&mut buffer).unwrap();
        shown += &String::from_utf8_lossy(&buffer[..count]);
        if shown.to_lowercase().matches("passphrase").count() > answered
            && shown.trim_end().ends_with(':')
        {
            answered = shown.to_lowercase().matches("passphrase").count();
            // A prompt is shown before echo is turned off, which discards what was typed.
            e2e::wait_until("echo to be off", || {
                !rustix::termios::tcgetattr(&terminal)
                    .unwrap()
                    .local_modes
                    .contains(rustix::termios::LocalModes::ECHO)
            });
            terminal
                .write_all(format!("{answer}\n").as_bytes())
                .unwrap();
        }
    }
    child.wait().unwrap();
    shown
}

#[test]
fn colour_needs_a_terminal_and_obeys_no_color() {
    let folder = checkout(&[]);
    assert!(
        on_terminal(&folder, "flux-sops values absent.yaml", "")
            .starts_with("\x1b[31merror\x1b[0m: ")
    );
    assert!(
        on_terminal(&folder, "NO_COLOR=1 flux-sops values absent.yaml", "").starts_with("error: ")
    );
    assert!(
        on_terminal(&folder, "flux-sops values absent.yaml 2>&1 | cat", "").starts_with("error: ")
    );
}

#[test]
fn a_protected_key_is_asked_for_once_and_not_echoed() {
    let folder = checkout(&["fixtures/fleet", "fixtures/keys"]);
    on_terminal(
        &folder,
        "age --passphrase --output locked.age fixtures/keys/team-a.agekey",
        "open sesame",
    );
    let values = "flux-sops values fixtures/fleet/tenants/team-a/*.enc.yaml";
    for script in [
        format!("{values} --key locked.age"),
        format!("SOPS_AGE_KEY_FILE=locked.age {values}"),
    ] {
        let shown = on_terminal(&folder, &script, "open sesame");
        assert_eq!(
            shown.matches("Passphrase for locked.age").count(),
            1,
            "{shown}"
        );
        assert!(
            shown.contains("correct-horse") && !shown.contains("sesame"),
            "{shown}"
        );
    }
    let shown = on_terminal(&folder, &format!("{values} --key locked.age"), "wrong");
    assert!(
        shown.contains("passphrase is wrong") && !shown.contains("correct-horse"),
        "{shown}"
    );

    // A key that is at hand comes first.
    let at_hand = format!(
        "SOPS_AGE_KEY=$(cat fixtures/keys/team-a.agekey) SOPS_AGE_KEY_FILE=locked.age {values}"
    );
    assert!(run(&mut shell(&folder, &at_hand)).contains("correct-horse"));
}
