//! A stand-in for Argo CD's repo-server and cmp-server: which plugin gets an Application, and in
//! what surroundings.

use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::process::{command, copy_folder, flux_sops, output, scratch};
use e2e::{Json, parse_yaml, repository};

pub struct RepoServer<'a> {
    pub repository: &'a Path,
    /// The Application's folder.
    pub path: &'a str,
    /// What --plugin-use-manifest-generate-paths leaves of the repository for `generate`.
    pub sent: &'a str,
    pub sidecar: Vec<(&'a str, &'a str)>,
}

/// The plugins of our two components, in the order of their sockets' names.
pub fn plugins() -> [Json; 2] {
    let read = |file| {
        parse_yaml(&std::fs::read_to_string(repository("deploy/argocd").join(file)).unwrap())
            .remove(0)
    };
    let mut plugins = ["plugin.yaml", "discovery/plugin.yaml"].map(read);
    plugins.sort_by_key(|plugin| format!("{}.sock", plugin["metadata"]["name"].as_str().unwrap()));
    plugins
}

impl RepoServer<'_> {
    /// `block` is the Application's `source.plugin`. `None` if Argo CD would use its own tools.
    pub fn generate(&self, block: &Json) -> Option<Command> {
        let matches = |plugin: &Json| {
            let probe = output(
                &mut self.run(&plugin["spec"]["discover"]["find"]["command"], "", block),
                "",
            );
            probe.status.success() && !probe.stdout.trim_ascii_end().is_empty()
        };
        let discovers = |plugin: &Json| plugin["spec"]["discover"].is_object();
        let mut plugins = plugins().into_iter();
        let chosen = match block["name"].as_str() {
            Some(name) => plugins.find(|plugin| {
                plugin["metadata"]["name"] == name && (!discovers(plugin) || matches(plugin))
            }),
            None => plugins.find(|plugin| discovers(plugin) && matches(plugin)),
        };
        assert!(
            chosen.is_some() || block.is_null(),
            "could not find cmp-server plugin supporting the given repository"
        );
        Some(self.run(&chosen?["spec"]["generate"]["command"], self.sent, block))
    }

    /// Each command gets a fresh copy.
    fn run(&self, words: &Json, sent: &str, block: &Json) -> Command {
        let copy: PathBuf = scratch("sidecar").join("_cmp_server/copy");
        copy_folder(&self.repository.join(sent), &copy);
        let words: Vec<String> = serde_json::from_value(words.clone()).unwrap();
        assert_eq!(words[0], "flux-sops");
        let mut plugin = command(flux_sops());
        plugin
            .args(&words[1..])
            .current_dir(copy.join(Path::new(self.path).strip_prefix(sent).unwrap()));
        plugin.envs(self.sidecar.iter().copied());
        plugin.envs([
            ("ARGOCD_APP_NAME", "store"),
            ("ARGOCD_APP_NAMESPACE", "team-a"),
            ("ARGOCD_APP_SOURCE_PATH", self.path),
        ]);
        if !block.is_null() {
            plugin.env("ARGOCD_APP_PARAMETERS", block["parameters"].to_string());
        }
        plugin
    }
}
