use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(path.with_extension("rs")).filter(|file| file.exists())),
    }
}

/// The modules that `text` names after `crate::`, braces included.
fn imports(text: &str) -> Vec<&str> {
    let groups = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    groups
        .filter_map(|path| {
            path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next()
        })
        .collect()
}

#[test]
fn modules_import_only_from_earlier_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = std::fs::read_to_string(root.join("lib.rs")).unwrap();
    let order: Vec<_> =
        library.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let mut checked = 0;
    for (index, module) in order.iter().enumerate() {
        for file in sources(&root.join(module)) {
            for import in imports(&std::fs::read_to_string(&file).unwrap()) {
                assert!(
                    !order[index + 1..].contains(&import),
                    "{} imports the later module {import}",
                    file.display()
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
}
