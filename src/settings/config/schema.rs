//! The JSON Schema of `ctxtax.toml`. A test makes it from the types, so users need not build its generator.

pub const SCHEMA: &str = include_str!("../../../docs/reference/ctxtax.schema.json");

#[cfg(test)]
mod tests {
    use std::path::Path;

    use schemars::generate::SchemaSettings;
    use serde_json::Value;

    use super::*;
    use crate::settings::config::file::File;

    fn manual(page: &str) -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)
    }

    #[test]
    fn it_is_that_of_the_types() {
        let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>();
        let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("CTXTAX_UPDATE_DOCS").is_some() {
            std::fs::write(manual("reference/ctxtax.schema.json"), &text).unwrap();
        }
        assert!(text == SCHEMA, "run the tests with CTXTAX_UPDATE_DOCS=1, and then without");
    }

    #[test]
    fn the_manual_has_every_key() {
        let schema: Value = serde_json::from_str(SCHEMA).unwrap();
        let page = std::fs::read_to_string(manual("reference/configuration.md")).unwrap();
        let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
        let keys: Vec<_> =
            tables.filter_map(|it| it["properties"].as_object()).flat_map(|it| it.keys()).collect();
        let is_named = |key: &&String| {
            regex::Regex::new(&format!(r"[`\[.]{key}[`\].]")).unwrap().is_match(&page)
        };
        assert!(keys.len() > 90);
        assert_eq!(Vec::from_iter(keys.into_iter().filter(|key| !is_named(key))), [""; 0]);
    }

    #[test]
    fn it_takes_the_manuals_examples_and_refuses_mistakes() {
        let validator = jsonschema::validator_for(&serde_json::from_str(SCHEMA).unwrap()).unwrap();
        let is_valid = |text: &str| validator.is_valid(&toml::from_str(text).unwrap());
        for page in [
            "reference/configuration.md",
            "change/team-proxy.md",
            "see/fleet.md",
            "see/gateways.md",
        ] {
            let page = std::fs::read_to_string(manual(page)).unwrap();
            let example = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
            assert!(is_valid(example), "{example}");
        }
        for mistake in
            ["mode = 'lazy'", "fliter = true", "[servers.s]\nargs = 'a b'", "[trial]\nname = 'x'"]
        {
            assert!(!is_valid(mistake), "{mistake}");
        }
    }
}
