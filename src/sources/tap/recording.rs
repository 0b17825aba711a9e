//! A request and its reply, read but not yet counted.

use bytes::Bytes;

use super::reply::ModelReply;
use crate::mcp::protocol::Members;
use crate::model::api::Api;
use crate::model::counting::{CountingModel, Family};
use crate::model::prices::{Prices, plain_name};
use crate::model::requests::Prompt;
use crate::model::tokens::Tokenizer;
use crate::sources::prompt::PromptCounter;

pub struct Recording {
    pub api: Api,
    pub prompt: Prompt,
    pub reply: ModelReply,
    pub(super) model_name: String,
    /// The request's own name for the model, where the reply gave the real one.
    pub alias: Option<String>,
    pub model: CountingModel,
}

impl Recording {
    pub fn read(path: &str, request: &Bytes, reply: &Bytes) -> Result<Self, &'static str> {
        let api = Api::of_path(path).ok_or("it is no request to a model")?;
        let (body, _) = Members::parse(request).ok_or("its body is no JSON object")?;
        let mut prompt = Prompt::read(api, path, &body).ok_or("its body has no messages")?;
        let mut reply = ModelReply::read(api, reply);
        if reply.is_refusal {
            return Err("the provider answered with an error");
        }
        if prompt.continues.is_none() {
            prompt.clear_calls(reply.cleared_calls);
        }
        // Azure's deployments and gateways' aliases are names of the user's own.
        let is_known = |model: &str| Family::of(model).is_known();
        let is_azure =
            ["/openai/", "/anthropic/v1/", "/models/chat/"].iter().any(|it| path.contains(it));
        let asked = prompt.model.clone().unwrap_or_default();
        let is_alias = asked.is_empty() || is_azure || !is_known(&asked);
        // A provider may also answer with another model than the one that was asked for.
        let is_another = |real: &str| {
            if is_alias { real != asked } else { plain_name(real) != plain_name(&asked) }
        };
        let real = reply.model.clone().filter(|real| {
            is_another(real)
                && (asked.is_empty() || is_known(real) || (!is_alias && is_of_a_model(real)))
        });
        let alias =
            Some(asked.clone()).filter(|asked| is_alias && real.is_some() && !asked.is_empty());
        let region = path.split_once("/locations/").and_then(|(_, rest)| rest.split('/').next());
        if api == Api::Anthropic && region.is_some_and(|it| it != "global") {
            reply.facts.add_variant("regional");
        }
        let model_name = real.unwrap_or(asked);
        let model = CountingModel::of(&model_name, api.endpoint(path));
        Ok(Self { api, prompt, reply, model_name, alias, model })
    }

    /// A gateway has said which model answered. The name in the request and the reply may be its own.
    pub fn resolve_alias(&mut self, real: &str) {
        let real = without_route(real);
        if Family::of(real).is_known() && plain_name(real) != plain_name(&self.model_name) {
            let asked = std::mem::replace(&mut self.model_name, real.to_owned());
            self.alias = Some(asked).filter(|it| !it.is_empty() && !Family::of(it).is_known());
            self.model = CountingModel::of(real, self.api.endpoint(""));
        }
    }

    pub fn has_tools(&self) -> bool {
        !self.prompt.tools.is_empty()
    }

    /// Its input total by any `model`, so that other constants can be tried.
    pub fn predicted(&self, model: &CountingModel) -> f64 {
        PromptCounter::new(Tokenizer::default()).predicted(&self.prompt, model)
    }
}

/// LiteLLM writes the provider before a model's name.
pub fn without_route(model: &str) -> &str {
    ["anthropic/", "openai/", "gemini/"]
        .iter()
        .find_map(|route| model.strip_prefix(route))
        .unwrap_or(model)
}

/// A name with neither a version nor a price, such as `default`, is a gateway's own and tells nothing.
fn is_of_a_model(name: &str) -> bool {
    name.contains(|it: char| it.is_ascii_digit()) || Prices::default().knows(name)
}
