//! What a request can ask for that changes its price: a speed, a service tier or a region.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

#[derive(Deserialize)]
struct File {
    variants: Vec<Variant<String>>,
}

#[derive(Deserialize)]
struct Variant<Models> {
    name: String,
    models: Models,
    factor: f64,
    searches: Option<f64>,
}

static VARIANTS: LazyLock<Vec<Variant<Regex>>> = LazyLock::new(|| {
    let file: File =
        toml::from_str(include_str!("variants.toml")).expect("the built-in file is valid");
    let compiled = |Variant::<String> { name, models, factor, searches }| Variant {
        name,
        models: Regex::new(&models).expect("the built-in patterns are valid"),
        factor,
        searches,
    };
    file.variants.into_iter().map(compiled).collect()
});

/// A model's name without what providers and hosts put around it.
pub fn plain_name(model: &str) -> String {
    static AROUND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(.*/)?(([a-z-]+\.)?(anthropic|openai)\.)?|(-latest|[-@]\d{4}-?\d\d-?\d\d)?(-v\d(:\d)?)?(\[1m])?$")
            .expect("the pattern is valid")
    });
    AROUND.replace_all(&model.to_ascii_lowercase(), "").into_owned()
}

/// Bedrock's id of a model has its region already.
pub fn takes_variant(variant: &str, model: &str) -> bool {
    find(variant, model).is_some() && !model.contains("anthropic.")
}

pub(super) fn factor(variant: &str, model: &str) -> Option<f64> {
    find(variant, model).map(|it| it.factor)
}

/// Dollars for a thousand searches of the web.
pub(super) fn searches(model: &str) -> Option<f64> {
    find("web-search", model)?.searches
}

fn find(variant: &str, model: &str) -> Option<&'static Variant<Regex>> {
    let model = plain_name(model);
    // OpenAI has two names for one tier.
    let variant =
        if variant == "fast" && !model.starts_with("claude") { "priority" } else { variant };
    VARIANTS.iter().find(|it| it.name == variant && it.models.is_match(&model))
}
