//! No two modules of the product import each other, directly or through others. Cargo sees to that
//! between crates.

use std::collections::{BTreeMap, BTreeSet};

use e2e::process::files_under;
use e2e::repository;
use syn::visit::Visit;

/// A module, or an item in one, from the crate's root.
type Path = Vec<String>;

#[derive(Default)]
struct Module {
    path: Path,
    imports: Vec<Path>,
    /// By the name that they have here.
    re_exports: BTreeMap<String, Path>,
    children: BTreeSet<String>,
}

impl Module {
    /// `None` for a path into another crate.
    fn absolute(&self, segments: &[String]) -> Option<Path> {
        let (first, rest) = segments.split_first()?;
        match first.as_str() {
            "crate" => Some(rest.to_vec()),
            "self" => Some([&self.path, rest].concat()),
            "super" => {
                let levels = segments
                    .iter()
                    .take_while(|segment| *segment == "super")
                    .count();
                Some([&self.path[..self.path.len() - levels], &segments[levels..]].concat())
            }
            _ => self
                .children
                .contains(first)
                .then(|| [&self.path, segments].concat()),
        }
    }
}

fn flatten(tree: &syn::UseTree, prefix: &[String], paths: &mut Vec<Path>) {
    let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &extended(&path.ident), paths),
        syn::UseTree::Name(name) => paths.push(extended(&name.ident)),
        syn::UseTree::Rename(rename) => paths.push(extended(&rename.ident)),
        syn::UseTree::Glob(_) => paths.push(prefix.to_vec()),
        syn::UseTree::Group(group) => group
            .items
            .iter()
            .for_each(|item| flatten(item, prefix, paths)),
    }
}

impl Visit<'_> for Module {
    /// Inline modules hold tests, constants or re-exports.
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.children.insert(item.ident.to_string());
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let mut paths = Vec::new();
        flatten(&item.tree, &[], &mut paths);
        for path in paths {
            match (self.absolute(&path), &item.vis) {
                (None, _) => {}
                (Some(target), syn::Visibility::Inherited) => self.imports.push(target),
                (Some(target), _) => {
                    _ = self.re_exports.insert(path.last().unwrap().clone(), target)
                }
            }
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Path = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        if segments.len() > 1 {
            self.imports.extend(self.absolute(&segments));
        }
        syn::visit::visit_path(self, path);
    }
}

/// The module that defines what a path names.
fn definition(modules: &BTreeMap<Path, Module>, path: &[String]) -> Path {
    let length = (0..=path.len())
        .rev()
        .find(|length| modules.contains_key(&path[..*length]))
        .unwrap();
    match path
        .get(length)
        .and_then(|name| modules[&path[..length]].re_exports.get(name))
    {
        Some(target) => definition(modules, target),
        None => path[..length].to_vec(),
    }
}

/// The modules that are part of a circle, or import one. An import between two folders counts for
/// the folders.
fn tangled(files: &[(String, Vec<u8>)]) -> Vec<String> {
    let mut modules = BTreeMap::new();
    for (name, source) in files {
        let segments = name
            .trim_end_matches(".rs")
            .split('/')
            .filter(|name| !["mod", "lib", "main"].contains(name));
        let mut module = Module {
            path: segments.map(str::to_owned).collect(),
            ..Module::default()
        };
        module.visit_file(&syn::parse_file(str::from_utf8(source).unwrap()).unwrap());
        modules.insert(module.path.clone(), module);
    }
    let mut edges = BTreeSet::new();
    for (from, module) in &modules {
        for to in module
            .imports
            .iter()
            .map(|path| definition(&modules, path))
            .filter(|to| to != from)
        {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let sibling = |path: &Path| path[..path.len().min(shared + 1)].join("::");
            edges.insert((sibling(from), sibling(&to)));
        }
    }
    loop {
        let importers: BTreeSet<String> = edges.iter().map(|(from, _)| from.clone()).collect();
        let count = edges.len();
        edges.retain(|(_, to)| importers.contains(to));
        if edges.len() == count {
            return edges
                .iter()
                .map(|(from, to)| format!("{from} -> {to}"))
                .collect();
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let libraries = std::fs::read_dir(repository("crates"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for folder in libraries.chain(["api", "controller", "cli"].map(repository)) {
        assert_eq!(
            tangled(&files_under(&folder.join("src"))),
            Vec::<String>::new(),
            "{}",
            folder.display()
        );
    }
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "fn f() { crate::b::g() }"),
        ("b.rs", "use crate::A;"),
    ];
    assert_eq!(
        tangled(&files.map(|(name, source)| (name.to_owned(), source.into()))),
        ["a -> b", "b -> a"]
    );
}
