//! Where Gemini CLI sends its requests, which depends on how its user has signed in.

use serde_json::Value;

use super::{ApiRoute, GOOGLE, Pointer, Untappable, Variable, given, vertex_origin};
use crate::hosts::files::Setup;

pub(super) fn route(setup: &Setup) -> Result<ApiRoute, Untappable> {
    if setup.settings_at("/modelConfigs").any(|it| it.to_string().contains("\"baseUrl\"")) {
        return Err(Untappable(
            "the host's modelConfigs give a model an address that no variable overrides",
        ));
    }
    let mut route = by_login(setup);
    let chooses_address = |name: &String| {
        matches!(&route.setting, Pointer::Variable(own) if own == name)
            || name.starts_with("GOOGLE_GENAI_USE_")
    };
    if setup.undecided_variables.iter().any(chooses_address) {
        route.upstream = Err(
            "a project's .env sets the address, which counts only if you trust the folder; start the host once to say so",
        );
    }
    Ok(route)
}

fn by_login(setup: &Setup) -> ApiRoute {
    let is_on = |name| given(setup, name) == Some("true");
    let selected = setup.setting("/security/auth/selectedType").and_then(Value::as_str);
    let has_key = given(setup, "GEMINI_API_KEY").is_some();
    let of_variables = [
        (is_on("GOOGLE_GENAI_USE_GCA"), "oauth-personal"),
        (is_on("GOOGLE_GENAI_USE_VERTEXAI"), "vertex-ai"),
        (has_key, "gemini-api-key"),
        (
            is_on("CLOUD_SHELL") || is_on("GEMINI_CLI_USE_COMPUTE_ADC"),
            "compute-default-credentials",
        ),
    ];
    match selected.or(of_variables.into_iter().find_map(|(applies, kind)| applies.then_some(kind)))
    {
        Some("vertex-ai") => {
            // A Vertex API key has no location.
            let location = given(setup, "GOOGLE_CLOUD_LOCATION")
                .filter(|_| given(setup, "GOOGLE_API_KEY").is_none());
            let origin = location
                .or(given(setup, "GOOGLE_API_KEY").map(|_| "global"))
                .and_then(vertex_origin);
            ApiRoute::by_variable(
                setup,
                "GOOGLE_VERTEX_BASE_URL",
                origin.ok_or("GOOGLE_CLOUD_LOCATION names no location"),
            )
        }
        Some("oauth-personal" | "compute-default-credentials") => ApiRoute::by_variable(
            setup,
            "CODE_ASSIST_ENDPOINT",
            Ok("https://cloudcode-pa.googleapis.com".to_owned()),
        ),
        _ => ApiRoute {
            // With a base URL and no chosen way to sign in, the host would stop with "Invalid auth method".
            companion: (selected.is_none() && has_key).then(|| Variable {
                name: "GEMINI_CLI_AUTH_OVERRIDE",
                value: "gemini-api-key".to_owned(),
            }),
            ..GOOGLE.route(setup)
        },
    }
}
