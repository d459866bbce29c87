//! The edits that move one release back to Flux's secretGenerator recipe.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use api::names::VALUES_ANNOTATION;
use document::Value;
use document::edit::{Edit, Fragment};
use values::pipeline::ValuesFile;

use super::draft::{FileChange, Step};
use super::written::{Document, Kustomization, folder_of, name_in_repository, relative};
use crate::checkout::join;
use crate::manifests::annotation::{ANNOTATION, FILE_LISTS, OUR_FIELDS};
use crate::manifests::applier::Applier;
use crate::workspace::{Fetch, Release, Workspace};

const VALUES_FROM: [&str; 2] = ["spec", "valuesFrom"];
/// The name that Flux's guide gives it.
const NAME_REFERENCES_FILE: &str = "kustomizeconfig.yaml";

/// An error gives the reason why it is left as it is.
pub(super) fn undo(workspace: &Workspace, release: &Release) -> Result<Step> {
    let Release { manifest, object } = release;
    ensure!(
        object.spec.values_references.is_none(),
        "no generator resolves the placeholders of valuesReferences"
    );
    let applier = &manifest
        .origin
        .as_ref()
        .context("no Kustomization applies it")?
        .applier;
    let chart = workspace.chart(release, Fetch::Never).ok().flatten();
    let files = workspace.listed_files(release, chart.as_ref())?;

    // The overlay that lists the files gets the generators.
    let list = FILE_LISTS
        .into_iter()
        .rfind(|list| manifest.value(list).is_some());
    let field = list
        .filter(|_| !object.spec.is_from_annotation)
        .unwrap_or(&ANNOTATION);
    let document = Document::with_field(workspace, manifest, field)?;
    document.require_unencrypted()?;
    let (kustomization, _) = Kustomization::listing(workspace, applier, &document.file)
        .with_context(|| {
            format!(
                "no kustomization.yaml lists {}; add one, for the generators",
                document.file
            )
        })?;

    let mut step = Step {
        subject: release.label(),
        ..Step::default()
    };
    let mut entries = Vec::new();
    for (kind, field, word, listed) in [
        ("ConfigMap", "configMapGenerator", "values", &files.plain),
        ("Secret", "secretGenerator", "secrets", &files.encrypted),
    ] {
        for (file, number) in listed.iter().zip(1..) {
            let suffix = if number == 1 {
                String::new()
            } else {
                format!("-{number}")
            };
            let own_name = document
                .get(&["metadata", "name"])
                .and_then(Value::expose_str);
            let name = format!("{}-{word}{suffix}", own_name.unwrap_or(object.name()));
            step.changes.push(FileChange::List {
                file: kustomization.file.clone(),
                field,
                item: generator(workspace, &name, file, &document, &kustomization)?,
            });
            entries.push(Fragment::map([
                ("kind", kind.into()),
                ("name", Fragment::Text(name)),
            ]));
        }
    }
    add_name_references(workspace, &kustomization, &mut step);
    replace_our_entry(workspace, release, &document, entries, &mut step)?;
    remove_our_fields(workspace, release, &document, &mut step);
    if !files.encrypted.is_empty() {
        hand_over_decryption(workspace, release, applier, &mut step)?;
    }
    Ok(step)
}

fn generator(
    workspace: &Workspace,
    name: &str,
    file: &ValuesFile,
    release: &Document,
    kustomization: &Kustomization,
) -> Result<Fragment> {
    let path = relative(
        folder_of(&kustomization.file),
        &name_in_repository(workspace, Path::new(&file.name))?,
    );
    let mut fields = vec![("name", name.into())];
    // kustomize follows a name only within a namespace.
    let namespace = release.get(&["metadata", "namespace"]);
    fields.extend(namespace.map(|namespace| ("namespace", namespace.into())));
    fields.push((
        "files",
        Fragment::List(vec![Fragment::Text(format!("values.yaml={path}"))]),
    ));
    if file.content.contains(&b'$') {
        let annotations =
            Fragment::map([("kustomize.toolkit.fluxcd.io/substitute", "disabled".into())]);
        fields.push(("options", Fragment::map([("annotations", annotations)])));
    }
    Ok(Fragment::map(fields))
}

fn add_name_references(workspace: &Workspace, kustomization: &Kustomization, step: &mut Step) {
    let root = &workspace.sources.root;
    let reference = |kind: &str| {
        let field = Fragment::map([
            ("path", "spec/valuesFrom/name".into()),
            ("kind", "HelmRelease".into()),
        ]);
        Fragment::map([
            ("kind", kind.into()),
            ("version", "v1".into()),
            ("fieldSpecs", Fragment::List(vec![field])),
        ])
    };
    let references = Fragment::List(vec![reference("ConfigMap"), reference("Secret")]);
    let content = Fragment::map([("nameReference", references)]).to_yaml();
    let has_both = |item: &&Value| {
        let file = item
            .expose_str()
            .and_then(|path| kustomization.resolve(path));
        let text = file.and_then(|file| std::fs::read_to_string(root.join(file)).ok());
        text.is_some_and(|text| text.contains("ConfigMap") && text.contains("Secret"))
    };
    if kustomization.name_references(root).iter().any(has_both) {
        return;
    }
    let in_folder = |name: &str| join(folder_of(&kustomization.file), name).unwrap_or_default();
    let is_free = |name: &String| {
        std::fs::read_to_string(root.join(in_folder(name))).map_or(true, |text| text == content)
    };
    let mut names = (0..).map(|count| "values-".repeat(count) + NAME_REFERENCES_FILE);
    let name = names.find(is_free).unwrap_or_default();
    step.changes.push(FileChange::Write {
        file: in_folder(&name),
        content,
    });
    step.changes.push(FileChange::List {
        file: kustomization.file.clone(),
        field: "configurations",
        item: Fragment::Text(name),
    });
}

fn replace_our_entry(
    workspace: &Workspace,
    release: &Release,
    document: &Document,
    entries: Vec<Fragment>,
    step: &mut Step,
) -> Result<()> {
    let references = &release.object.spec.values_from;
    let ours = references
        .iter()
        .position(|entry| release.object.is_our_secret(entry));
    // Where our entry is left out, the mutating policy puts it first.
    let start = ours.unwrap_or(0);
    let end = ours.map_or(0, |index| index + 1);
    let holder = match release.manifest.value(&VALUES_FROM) {
        Some(_) => Some(Document::with_field(
            workspace,
            &release.manifest,
            &VALUES_FROM,
        )?),
        None => None,
    };
    let written = holder
        .as_ref()
        .and_then(|holder| holder.get(&VALUES_FROM)?.as_list())
        .unwrap_or_default();
    ensure!(
        written.len() == references.len(),
        "a patch adds to its valuesFrom"
    );
    if holder.as_ref() != Some(document) {
        // A patch replaces the list whole. Other overlays go on using the base's.
        let mut list: Vec<Fragment> = written.iter().map(Fragment::from).collect();
        list.splice(start..end, entries);
        step.changes
            .push(document.edit(&["spec"], Edit::set("valuesFrom", Fragment::List(list))));
        return Ok(());
    }
    for entry in entries.into_iter().rev() {
        step.changes
            .push(document.edit(&VALUES_FROM, Edit::Insert(end, entry)));
    }
    step.changes
        .extend(ours.map(|index| document.edit(&VALUES_FROM, Edit::Remove(index.to_string()))));
    Ok(())
}

/// In a patch, `null` removes what the base sets.
fn remove_our_fields(
    workspace: &Workspace,
    release: &Release,
    document: &Document,
    step: &mut Step,
) {
    let base = Document::with_field(workspace, &release.manifest, &["kind"])
        .ok()
        .filter(|base| base != document);
    let is_inherited = |path: &[&str]| base.as_ref().is_some_and(|base| base.get(path).is_some());
    let annotations = document.get(&ANNOTATION[..2]).and_then(Value::as_map);
    let is_only_annotation =
        annotations.is_some_and(|all| all.len() == 1 && all.contains_key(VALUES_ANNOTATION));
    if is_only_annotation && !is_inherited(&ANNOTATION) {
        return step
            .changes
            .push(document.edit(&["metadata"], Edit::Remove("annotations".into())));
    }
    let in_spec = OUR_FIELDS.map(|field| vec!["spec", field]);
    for path in in_spec.into_iter().chain([ANNOTATION.to_vec()]) {
        let (parent, key) = (&path[..path.len() - 1], path[path.len() - 1]);
        if is_inherited(&path) {
            step.changes
                .push(document.edit(parent, Edit::set(key, Fragment::Null)));
        } else if document.get(&path).is_some() {
            step.changes
                .push(document.edit(parent, Edit::Remove(key.into())));
        }
    }
}

/// The Kustomization has to open the files now.
fn hand_over_decryption(
    workspace: &Workspace,
    release: &Release,
    applier: &Applier,
    step: &mut Step,
) -> Result<()> {
    let Some(id) = &applier.kustomization else {
        return Ok(());
    };
    let named = release
        .manifest
        .text(&["spec", "decryption", "secretRef", "name"]);
    let own_key = format!(
        "Secret {}/{}",
        release.object.namespace(),
        named.unwrap_or_default()
    );
    let key = match (&applier.key_secret, named) {
        (Some(key), _) => Some(key.to_string()),
        (None, Some(name)) if !applier.decrypts => Some(format!("Secret {}/{name}", id.namespace)),
        _ => None,
    };
    if let Some(key) = key.filter(|key| *key != own_key) {
        step.notes.insert(format!(
            "{key} needs a key for the files of {}",
            release.label()
        ));
    }
    if !applier.decrypts {
        let kustomization = workspace
            .inventory
            .find(id)
            .context("its Kustomization is not at hand")?;
        let document = Document::with_field(workspace, kustomization, &["kind"])?;
        let decryption = release
            .manifest
            .value(&["spec", "decryption"])
            .context("it has no decryption")?;
        step.changes
            .push(document.edit(&["spec"], Edit::set("decryption", decryption.into())));
    }
    Ok(())
}
