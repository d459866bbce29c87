//! A `valuesFrom` entry with a `targetPath` beside inline values. One table holds for
//! helm-controller and for us.

use e2e::flux::{self, start_helm_controller, start_source_controller};
use e2e::process::{command, flux_sops, run};
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, json, parse_yaml, skip_if, trials};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![in_helm_delivery, in_template];
    all.extend(skip_if(flux::missing(), trials![in_helm_controller]));
    all
}

/// The top-level key, what the encrypted file and `values` set there, the target paths, and the
/// result.
fn table() -> Vec<(&'static str, Json, Json, &'static [&'static str], Json)> {
    let none = || Json::Null;
    vec![
        (
            "a",
            none(),
            json!({"x": "inline"}),
            &["a.x"],
            json!({"x": "target"}),
        ),
        (
            "b",
            none(),
            json!([{"name": "one"}]),
            &["b[0].user"],
            json!([{"name": "one", "user": "target"}]),
        ),
        (
            "c",
            json!([1]),
            json!(["inline", "inline"]),
            &["c[1]"],
            json!(["inline", "target"]),
        ),
        (
            "d",
            none(),
            json!({"list": ["inline"]}),
            &["d.list[1]"],
            json!({"list": ["inline", "target"]}),
        ),
        (
            "e",
            json!({"x": "file"}),
            json!({"y": "inline"}),
            &["e.x"],
            json!({"x": "target", "y": "inline"}),
        ),
        (
            "f",
            json!({"x": 1}),
            json!({"y": {"z": "inline"}}),
            &["f.y.z"],
            json!({"x": 1, "y": {"z": "target"}}),
        ),
        // The exceptions, where the inline value wins.
        ("g", none(), json!("inline"), &["g"], json!("inline")),
        ("h", none(), json!(["inline"]), &["h[1]"], json!(["inline"])),
        (
            "i",
            json!({"y": "file"}),
            json!({"x": "inline"}),
            &["i.x"],
            json!({"x": "inline", "y": "file"}),
        ),
    ]
}

/// Each row is a release of its own: one `targetPath` changes how the next one meets the inline
/// values.
fn releases(team: &Tenant) -> Vec<(Json, Json)> {
    let mut rows = table();
    let both = json!({"x": "inline", "y": "inline"});
    rows.push((
        "j",
        Json::Null,
        both,
        &["j.x", "j.y"],
        json!({"x": "target", "y": "inline"}),
    ));
    let in_file = rows
        .iter()
        .filter(|row| !row.1.is_null())
        .map(|row| format!("{}: {}\n", row.0, row.1));
    team.write_encrypted(
        SECRETS,
        &(with_password("CANARY") + &in_file.collect::<String>()),
    );
    team.apply(
        "v1",
        "ConfigMap",
        "more",
        &json!({"data": {"key": "target"}}),
    );
    let release = |(key, _, inline, paths, expected): (&str, Json, Json, &[&str], Json)| {
        let entry = |path: &&str| json!({"kind": "ConfigMap", "name": "more", "valuesKey": "key", "targetPath": path});
        let spec = json!({"values": {key: inline}, "valuesFrom": paths.iter().map(entry).collect::<Json>()});
        (team.release_manifest(key, &spec), expected)
    };
    rows.into_iter().map(release).collect()
}

fn name(release: &Json) -> &str {
    release["metadata"]["name"].as_str().unwrap()
}

fn assert_installed(team: &Tenant, releases: &[(Json, Json)]) {
    for (release, expected) in releases {
        team.wait_for_release(name(release), "CANARY");
        assert_eq!(
            &team.installed_values(name(release)).unwrap()[name(release)],
            expected,
            "{}",
            name(release)
        );
    }
}

fn in_helm_controller() {
    let world = World::start("flux", &[]);
    let _flux = [
        start_source_controller(&world.stage),
        start_helm_controller(&world.stage),
    ];
    let team = world.tenant();
    let releases = releases(&team);
    let _git = team.serve_repository();
    for (release, _) in &releases {
        world.cluster().apply(release);
    }
    assert_installed(&team, &releases);
}

fn in_helm_delivery() {
    let world = World::start("helm", &[]);
    let team = world.tenant();
    let releases = releases(&team);
    team.commit();
    for (release, _) in &releases {
        team.build(&team.helm_chart(&world.cluster().apply(release)));
    }
    assert_installed(&team, &releases);
}

fn in_template() {
    let world = World::new(
        e2e::kubernetes::control_plane::ControlPlane::shared(),
        "flux",
        &[],
    );
    let team = world.tenant();
    let releases = releases(&team);
    let config_map = team.get("ConfigMap", "more").unwrap();
    team.write("key.txt", &team.key.identity);
    for (release, expected) in &releases {
        team.write("release.yaml", format!("{release}\n---\n{config_map}\n"));
        let mut template = command(flux_sops());
        template.current_dir(&team.folder).args([
            "template",
            "--filename=release.yaml",
            "--key=key.txt",
        ]);
        let rendered = parse_yaml(&run(&mut template));
        let secret = rendered
            .iter()
            .find(|object| object["kind"] == "Secret")
            .unwrap();
        let values: Json = serde_json::from_str(
            &e2e::kubernetes::cluster::secret_entry(secret, "values.json").unwrap(),
        )
        .unwrap();
        assert_eq!(
            &values[name(release)],
            expected,
            "{} of {SHOP}",
            name(release)
        );
    }
}
