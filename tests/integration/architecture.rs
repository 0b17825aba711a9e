//! Imports go one way: the folders of `src` stand in the order of `lib.rs`, and at every depth below them
//! no two modules of one folder need each other. A module may use what the `mod.rs` above it defines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

type Module = Vec<String>;

#[derive(Default)]
struct Imports {
    /// Whole paths from the crate's root.
    used: Vec<Module>,
    /// The same of each `use`, by which the module may pass a name on.
    named: Vec<Module>,
}

/// `a::{b, c::{d, e}}` as three paths.
fn expanded(tree: &str) -> Vec<String> {
    let Some((prefix, group)) = tree.split_once('{') else {
        return vec![tree.split(" as ").next().unwrap().trim().to_owned()];
    };
    let mut depth = 0;
    let branches = group.trim_end().strip_suffix('}').unwrap().split(|it| {
        depth += i32::from(it == '{') - i32::from(it == '}');
        it == ',' && depth == 0
    });
    let leaves = branches.filter(|it| !it.trim().is_empty()).flat_map(expanded);
    leaves.map(|leaf| format!("{}{leaf}", prefix.trim())).collect()
}

fn imports_of(module: &[String], source: &str) -> Imports {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let code =
        Regex::new(r"//.*|\bpub\([^)]*\)").unwrap().replace_all(code, |it: &regex::Captures| {
            if it[0].starts_with("pub") { "pub" } else { "" }
        });
    let absolute = |path: &str| -> Module {
        let parts = Vec::from_iter(path.split("::").filter(|it| *it != "self").map(str::to_owned));
        let ups = parts.iter().take_while(|it| *it == "super").count();
        if parts[0] == "crate" {
            parts[1..].to_vec()
        } else {
            [&module[..module.len() - ups], &parts[ups..]].concat()
        }
    };
    let mut imports = Imports::default();
    for found in Regex::new(r"(?m)^ *(pub )?use ([^;]+);|\b(?:crate|super)(?:::\w+)+")
        .unwrap()
        .captures_iter(&code)
    {
        let paths = Vec::from_iter(
            expanded(found.get(2).map_or(&found[0], |it| it.as_str()))
                .iter()
                .map(|it| absolute(it)),
        );
        imports.named.extend(found.get(2).iter().flat_map(|_| paths.clone()));
        imports.used.extend(paths.into_iter().filter(|_| found.get(1).is_none()));
    }
    imports
}

/// The module that defines what `path` names.
fn home(all: &BTreeMap<Module, Imports>, path: &[String]) -> Module {
    let depth = (0..=path.len()).rfind(|depth| all.contains_key(&path[..*depth])).unwrap();
    let is_of_another_crate = |it: &Module| {
        it.starts_with(&path[..depth])
            && it.get(..=depth).is_none_or(|first| !all.contains_key(first))
    };
    let passed_on = all[&path[..depth]]
        .named
        .iter()
        .find(|it| it.last() == path.get(depth) && !is_of_another_crate(it));
    passed_on.map_or(path[..depth].to_vec(), |it| home(all, &[it, &path[depth + 1..]].concat()))
}

/// For each module, those beside it that it or any module inside it needs.
fn needs(sources: impl Iterator<Item = (Module, String)>) -> BTreeMap<Module, BTreeSet<Module>> {
    let all: BTreeMap<_, _> =
        sources.map(|(module, source)| (module.clone(), imports_of(&module, &source))).collect();
    let mut needs = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, imports) in &all {
        for other in imports.used.iter().map(|path| home(&all, path)) {
            if let Some(depth) = module.iter().zip(&other).position(|(own, its)| own != its) {
                needs
                    .entry(module[..=depth].to_vec())
                    .or_default()
                    .insert(other[..=depth].to_vec());
            }
        }
    }
    needs
}

/// Those that are in a circle, or that need one.
fn tangled(mut needs: BTreeMap<Module, BTreeSet<Module>>) -> Vec<String> {
    while let Some(free) = needs
        .iter()
        .find(|(_, others)| others.iter().all(|it| !needs.contains_key(it)))
        .map(|(it, _)| it.clone())
    {
        needs.remove(&free);
    }
    needs.keys().map(|module| module.join("::")).collect()
}

#[test]
fn imports_go_one_way_at_every_depth() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|it| it.unwrap().into_path());
    let needs = needs(files.filter(|it| it.extension().is_some_and(|it| it == "rs")).map(|file| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = path.iter().map(|it| it.to_str().unwrap().to_owned());
        (
            parts.filter(|it| it != "mod" && it != "lib").collect(),
            std::fs::read_to_string(&file).unwrap(),
        )
    }));
    let library = std::fs::read_to_string(root.join("lib.rs")).unwrap();
    let place = |folder: &Module| library.find(&format!("mod {};", folder[0]));
    for (folder, others) in needs.iter().filter(|(module, _)| module.len() == 1) {
        let later = Vec::from_iter(others.iter().filter(|it| place(it) > place(folder)));
        assert!(later.is_empty(), "{folder:?} imports the later {later:?}");
    }
    assert!(needs.keys().filter(|it| it.len() > 2).count() > 50, "too few imports were found");
    assert_eq!(tangled(needs), [""; 0]);
}

#[test]
fn a_circle_through_super_and_a_re_export_is_found() {
    let sources = [
        ("", ""),
        ("a", "pub use y::Y;"),
        ("a/x", "use super::{Y};"),
        ("a/y", "fn f() { super::x::g() }"),
    ];
    let module = |path: &str| Vec::from_iter(path.split_terminator('/').map(str::to_owned));
    assert_eq!(
        tangled(needs(sources.into_iter().map(|(path, code)| (module(path), code.to_owned())))),
        ["a::x", "a::y"]
    );
}
