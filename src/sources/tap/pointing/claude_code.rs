//! Where Claude Code sends its requests: to Anthropic, or to a cloud that serves its models.

use super::{ANTHROPIC, ApiRoute, Pointer, Untappable, Variable, given, label, vertex_origin};
use crate::hosts::files::{Scope, Setup};

const FOUNDRY_RESOURCE: &str = "ANTHROPIC_FOUNDRY_RESOURCE";

const SIGNED: &str = "the host signs its requests to AWS for the address that they go to, so they \
    cannot pass through a tap; with a Bedrock API key in AWS_BEARER_TOKEN_BEDROCK they can";

pub(super) fn route(setup: &Setup) -> Result<ApiRoute, Untappable> {
    let route = by_cloud(setup)?;
    let Pointer::Variable(name) = route.setting else { return Ok(route) };
    if setup.layer_setting(name).is_some_and(|layer| layer.scope == Scope::Managed) {
        return Err(Untappable::MANAGED);
    }
    let has_remote_rules = setup.layers.iter().any(|layer| {
        layer.file.path.ends_with("remote-settings.json") && layer.settings != serde_json::json!({})
    });
    if has_remote_rules && route.upstream.as_deref() == Ok(ANTHROPIC.address) {
        return Err(Untappable(
            "with another address the host would drop your organisation's settings",
        ));
    }
    Ok(route)
}

fn by_cloud(setup: &Setup) -> Result<ApiRoute, Untappable> {
    let is_on = |name| {
        given(setup, name)
            .is_some_and(|it| matches!(&*it.to_ascii_lowercase(), "1" | "true" | "yes" | "on"))
    };
    if is_on("CLAUDE_CODE_USE_BEDROCK") {
        let is_unsigned = given(setup, "AWS_BEARER_TOKEN_BEDROCK").is_some()
            || is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH");
        is_unsigned.then(|| bedrock(setup)).ok_or(Untappable(SIGNED))
    } else if is_on("CLAUDE_CODE_USE_FOUNDRY") {
        Ok(foundry(setup))
    } else if is_on("CLAUDE_CODE_USE_ANTHROPIC_AWS") || is_on("CLAUDE_CODE_USE_MANTLE") {
        Err(Untappable("the host uses a service of AWS that the tap does not know"))
    } else if is_on("CLAUDE_CODE_USE_VERTEX") {
        Ok(vertex(setup))
    } else {
        Ok(ANTHROPIC.route(setup))
    }
}

fn bedrock(setup: &Setup) -> ApiRoute {
    let region = given(setup, "AWS_REGION").or_else(|| given(setup, "AWS_DEFAULT_REGION"));
    let of_region =
        region.and_then(label).map(|it| format!("https://bedrock-runtime.{it}.amazonaws.com"));
    let address = given(setup, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME").map(str::to_owned).or(of_region);
    ApiRoute::by_variable(
        setup,
        "ANTHROPIC_BEDROCK_BASE_URL",
        address.ok_or("AWS_REGION names no region"),
    )
}

fn vertex(setup: &Setup) -> ApiRoute {
    let origin = match setup.variable_names().any(|name| name.starts_with("VERTEX_REGION_")) {
        true => Err("a VERTEX_REGION_ variable sends some models to another region"),
        false => given(setup, "CLOUD_ML_REGION")
            .and_then(vertex_origin)
            .ok_or("CLOUD_ML_REGION names no region"),
    };
    ApiRoute::by_variable(setup, "ANTHROPIC_VERTEX_BASE_URL", origin.map(|origin| origin + "/v1"))
}

fn foundry(setup: &Setup) -> ApiRoute {
    let resource = given(setup, FOUNDRY_RESOURCE).and_then(label);
    let address = resource.map(|name| format!("https://{name}.services.ai.azure.com/anthropic"));
    let address = address.ok_or("ANTHROPIC_FOUNDRY_RESOURCE names no resource");
    ApiRoute {
        // The host refuses to have both a resource and an address.
        companion: resource.map(|_| Variable { name: FOUNDRY_RESOURCE, value: String::new() }),
        ..ApiRoute::by_variable(setup, "ANTHROPIC_FOUNDRY_BASE_URL", address)
    }
}
