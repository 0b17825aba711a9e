//! The names under which models are booked.

use crate::plumbing::text;

const LONGEST_NAME: usize = 200;

/// As hosts call the programs that run a model on the user's own machine.
const LOCAL_PROVIDERS: [&str; 7] =
    ["ollama", "ollama_chat", "lmstudio", "lm_studio", "llama.cpp", "llamacpp", "oss"];

/// A local server names a model by its file. Only the file's own name is kept, since the ledger holds no path.
pub fn booked(model: &str) -> String {
    let is_path =
        model.starts_with(['/', '~', '.']) || model.contains('\\') || model.contains(":/");
    let name = model.rsplit(['/', '\\']).find(|part| !part.is_empty()).filter(|_| is_path);
    text::clip(name.unwrap_or(model), LONGEST_NAME)
}

/// A local model gets its provider before its name, so that it does not get a cloud's price for the same weights.
pub fn booked_from(provider: &str, model: &str) -> String {
    let (provider, name) = (provider.to_ascii_lowercase(), booked(model));
    if LOCAL_PROVIDERS.contains(&provider.as_str()) { format!("{provider}/{name}") } else { name }
}

pub(super) fn is_local(model: &str) -> bool {
    model.split_once('/').is_some_and(|(provider, _)| LOCAL_PROVIDERS.contains(&provider))
}
