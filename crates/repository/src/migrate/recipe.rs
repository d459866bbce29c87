//! Finds the secretGenerator recipe in one release, and the edits that replace it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use api::ValuesFrom;
use document::{Node, Value};

use super::form::{Form, add_annotation, indented};
use crate::checkout::join;
use crate::cluster::kustomization_in;
use crate::manifests::entries::as_sops_file;
use crate::manifests::line_edits::{Edits, Lines};
use crate::manifests::object_id::ObjectId;
use crate::manifests::place::{descend, shown};
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest, read_values_file};
use crate::sources::Artifact;
use crate::workspace::{Fetch, Release, Workspace};

pub(super) struct Conversion {
    pub edits: BTreeMap<PathBuf, Edits>,
    /// The Kustomization's key Secret. The release's namespace needs a copy of it.
    pub key_secret: ObjectId,
    pub source: ObjectId,
}

/// A secretGenerator with one encrypted file.
struct Generator {
    name: String,
    /// From the source's root.
    values_file: String,
    kustomization: Manifest,
    index: usize,
}

/// The entries of `valuesFrom` that name a generated Secret with an encrypted file, by index.
pub(super) fn recipe_entries<'a>(
    workspace: &'a Workspace,
    release: &'a Release,
) -> Vec<(usize, &'a ValuesFrom, &'a Manifest)> {
    let entries =
        release::other_entries(&release.object).filter(|(_, entry)| entry.kind == "Secret");
    let generated = entries.filter_map(|(index, entry)| {
        let secret = workspace.find("Secret", release.object.namespace(), &entry.name)?;
        as_sops_file(&secret.entry(entry.key()).ok()??)?;
        secret
            .origin
            .as_ref()?
            .is_generated
            .then_some((index, entry, secret))
    });
    generated.collect()
}

/// The edits for one release. An error gives the reason why it has to be converted by hand.
pub(super) fn convert(workspace: &Workspace, release: &Release, form: Form) -> Result<Conversion> {
    let entries = recipe_entries(workspace, release);
    ensure!(
        !release.object.spec.uses_our_fields(),
        "it has our fields already; add the generator's file to valuesFilesEncrypted"
    );
    ensure!(
        entries.windows(2).all(|pair| pair[1].0 == pair[0].0 + 1),
        "other entries of valuesFrom stand between its generated Secrets"
    );
    let applier = &release
        .manifest
        .origin
        .as_ref()
        .context("no Kustomization applies it")?
        .applier;
    let source = applier
        .source
        .clone()
        .context("no manifest has the Kustomization that applies it")?;
    ensure!(
        applier.decrypts,
        "its Kustomization has no decryption, so the chart gets ciphertext today"
    );
    let key_secret = applier
        .key_secret
        .clone()
        .context("its Kustomization has no key Secret, and each namespace needs a key or an identity of its own")?;
    let artifact = workspace
        .artifact(&source, Fetch::Never)?
        .filter(|artifact| artifact.folder == workspace.sources.root);
    let artifact = artifact.context("it is in another repository; run migrate there")?;

    let mut generators = Vec::new();
    for (_, entry, secret) in &entries {
        ensure!(
            api::non_empty(&entry.target_path).is_none(),
            "its entry has a targetPath, and our files are merged at the root"
        );
        ensure!(
            secret
                .origin
                .as_ref()
                .is_some_and(|origin| std::rc::Rc::ptr_eq(&origin.applier, applier)),
            "another Kustomization generates {}",
            entry.name
        );
        ensure!(
            applier
                .mentions
                .get(&entry.name)
                .is_none_or(|count| *count <= 2),
            "something else uses the Secret {} too",
            entry.name
        );
        generators.push(generator_of(secret, entry, &artifact)?);
    }
    let place = release.manifest.place_of(&["spec", "valuesFrom"]);
    let release_file = path_shown_as(&place.file, &artifact)
        .context("its valuesFrom is set by an inline patch")?;
    for generator in &generators {
        let folder = Path::new(&generator.kustomization.file.name)
            .parent()
            .unwrap_or(Path::new(""));
        // Another overlay of that file would get this one's secrets.
        ensure!(
            Path::new(&place.file).starts_with(folder),
            "its valuesFrom is in {}, outside the folder of the generator; set our fields in a patch there",
            place.file
        );
        ensure!(
            !is_overridden(generator, &artifact),
            "an overlay merges into or replaces the generator {}",
            generator.name
        );
    }

    let mut edits = BTreeMap::<PathBuf, Edits>::new();
    let indices: Vec<usize> = entries.iter().map(|(index, ..)| *index).collect();
    let fields = our_fields(release, &source, &key_secret, &generators);
    edits.insert(
        release_file.clone(),
        edit_release(
            &release_file,
            place.line,
            &indices,
            &release.object.values_secret_name(),
            &fields,
            form,
        )?,
    );
    for generator in &generators {
        let path = path_shown_as(&generator.kustomization.file.name, &artifact)
            .context("its kustomization is not in the working copy")?;
        let text = read_text(&path)?;
        remove_item(
            &Lines::new(&text),
            &generator.kustomization.node,
            &["secretGenerator", &generator.index.to_string()],
            edits.entry(path).or_default(),
        )?;
    }
    Ok(Conversion {
        edits,
        key_secret,
        source,
    })
}

fn path_shown_as(name: &str, artifact: &Artifact) -> Option<PathBuf> {
    artifact
        .checkout
        .names_under("")
        .map(|inner| artifact.checkout.path_of(inner))
        .find(|path| shown(path) == name)
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .with_context(|| format!("{} cannot be read as UTF-8", shown(path)))
}

fn generator_of(secret: &Manifest, entry: &ValuesFrom, artifact: &Artifact) -> Result<Generator> {
    let checkout = &artifact.checkout;
    let origin = secret.origin.as_ref().map(|origin| &origin.file);
    let name = checkout
        .names_under("")
        .find(|name| Some(&checkout.path_of(name)) == origin)
        .context("its generator cannot be found")?;
    let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
    let (_, kustomization) = kustomization_in(checkout, folder)?
        .context("its generator is not in a kustomization.yaml")?;
    // kustomize appends a hash of ten characters with no vowel. Only its own build can know such a
    // name.
    let hashed = entry
        .name
        .rsplit_once('-')
        .filter(|(_, hash)| hash.len() == 10 && !hash.contains(['a', 'e', 'i', 'o', 'u']));
    let (unhashed, _) = hashed.with_context(|| {
        format!(
            "the Secret {} has a fixed name, so anything may use it",
            entry.name
        )
    })?;
    let content = secret.entry(entry.key())?.unwrap_or_default();
    let mut generators: Vec<_> = kustomization
        .list(&["secretGenerator"])
        .iter()
        .enumerate()
        .collect();
    // One name can end in another.
    generators.sort_by_key(|(_, generator)| {
        std::cmp::Reverse(
            generator
                .get("name")
                .and_then(Value::expose_str)
                .map(str::len),
        )
    });
    for (index, generator) in generators {
        let name = generator
            .get("name")
            .and_then(Value::expose_str)
            .unwrap_or_default()
            .to_owned();
        let listed = generator
            .get("files")
            .and_then(Value::as_list)
            .unwrap_or_default()
            .iter()
            .filter_map(Value::expose_str);
        let with_key = listed.map(|item| {
            item.split_once('=')
                .unwrap_or((item.rsplit('/').next().unwrap_or(item), item))
        });
        let mut files = with_key
            .filter(|(key, _)| *key == entry.key())
            .filter_map(|(_, path)| join(folder, path));
        let values_file = files.find(|file| {
            checkout
                .read(file)
                .is_ok_and(|own| own.as_deref() == Some(content.expose()))
        });
        if let Some(values_file) = values_file
            && unhashed.ends_with(&name)
        {
            ensure!(
                secret.entry_names().count() == 1,
                "the generator {name} has other entries too"
            );
            return Ok(Generator {
                name,
                values_file,
                kustomization: kustomization.clone(),
                index,
            });
        }
    }
    bail!(
        "an overlay renames, merges into or replaces the generator of {}",
        entry.name
    )
}

/// Whether an overlay in any cluster of the repository merges into the generator, or replaces it.
fn is_overridden(generator: &Generator, artifact: &Artifact) -> bool {
    let names = artifact.checkout.names_under("").filter(|name| {
        KUSTOMIZATION_FILES
            .iter()
            .any(|known| name.ends_with(known))
    });
    let files = names.filter_map(|name| read_values_file(&artifact.checkout.path_of(name)).ok());
    files
        .filter_map(|file| manifests::parse(&file).ok())
        .flatten()
        .any(|kustomization| {
            let overrides = |other: &Value| {
                other.get("behavior").is_some()
                    && other.get("name").and_then(Value::expose_str) == Some(&generator.name)
            };
            kustomization
                .list(&["secretGenerator"])
                .iter()
                .any(overrides)
        })
}

/// Quoted if it could be read as anything but this text.
fn scalar(text: &str) -> String {
    let read_back = document::parse_first_document(format!("a: {text}").as_bytes());
    let is_plain =
        read_back.is_ok_and(|map| map.get("a").and_then(Value::expose_str) == Some(text));
    if is_plain {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

fn our_fields(
    release: &Release,
    source: &ObjectId,
    key_secret: &ObjectId,
    generators: &[Generator],
) -> Vec<String> {
    let mut lines = vec![
        "valuesFilesSourceRef:".to_owned(),
        format!("  kind: {}", source.kind),
        format!("  name: {}", scalar(&source.name)),
    ];
    if source.namespace != release.object.namespace() {
        lines.push(format!("  namespace: {}", scalar(&source.namespace)));
    }
    lines.push("valuesFilesEncrypted:".into());
    lines.extend(
        generators
            .iter()
            .map(|generator| format!("  - {}", scalar(&generator.values_file))),
    );
    lines.extend(["decryption:", "  provider: sops", "  secretRef:"].map(str::to_owned));
    lines.push(format!("    name: {}", scalar(&key_secret.name)));
    lines
}

/// Our entry takes the place of the generated Secrets' entries. In the spec, our fields go before
/// `valuesFrom`.
fn edit_release(
    path: &Path,
    line: u32,
    indices: &[usize],
    our_secret: &str,
    fields: &[String],
    form: Form,
) -> Result<Edits> {
    let text = read_text(path)?;
    let lines = Lines::new(&text);
    let documents = manifests::parse(&read_values_file(path)?).unwrap_or_default();
    let has_that_line =
        |root: &&Node| descend(root, &["spec", "valuesFrom"]).is_ok_and(|(_, own)| own == line);
    let root = documents
        .iter()
        .map(|manifest| &manifest.node)
        .find(has_that_line)
        .context("its valuesFrom is set by a JSON or inline patch")?;
    ensure!(
        root.get("sops").is_none(),
        "the HelmRelease itself is encrypted"
    );
    let indent = lines
        .indent_if_starts_with(line, "valuesFrom:")
        .context("its spec is not written in block style")?;
    let mut edits = Edits::default();
    match form {
        Form::Spec => edits.insert_before(lines.start_of_comments(line), indented(fields, indent)),
        Form::Annotation => add_annotation(&lines, root, fields, &mut edits)?,
    }
    for index in &indices[1..] {
        remove_item(
            &lines,
            root,
            &["spec", "valuesFrom", &index.to_string()],
            &mut edits,
        )?;
    }
    let (entry, first) = descend(root, &["spec", "valuesFrom", &indices[0].to_string()])
        .ok()
        .context("a patch adds its entry")?;
    let dash = lines
        .indent_if_starts_with(first, "- ")
        .context("its valuesFrom is not written in block style")?;
    let name = entry
        .entries()
        .iter()
        .find(|field| &*field.key == "name")
        .context("its entry has no name")?;
    if entry.entries().len() == 2 {
        let old = lines.get(name.line);
        let (before, after) = old.split_at(old.find("name").unwrap_or(0) + "name".len());
        edits.replace(
            name.line,
            before.to_owned()
                + &after.replacen(name.value.expose_str().unwrap_or_default(), our_secret, 1),
        );
    } else {
        // Our Secret has no valuesKey of its own, and is never optional.
        lines
            .block(first)
            .into_iter()
            .for_each(|number| edits.remove(&lines, number));
        edits.insert_before(
            first,
            vec![
                format!("{:dash$}- kind: Secret", ""),
                format!("{:dash$}  name: {our_secret}", ""),
            ],
        );
    }
    Ok(edits)
}

fn remove_item(lines: &Lines<'_>, root: &Node, path: &[&str], edits: &mut Edits) -> Result<()> {
    let first = descend(root, path)
        .ok()
        .map(|(_, line)| line)
        .filter(|line| lines.indent_if_starts_with(*line, "- ").is_some());
    let first = first
        .with_context(|| format!("its {} is not written in block style", path[path.len() - 2]))?;
    lines
        .block(first)
        .into_iter()
        .for_each(|number| edits.remove(lines, number));
    Ok(())
}

/// Removes `secretGenerator:` if none of its items is left.
pub(super) fn remove_empty_list(text: &str, edits: &mut Edits) {
    let lines = Lines::new(text);
    let key = text
        .lines()
        .zip(1..)
        .map(|(_, number)| number)
        .find(|number| lines.indent_if_starts_with(*number, "secretGenerator:") == Some(0));
    if let Some(key) = key.filter(|key| {
        lines.block(*key)[1..]
            .iter()
            .all(|number| edits.is_removed(*number))
    }) {
        edits.remove(&lines, key);
    }
}
