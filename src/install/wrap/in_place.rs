//! Wrapping each server under its own key, so that the host's names and permissions still match.

use anyhow::Result;
use serde_json::json;

use super::backup::{Backup, WrappedEntry};
use super::edit::Editor;
use super::options::Flags;
use super::{Wrapping, place_of};
use crate::account::Target;
use crate::hosts::files::{
    EntryForm, HostFile, HostServer, ServerList, URL_KEYS, flag_values, variable_names, wrapped,
};
use crate::mcp::protocol::Json;
use crate::settings::config::Mode;

const OTHER_REMOTE_KEYS: [&str; 9] = [
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "oauth",
    "auth",
    "requestOptions",
    "apiKey",
    "transportType",
];
const LOCAL_KEYS: [&str; 8] =
    ["type", "command", "cmd", "args", "env", "envs", "environment", "env_vars"];

/// A server that keeps its entry.
pub(super) struct Staying {
    pub name: String,
    pub written: HostServer,
    /// With a lean one, it gets meta-tools of its own.
    pub mode: Option<Mode>,
}

pub(super) fn wrap(
    job: &mut Wrapping,
    list: &ServerList,
    Staying { name, written: server, mode }: &Staying,
) -> Result<()> {
    let (place, earlier) = (place_of(list, name), job.wrapped_entry(list, name));
    let mut command = Flags(job.proxy_command(&[wrapped::FLAG], Some(server), earlier.as_ref())?);
    if job.options.mode.is_some() {
        command.set("--mode", mode.filter(|it| *it != Mode::AlwaysOn).map(Mode::name));
        command.switch("--filter", mode.map(|_| job.filters_behind_a_mode()));
    }
    let Flags(mut command) = command;
    // With `=`, a name may start with a hyphen.
    command.push(format!("--name={name}"));
    let resolved = job.setup.resolve(job.file, list, name, server.clone());
    let own_mode = flag_values(&command, &["--mode"]).pop().and_then(Mode::named);
    let needs = job.needs(&[name], own_mode, command.iter().any(|it| it == "--filter"));
    job.allow_harmless_meta_tools(list, name, &resolved.rulings, needs);
    let allowed = resolved.enabled_tools;
    if command.iter().any(|it| it == "--filter")
        && allowed.is_some_and(|all| !all.iter().any(|it| it == Target::QUERY))
    {
        job.remarks.push(format!(
            "not filtered: {name:?}: add {} to its list of allowed tools",
            Target::QUERY
        ));
    }
    let (entry, form) =
        (job.file.at(&place).unwrap_or(Json::EMPTY_OBJECT), EntryForm::of(job.file.host));
    job.backup.entries.push(WrappedEntry { place: place.clone(), moved_to: None });
    if let Some(key) = &form.passed {
        let of_headers = server.headers_from_variables.values().flat_map(|it| variable_names(it));
        let passed: Vec<_> =
            job.passed_variables().into_iter().chain(of_headers.map(str::to_owned)).collect();
        job.editor.replace_front(&place, key, 0, &passed)?;
    }
    match (&server.command, Form::of(&entry, &place)) {
        (Some(_), Form::OneArray) => {
            command.push("--".to_owned());
            job.editor.replace_front(&place, "command", 0, &command)
        }
        (Some(program), Form::Apart { place, key }) => {
            job.editor.set(&place, key, &command.remove(0).into())?;
            command.extend(["--".to_owned(), program.clone()]);
            job.editor.replace_front(&place, "args", 0, &command)
        }
        (None, written) => {
            let inner = written.place(&place);
            let mut local = form.launching(&command);
            local.retain(|key, _| key == "type" || !form.fixed.contains_key(key));
            // Cline's nested form has to name its type.
            local.extend((inner != place).then(|| ("type".to_owned(), json!("stdio"))));
            let mut env = earlier.map_or(server.env.clone(), |it| it.env);
            env.retain(|name, _| !wrapped::is_of_remote(name));
            env.extend(wrapped::environment_of(server));
            local.insert(form.env.clone(), json!(env));
            local.iter().try_for_each(|(key, value)| job.editor.set(inner, key, value))?;
            let unset_type = local.get("type").is_none().then_some("type");
            let mut remote = URL_KEYS.into_iter().chain(OTHER_REMOTE_KEYS).chain(unset_type);
            remote.try_for_each(|key| job.editor.remove(inner, key))
        }
    }
}

/// How an entry gives its command.
enum Form {
    OneArray,
    /// The program is under `key`, beside `args`.
    Apart {
        place: Vec<String>,
        key: &'static str,
    },
}

impl Form {
    fn of(entry: &Json, place: &[String]) -> Self {
        match entry.get("command") {
            Some(command) if command.is_array() => Self::OneArray,
            Some(command) if command.is_object() => {
                Self::Apart { place: place_of(place, "command"), key: "path" }
            }
            _ if entry.get("transport").is_some_and(|it| it.is_object()) => {
                Self::Apart { place: place_of(place, "transport"), key: "command" }
            }
            None if entry.get("cmd").is_some() => Self::Apart { place: place.to_vec(), key: "cmd" },
            _ => Self::Apart { place: place.to_vec(), key: "command" },
        }
    }

    /// Of the object that has the command or the address.
    fn place<'a>(&'a self, of_entry: &'a [String]) -> &'a [String] {
        match self {
            Self::OneArray => of_entry,
            Self::Apart { place, .. } => place,
        }
    }
}

/// For a file that has been edited since. Gives what has to stay wrapped, in words.
pub(super) fn undo(
    file: &HostFile,
    backup: Option<&Backup>,
    editor: &mut dyn Editor,
) -> Result<Vec<String>> {
    let earlier = backup
        .map(|backup| HostFile::parse(&file.path, &backup.original, file.host))
        .transpose()?;
    let mut failures = Vec::new();
    for list in file.lists() {
        for (name, server) in file.servers(&list)? {
            let Some((own, original)) =
                wrapped::own_arguments(&server).zip(wrapped::original(&server, file.host))
            else {
                continue;
            };
            let place = place_of(&list, &name);
            let was = earlier.as_ref().and_then(|earlier| earlier.at(&place));
            let passed = wrapped::own_variables(&server).len();
            if let Some(key) = EntryForm::of(file.host)
                .passed
                .as_ref()
                .filter(|_| passed > 0 && original.command.is_some())
            {
                editor.replace_front(&place, key, passed, &[])?;
                if passed == server.passed_variables.len()
                    && was.as_ref().is_none_or(|it| it.get(key).is_none())
                {
                    editor.remove(&place, key)?;
                }
            }
            match (&original.command, Form::of(&file.at(&place).unwrap_or(Json::NULL), &place)) {
                (Some(_), Form::OneArray) => {
                    editor.replace_front(&place, "command", own + 1, &[])?
                }
                (Some(program), Form::Apart { place, key }) => {
                    editor.set(&place, key, &program.as_str().into())?;
                    editor.replace_front(&place, "args", own + 1, &[])?;
                    if original.args.is_empty() && was.is_none_or(|was| !was.mentions("\"args\"")) {
                        editor.remove(&place, "args")?;
                    }
                }
                (None, form) => {
                    let mut before =
                        earlier.iter().flat_map(|it| it.servers(&list).unwrap_or_default());
                    let before = before.find(|(key, it)| *key == name && it.url.is_some());
                    match backup.zip(before) {
                        Some((backup, (_, before))) => {
                            let place = form.place(&place);
                            let was = earlier.as_ref().and_then(|it| it.at(place)).unwrap_or(Json::NULL);
                            undo_remote(place, [&before, &original], &was, &backup.original, editor)?;
                        }
                        None => failures.push(format!("{name:?} is still wrapped: no backup has its remote entry; write it anew from the address and headers in its `env`")),
                    }
                }
            }
        }
    }
    Ok(failures)
}

/// The address and the headers may have been edited in their wrapped form.
fn undo_remote(
    place: &[String],
    [before, now]: [&HostServer; 2],
    was: &Json,
    earlier: &str,
    editor: &mut dyn Editor,
) -> Result<()> {
    for key in URL_KEYS.into_iter().chain(OTHER_REMOTE_KEYS).chain(LOCAL_KEYS) {
        editor.restore(place, key, earlier)?;
    }
    if now.url != before.url {
        let key = URL_KEYS.into_iter().find(|key| was.get(key).is_some()).unwrap_or(URL_KEYS[0]);
        editor.set(place, key, &json!(now.url))?;
    }
    match json!(now.headers) {
        _ if now.headers == before.headers => Ok(()),
        headers if place[0] == "mcp_servers" => editor.set(place, "http_headers", &headers),
        headers if was.get("requestOptions").is_some() => {
            editor.set(place, "requestOptions", &json!({"headers": headers}))
        }
        headers => editor.set(place, "headers", &headers),
    }
}
