//! The demo's servers, and the tool definitions that follow from their records.

use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct DemoFile {
    servers: Vec<DemoServer>,
    platform: Platform,
}

/// A server with a record for every kind in every area.
#[derive(Deserialize)]
struct Platform {
    areas: Vec<String>,
    kinds: Vec<String>,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
pub(super) struct DemoServer {
    pub name: String,
    pub instructions: Option<String>,
    pub disabled_tools: Vec<String>,
    pub records: Vec<RecordKind>,
}

#[derive(Deserialize)]
pub(super) struct RecordKind {
    pub name: String,
    about: String,
    action: (String, String),
    pub fields: Vec<Field>,
}

/// A name, a description, and any choices.
#[derive(Clone, Deserialize)]
pub(super) struct Field(Vec<String>);

fn read() -> DemoFile {
    toml::from_str(include_str!("setup.toml")).expect("the built-in set-up is valid")
}

pub(super) fn servers() -> Vec<DemoServer> {
    read().servers
}

/// One of those, or `platform`.
pub(super) fn server(name: &str) -> Option<DemoServer> {
    let DemoFile { servers, platform: Platform { areas, kinds, fields } } = read();
    let record = |area: &String, kind: &String| RecordKind {
        name: format!("{area}_{kind}"),
        about: format!("Each {kind} belongs to the {area} department."),
        action: (
            format!("approve_{area}_{kind}"),
            format!("Approve one {area} {kind} on behalf of its owner."),
        ),
        fields: fields.clone(),
    };
    let records =
        areas.iter().flat_map(|area| kinds.iter().map(|kind| record(area, kind))).collect();
    let platform = DemoServer {
        name: "platform".to_owned(),
        instructions: None,
        disabled_tools: Vec::new(),
        records,
    };
    servers.into_iter().chain([platform]).find(|server| server.name == name)
}

impl Field {
    pub(super) fn name(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn choices(&self) -> &[String] {
        &self.0[2..]
    }

    /// Its name ends in a unit.
    pub(super) fn is_number(&self) -> bool {
        self.name().contains('_') && self.name().ends_with('s')
    }

    fn schema(&self) -> Value {
        match self.choices() {
            [] if self.is_number() => {
                json!({"type": "integer", "minimum": 0, "description": self.0[1]})
            }
            [] => json!({"type": "string", "description": self.0[1]}),
            choices => json!({"type": "string", "enum": choices, "description": self.0[1]}),
        }
    }
}

impl RecordKind {
    pub(super) fn tools(&self) -> [Value; 8] {
        let Self { name, about, action, .. } = self;
        let text = |description: &str| json!({"type": "string", "description": description});
        let id = json!({"id": text(&format!("The id of the {name}, such as {name}-1042, from a list or a search"))});
        let fields = Value::Object(
            self.fields.iter().map(|field| (field.name().to_owned(), field.schema())).collect(),
        );
        let paging = json!({
            "limit": {"type": "integer", "minimum": 1, "maximum": 5000, "default": 25, "description": "The most entries to return"},
            "sort": text("A field to sort by; put a minus sign before it for descending order"),
            "include_archived": {"type": "boolean", "default": false, "description": "Also return entries that were archived"},
            "cursor": text("The next_cursor of the previous page"),
        });
        let selection = json!({"fields": {"type": "array", "items": {"type": "string"}, "description": "Return only these fields; the default is all"},
            "expand": {"type": "boolean", "default": false, "description": "Replace the ids of related records by the records themselves"}});
        let period = json!({"since": text("The first day to include, as YYYY-MM-DD"), "until": text("The last day to include, as YYYY-MM-DD")});
        let audit = json!({
            "reason": text("Why this is being done; it is kept in the audit log"),
            "idempotency_key": text("Any unique string; a repeated request with the same key returns the first result and changes nothing"),
            "dry_run": {"type": "boolean", "default": false, "description": "Check and describe the change without making it"},
        });
        let query = json!({"query": text("Words to look for; put a phrase in double quotes")});
        let format = json!({"format": {"type": "string", "enum": ["csv", "json"], "default": "csv", "description": "The file format"}});
        let details = json!({"details": {"type": "object", "description": "Amounts, addresses, people or dates that the action needs"}});
        [
            tool(
                &format!("list_{name}s"),
                &format!(
                    "List {name}s, newest first. {about} Every filter that is given must match exactly."
                ),
                &[&fields, &paging],
                &[],
            ),
            tool(
                &format!("search_{name}s"),
                &format!(
                    "Search the text of all {name}s and their comments, best match first. {about} To filter by a field, use list_{name}s."
                ),
                &[&query, &period, &selection, &paging],
                &["query"],
            ),
            tool(
                &format!("get_{name}"),
                &format!(
                    "Get one {name} by its id. {about} Fails if the {name} does not exist or the caller may not see it."
                ),
                &[&id, &selection],
                &["id"],
            ),
            tool(
                &format!("create_{name}"),
                &format!(
                    "Create a new {name} and return it with its id. {about} Fields that are left out take the team's defaults."
                ),
                &[&fields, &audit],
                &["status"],
            ),
            tool(
                &format!("update_{name}"),
                &format!(
                    "Change fields of an existing {name} and return the result. Fields that are left out keep their values, and followers are notified."
                ),
                &[&id, &fields, &audit],
                &["id"],
            ),
            tool(
                &action.0,
                &format!("{} {about}", action.1),
                &[&id, &details, &audit],
                &["id", "reason"],
            ),
            tool(
                &format!("export_{name}s"),
                &format!(
                    "Export matching {name}s to a file, and return a link that works for a day."
                ),
                &[&fields, &format],
                &[],
            ),
            tool(
                &format!("delete_{name}"),
                &format!(
                    "Delete one {name} for good, with its comments and attachments. {about} Prefer changing its status."
                ),
                &[&id, &audit],
                &["id", "reason"],
            ),
        ]
    }
}

fn tool(name: &str, description: &str, groups: &[&Value], required: &[&str]) -> Value {
    let properties: Map<_, _> = groups
        .iter()
        .filter_map(|group| group.as_object())
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    json!({
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
        "annotations": {"readOnlyHint": (["list_", "search_", "get_"].iter().any(|verb| name.starts_with(verb)))},
    })
}
