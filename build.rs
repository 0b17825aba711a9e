//! Writes the default vocabulary as tables that are used where they lie in the binary.

#[allow(dead_code, reason = "the counter uses the rest")]
#[path = "src/model/tokens/o200k/layout.rs"]
mod layout;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use layout::{SLOTS, Slot};
use regex_syntax::hir::{Class, HirKind};

/// The names are those of [`layout::Class`]. No character is in two.
const CLASSES: [(&str, &str); 7] = [
    ("Upper", r"[\p{Lu}\p{Lt}]"),
    ("Lower", r"\p{Ll}"),
    ("Caseless", r"[\p{Lm}\p{Lo}]"),
    ("Mark", r"\p{M}"),
    ("Number", r"\p{N}"),
    ("Newline", r"[\r\n]"),
    ("Space", r"[\s--[\r\n]]"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/model/tokens/o200k/layout.rs");
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    let vocabulary = tiktoken::get_encoding("o200k_base").ok_or("o200k_base is not compiled in")?;
    let (mut slots, mut bytes) = (vec![0; SLOTS], Vec::new());
    for rank in 0..u32::try_from(vocabulary.vocab_size())? {
        let token = vocabulary.decode(&[rank]);
        let hash = layout::hash(&token);
        let mut places = (layout::home(hash)..SLOTS).chain(0..);
        let free = places.find(|place| slots[*place] == 0).ok_or("the table is full")?;
        slots[free] = Slot::new(Slot::label(hash, token.len()), bytes.len(), rank).0;
        bytes.extend(token);
    }
    std::fs::write(
        folder.join("o200k.slots"),
        Vec::from_iter(slots.into_iter().flat_map(u64::to_le_bytes)),
    )?;
    std::fs::write(folder.join("o200k.bytes"), bytes)?;
    Ok(std::fs::write(folder.join("classes.rs"), class_ranges()?)?)
}

/// An array of each range's first character, its last and its class, in order.
fn class_ranges() -> Result<String, Box<dyn Error>> {
    let mut all = Vec::new();
    for (name, pattern) in CLASSES {
        let HirKind::Class(Class::Unicode(class)) = regex_syntax::parse(pattern)?.into_kind()
        else {
            return Err(format!("{pattern} is no class of characters").into());
        };
        all.extend(class.iter().map(|range| (range.start(), range.end(), name)));
    }
    all.sort_unstable();
    let mut source = String::new();
    for (first, last, name) in all {
        writeln!(
            source,
            "('{}'..='{}', Class::{name}),",
            first.escape_unicode(),
            last.escape_unicode()
        )?;
    }
    Ok(format!("[{source}]"))
}
