//! What a fixed prompt probably held, by today's files and the host's own prompt as it was measured.

use std::path::Path;

use crate::account::{PartKind, SeenPart};
use crate::hosts::files::{Environment, HostKind, PromptFileKind, Setup};
use crate::model::tokens::Tokenizer;
use crate::sources::prompt::PartSums;

/// In `tokenizer`'s tokens. Without an `environment` the log is another user's, and no file here is of it.
pub(super) fn parts(
    host: HostKind,
    folder: &Path,
    environment: Option<&Environment>,
    tokenizer: Tokenizer,
) -> Vec<SeenPart> {
    let environment = environment.filter(|_| folder.is_absolute());
    let files = environment.and_then(|it| Setup::find_in(host, folder, &[], it).prompt_files());
    let mut sums = PartSums::default();
    for file in files.into_iter().flat_map(|it| it.found) {
        let tokens = tokenizer.count(&file.always);
        // The lines of skills and agents are too small to be worth a guess each.
        sums.add(&match file.kind {
            PromptFileKind::Memory => SeenPart::new(PartKind::Memory, &file.name, tokens),
            PromptFileKind::Skill => SeenPart::new(PartKind::Skill, "", tokens),
            PromptFileKind::Agent => SeenPart::new(PartKind::Agent, "", tokens),
        });
    }
    if let Some(own) = host.own_prompt() {
        sums.add(&SeenPart::new(PartKind::System, host.name(), own.system));
        sums.add(&SeenPart::new(PartKind::Definition, "", own.definitions));
    }
    sums.fixed().parts.iter().map(|part| SeenPart { is_guessed: true, ..part.clone() }).collect()
}
