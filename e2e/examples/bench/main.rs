//! `make bench`: flux-sops beside its peers, in one run and on the same files. Prints a Markdown
//! table.

mod artifacts;
mod binding;
mod commits;
mod loads;
mod measure;
mod releasing;
mod repository;
mod values;

const PARTS: [(&str, fn()); 12] = [
    ("values", values::run),
    ("scale", binding::cold_start),
    ("strangers", binding::among_strangers),
    ("shards", binding::shards),
    ("commits", commits::run),
    ("latency", binding::latency),
    ("artifacts", artifacts::run),
    ("loads", loads::run),
    ("helm", releasing::against_bare_helm),
    ("flux", releasing::against_secret_generator),
    ("growth", repository::growth),
    ("cluster", repository::against_flux_local),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    assert!(
        wanted
            .iter()
            .all(|name| PARTS.iter().any(|(part, _)| part == name)),
        "there is no such part"
    );
    println!("| Work | flux-sops | Compared with | Ratio |\n|---|---|---|---|");
    PARTS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| part == name))
        .for_each(|(_, run)| run());
}
