//! `flux-sops values` against `sops -d`, as whole processes.

use std::path::Path;
use std::process::{Command, Stdio};

use e2e::process::{command, flux_sops, scratch, write_file};
use e2e::tenant::AgeKey;

use crate::measure::{medians, milliseconds, peak_memory_of, row, values_yaml};

fn time(command: &mut Command) -> f64 {
    milliseconds(|| assert!(command.stdout(Stdio::null()).status().unwrap().success()))
}

/// Like real ones, with comments, lists and a block scalar. Of each ten values, three stay clear.
/// A suffix selects them: with a pattern sops takes twice as long, which would flatter us.
fn realistic_yaml(count: usize) -> String {
    let secret = || hex::encode(rand::random::<[u8; 16]>());
    let service = |index: usize| {
        let [password, token, first_line, second_line] = [(); 4].map(|()| secret());
        format!(
            "# Settings of service {index}\nservice{index}:\n  image_unencrypted: registry.example.com/shop/web:1.{index}.0\n  replicas_unencrypted: 3\n  \
             database:\n    host_unencrypted: db-{index}.example.com\n    port: 5432\n    # Rotated every quarter\n    password: p{password}\n  \
             env:\n    - name: API_TOKEN\n      value: t{token}\n  origins:\n    - https://a.example.com\n    - https://b.example.com\n  \
             certificate: |\n    -----BEGIN CERTIFICATE-----\n    {first_line}\n    {second_line}\n    -----END CERTIFICATE-----\n"
        )
    };
    (0..count / 10).map(service).collect()
}

pub fn run() {
    let (folder, key) = (scratch("bench"), AgeKey::generate());
    write_file(&folder.join("key"), &key.identity);
    let decrypt = |program: &Path, verb: &str, files: &[String]| {
        let mut command = command(program);
        command
            .current_dir(&folder)
            .env("SOPS_AGE_KEY_FILE", "key")
            .arg(verb)
            .args(files);
        command
    };
    let file = |name: String, yaml: &str| {
        write_file(&folder.join(&name), key.encrypt(yaml));
        name
    };
    let compare = |work: String, name: String, rounds: usize| {
        let files = [name];
        let mut commands = [
            decrypt(&flux_sops(), "values", &files),
            decrypt(Path::new("sops"), "-d", &files),
        ];
        let [ours, theirs] = commands
            .each_mut()
            .map(|command| e2e::parse_yaml(&e2e::process::run(command)));
        assert_eq!(ours, theirs);
        let times = medians(rounds, |side| time(&mut commands[side]));
        row(&work, "ms", times[0], ("`sops -d`", times[1]));
        let peaks = commands.each_mut().map(peak_memory_of);
        row("  peak memory", "MiB", peaks[0], ("`sops -d`", peaks[1]));
        [times[0], peaks[0]]
    };
    for (count, rounds) in [(50, 101), (500, 51), (5_000, 11)] {
        let name = format!("realistic-{count}.yaml");
        compare(
            format!("`values`, a realistic file of {count} values"),
            file(name, &realistic_yaml(count)),
            rounds,
        );
    }
    let figures = [(5_000, 11), (50_000, 3)].map(|(count, rounds)| {
        compare(
            format!("`values`, {count} values, all encrypted"),
            file(format!("{count}.yaml"), &values_yaml(count)),
            rounds,
        )
    });
    row(
        "Ten times the values",
        "ms",
        figures[1][0],
        ("5000 values", figures[0][0]),
    );
    row(
        "  peak memory",
        "MiB",
        figures[1][1],
        ("5000 values", figures[0][1]),
    );

    let names: Vec<String> = (0..100)
        .map(|index| {
            file(
                format!("part{index}.yaml"),
                &values_yaml(50).replace("group", &format!("part{index}-")),
            )
        })
        .collect();
    let mut commands = [100, 10].map(|count| decrypt(&flux_sops(), "values", &names[..count]));
    let (times, peaks) = (
        medians(21, |side| time(&mut commands[side])),
        commands.each_mut().map(peak_memory_of),
    );
    row(
        "Ten times the files",
        "ms",
        times[0],
        ("10 files", times[1]),
    );
    row("  peak memory", "MiB", peaks[0], ("10 files", peaks[1]));
}
