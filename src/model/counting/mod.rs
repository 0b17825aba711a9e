//! How each family of models counts a request. `models.toml` holds the constants.
//!
//! A family has a way to write definitions, a stand-in for its tokenizer, and fixed overheads.

mod render;
mod stand_in;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
pub use render::Style;
use serde::{Deserialize, Serialize};
use stand_in::StandIn;
pub use stand_in::TextSize;

use crate::mcp::protocol::Json;
use crate::model::tokens::{ImageFormula, Tokenizer};

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        family: Vec<Family>,
    }
    toml::from_str::<File>(include_str!("models.toml")).expect("the built-in file is valid").family
});

/// Something that a request has, and that costs a fixed number of tokens each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    /// These four are for each token, by the stand-in, of that kind of text.
    TextToken,
    DefinitionToken,
    CalledNameToken,
    OutputSchemaToken,
    Request,
    SystemPrompt,
    Message,
    Thinking,
    OutputSchema,
    /// What the provider says once to introduce the tools.
    Tools,
    ToolsAfterSystemPrompt,
    DeferredTools,
    ForcedTool,
    Definition,
    /// A string in a definition, for a family that puts marks around each.
    DefinitionString,
    /// With its result.
    Call,
    Argument,
}

pub type Constants = BTreeMap<Term, f64>;

/// One model may be counted differently behind different APIs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Endpoint {
    /// Anthropic Messages, Bedrock, OpenAI Responses and the Gemini API.
    #[default]
    Usual,
    ChatCompletions,
    Vertex,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    pub name: String,
    models: Pattern,
    pub style: Style,
    #[serde(default)]
    images: ImageFormula,
    later_images: Option<LaterImages>,
    /// Its provider caches a prompt without being asked to.
    #[serde(default)]
    pub caches_by_itself: bool,
    /// `None` if the family's tokenizer is the stand-in itself, or is not known.
    stand_in: Option<StandIn>,
    #[serde(default)]
    pub fixed: Constants,
    #[serde(default)]
    pub fitted: Constants,
    #[serde(default, rename = "variant")]
    pub variants: Vec<Variant>,
}

/// The models of a family that count images in another way.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LaterImages {
    models: Pattern,
    formula: ImageFormula,
}

/// What some models of a family add to its constants.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    models: Pattern,
    pub fitted: Constants,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

/// The counting of one model behind one endpoint. Its figures are in that model's tokens.
#[derive(Clone, Debug)]
pub struct CountingModel {
    pub family: &'static Family,
    /// The places of the family's variants that apply.
    pub variants: Vec<usize>,
    pub constants: Constants,
    pub images: ImageFormula,
}

/// A definition or a call's arguments, as a family writes them for its model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rendered {
    pub size: TextSize,
    /// The strings of a definition, or the arguments of a call.
    pub parts: u32,
}

/// A model's tokens to each of ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratios {
    pub definitions: f64,
    /// Instructions, arguments and results.
    pub texts: f64,
}

/// The same definitions in our tokens and in one family's.
#[derive(Clone, Debug, Serialize)]
pub struct FamilySize {
    pub family: String,
    pub ours: u64,
    pub theirs: u64,
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        Regex::new(&pattern).map(Self)
    }
}

impl Endpoint {
    /// What the patterns are matched against.
    fn name_of(self, model: &str) -> String {
        let opening = match self {
            Self::Usual => "",
            Self::ChatCompletions => "chat:",
            Self::Vertex => "vertex:",
        };
        format!("{opening}{}", model.to_ascii_lowercase())
    }
}

impl Family {
    pub fn of(model: &str) -> &'static Self {
        Self::matching(&Endpoint::Usual.name_of(model))
    }

    fn matching(name: &str) -> &'static Self {
        FAMILIES
            .iter()
            .find(|it| it.models.0.is_match(name))
            .expect("the last family takes any name")
    }

    /// Its tokens to each of ours, for definitions of these sizes. `None` if they do not tell.
    pub fn ratios<'a>(&self, sizes: impl Iterator<Item = &'a FamilySize>) -> Option<Ratios> {
        let sizes = sizes.filter(|size| size.family == self.name);
        let (ours, theirs) = sizes.fold((0, 0), |sums, it| (sums.0 + it.ours, sums.1 + it.theirs));
        (ours > 0).then(|| Ratios {
            definitions: theirs as f64 / ours as f64,
            texts: self.usual_text_ratio(),
        })
    }

    pub fn all() -> &'static [Self] {
        &FAMILIES
    }

    /// False for the last one, which takes every model that no other does.
    pub fn is_known(&self) -> bool {
        self.style != Style::Json
    }

    pub fn has_other_tokenizer(&self) -> bool {
        self.stand_in.is_some()
    }

    /// What its constants were fitted with. An unknown model is counted as the user `chose`.
    pub fn tokenizer(&self, chosen: Tokenizer) -> Tokenizer {
        let is_default = chosen.name() == Tokenizer::default().name();
        if self.is_known() && !is_default { Tokenizer::default() } else { chosen }
    }

    /// Its tokens to each of ours in usual results, for where the text is no longer at hand.
    pub fn usual_text_ratio(&self) -> f64 {
        self.stand_in.as_ref().map_or(1.0, |stand_in| stand_in.usual_ratio)
    }
}

impl CountingModel {
    pub fn of(model: &str, endpoint: Endpoint) -> Self {
        let name = endpoint.name_of(model);
        let family = Family::matching(&name);
        let applies = |place: &usize| family.variants[*place].models.0.is_match(&name);
        let model = Self::new(family, (0..family.variants.len()).filter(applies).collect());
        let later = family.later_images.as_ref().filter(|it| it.models.0.is_match(&name));
        Self { images: later.map_or(model.images, |it| it.formula), ..model }
    }

    fn new(family: &'static Family, variants: Vec<usize>) -> Self {
        let mut constants = family.fixed.clone();
        let of_variants = variants.iter().flat_map(|place| &family.variants[*place].fitted);
        for (term, tokens) in family.fitted.iter().chain(of_variants) {
            *constants.entry(*term).or_default() += tokens;
        }
        Self { family, variants, constants, images: family.images }
    }

    pub fn each(&self, term: Term) -> f64 {
        self.constants.get(&term).copied().unwrap_or(0.0)
    }

    /// A text whose kind is one of the four terms for tokens.
    pub fn written(&self, kind: Term, size: TextSize) -> f64 {
        let stand_in = self.family.stand_in.as_ref();
        self.each(kind) * stand_in.map_or(size.tokens as f64, |it| it.tokens(size))
    }

    pub fn definition(&self, rendered: Rendered) -> f64 {
        self.written(Term::DefinitionToken, rendered.size)
            + self.each(Term::Definition)
            + self.each(Term::DefinitionString) * f64::from(rendered.parts)
    }

    pub fn call(&self, name: TextSize, arguments: Rendered) -> f64 {
        self.written(Term::CalledNameToken, name)
            + self.written(Term::TextToken, arguments.size)
            + self.each(Term::Call)
            + self.each(Term::Argument) * f64::from(arguments.parts)
    }
}

impl FamilySize {
    /// For every known family, so that any model can price them later. `tokenizer` stands in, even
    /// if it is not the default one, so that a proxy loads no second vocabulary.
    pub fn of_all(definitions: &[Json], tokenizer: Tokenizer) -> Vec<Self> {
        let ours = definitions.iter().map(|it| tokenizer.count_definition(it)).sum();
        let mut by_style = BTreeMap::<Style, Vec<Rendered>>::new();
        let size = |family: &'static Family| {
            let rendered = by_style.entry(family.style).or_insert_with(|| {
                definitions.iter().map(|it| family.style.definition(it, tokenizer)).collect()
            });
            let model = CountingModel::new(family, Vec::new());
            let theirs: f64 = rendered.iter().map(|rendered| model.definition(*rendered)).sum();
            Self { family: family.name.clone(), ours, theirs: theirs.round() as u64 }
        };
        FAMILIES.iter().filter(|family| family.is_known()).map(size).collect()
    }
}

impl Ratios {
    pub const SAME: Self = Self::uniform(1.0);

    pub const fn uniform(ratio: f64) -> Self {
        Self { definitions: ratio, texts: ratio }
    }
}

impl Default for Ratios {
    fn default() -> Self {
        Self::SAME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_of_one_family_however_its_provider_writes_it() {
        let cases = [
            ("claude-3-5-haiku-20241022", "claude-4.6"),
            ("claude-sonnet-4-20250514", "claude-4.6"),
            ("claude-sonnet-4-5@20250929", "claude-4.6"),
            ("anthropic/claude-opus-4.6", "claude-4.6"),
            ("us.anthropic.claude-opus-4-7-v1:0", "claude-4.7"),
            ("Claude-Opus-5-6[1m]", "claude-4.7"),
            ("claude-fable-5.2", "claude-4.7"),
            ("opus", "claude-4.7"),
            ("gpt-4.1-mini", "gpt-4"),
            ("openai/o4-mini", "gpt-5"),
            ("gpt-6.3-astra", "gpt-5"),
            ("gemini-2.0-flash", "gemini-vertex"),
            ("google/gemini-2.5-pro", "gemini-2.5"),
            ("gemini-3.1-pro-preview-customtools", "gemini-3"),
            ("llama-3.3-70b", "other"),
        ];
        for (model, family) in cases {
            assert_eq!(CountingModel::of(model, Endpoint::Usual).family.name, family, "{model}");
        }
    }
}
