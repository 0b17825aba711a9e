//! The servers that a host would run: its files' entries, merged and put in our own terms.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde_json::Value;

use super::rules::{self, Subject};
use super::{
    ApprovalModes, HostFile, HostKind, HostServer, Layer, Obstacle, Scope, ServerList, Setup,
    dotenv, entry, wrapped,
};
use crate::mcp::protocol::Json;

#[derive(Clone)]
pub struct Listed {
    /// A wrapped one is given as it was before.
    pub server: HostServer,
    /// The entry that starts a proxy in its place, if it is wrapped.
    pub wrapper: Option<HostServer>,
    pub scope: Scope,
    pub file: PathBuf,
}

impl Listed {
    /// Its entry, if that starts a proxy: for this one server, or with a config.
    pub fn proxy(&self) -> Option<&HostServer> {
        self.wrapper.as_ref().or(wrapped::config_of(&self.server).map(|_| &self.server))
    }
}

struct Merged<'a> {
    entry: Json,
    layer: &'a Layer,
    list: ServerList,
    /// A project's, if a project's file has any say in what it runs.
    scope: Scope,
}

impl Setup {
    /// Those that apply in the working folder, disabled ones too. One whose entry is broken has that as its obstacle.
    pub fn servers(&self) -> IndexMap<String, Listed> {
        let listed = |(name, merged): (String, Merged)| {
            let Merged { entry, layer: Layer { file, .. }, list, scope } = merged;
            let written = entry::read(&entry, file.host).unwrap_or_else(|error| {
                let why = format!("{}: server {name:?}: {error:#}", file.path.display());
                HostServer {
                    enabled: true,
                    obstacle: Some(Obstacle::Unreadable(why)),
                    ..HostServer::default()
                }
            });
            let original = wrapped::original(&written, file.host);
            let resolve = |server| self.resolve(file, &list, &name, server);
            let wrapper = original.is_some().then(|| resolve(written.clone()));
            let mut server = resolve(original.unwrap_or(written));
            // An administrator's allow list may have the proxy's command in the place of the server's.
            server.enabled |=
                server.blocked_by.is_none() && wrapper.as_ref().is_some_and(|it| it.enabled);
            let server = with_env_file(server, &self.variables(file, &list).workspace);
            (name, Listed { server, wrapper, scope, file: file.path.clone() })
        };
        self.merged().into_iter().map(listed).collect()
    }

    /// The server that a log names so, with other punctuation. Claude Code's may be another project's.
    pub fn server_like(&self, logged: &str) -> Option<(String, Listed)> {
        let letters = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
        let find = |setup: &Self| {
            let mut all = setup.servers();
            let exact = all.shift_remove_entry(logged);
            exact.or_else(|| all.into_iter().find(|(name, _)| letters(name) == letters(logged)))
        };
        find(self).or_else(|| self.in_other_projects().iter().find_map(find))
    }

    /// As Claude Code would start in each other folder that it has been used in, if that has servers of its own.
    fn in_other_projects(&self) -> &[Self] {
        self.elsewhere.get_or_init(|| {
            let lists = self.outside_project().filter_map(|layer| layer.file.json.get("projects"));
            let projects = Vec::from_iter(lists.map(|it| it.members()));
            let has_servers = |(folder, section): &(&str, &Json)| {
                section.get("mcpServers").is_some_and(|it| !it.members().is_empty())
                    || Path::new(folder).join(".mcp.json").is_file()
            };
            let folders = projects.iter().flat_map(|all| all.iter()).filter(has_servers);
            let setup = |(folder, _): (&str, _)| {
                Some(Self::find_in(self.host?, folder.as_ref(), &[], &self.environment))
            };
            folders.filter_map(setup).collect()
        })
    }

    /// For a file that the user named, in which a mistake stops the command.
    pub fn checked_servers(&self) -> Result<IndexMap<String, HostServer>> {
        for layer in self.layers.iter().filter(|layer| layer.lists_servers) {
            layer.file.lists().iter().try_for_each(|list| layer.file.entries(list).map(drop))?;
        }
        if let Some(unread) =
            self.unread.iter().find(|it| it.is_broken && it.scope != Scope::Plugin)
        {
            tracing::warn!("going without some of the host's rules: {}", unread.why);
        }
        let checked = |(name, Listed { server, .. })| match &server.obstacle {
            Some(Obstacle::Unreadable(why)) => bail!("{why}"),
            _ => Ok((name, server)),
        };
        self.servers().into_iter().map(checked).collect()
    }

    fn merged(&self) -> IndexMap<String, Merged<'_>> {
        let layers = self.layers.iter().filter(|layer| layer.lists_servers);
        let lists =
            layers.flat_map(|layer| layer.file.lists().into_iter().map(move |list| (layer, list)));
        let mut lists: Vec<_> = lists.collect();
        lists.retain(|(_, list)| list.project.as_ref().is_none_or(|it| it == self.project_key()));
        // What a user has set for one project overrides that project's own file.
        lists.sort_by_key(|(layer, list)| (layer.scope == Scope::Managed, list.project.is_some()));
        let mut all = IndexMap::<String, Merged>::new();
        for (layer, list) in lists {
            for (name, entry) in layer.file.entries(&list).unwrap_or_default() {
                let mut merged = Merged { entry, layer, list: list.clone(), scope: layer.scope };
                if let Some(earlier) = all.get(&name) {
                    if layer.scope == Scope::Project && rules::rejects_projects(&self.layers, &name)
                    {
                        continue;
                    }
                    merged = self.over(earlier, merged);
                }
                all.insert(name, merged);
            }
        }
        all
    }

    fn over<'a>(&self, earlier: &Merged<'a>, later: Merged<'a>) -> Merged<'a> {
        let merges = match earlier.scope {
            Scope::Plugin => self.host == Some(HostKind::GeminiCli),
            _ => self.host.is_some_and(|host| host.row().merges_entries),
        };
        if !merges {
            return later;
        }
        let mut entry = earlier.entry.decode().unwrap_or_default();
        merge(&mut entry, later.entry.decode().unwrap_or_default());
        let only_switches = later.entry.members().iter().all(|(key, _)| key == "enabled");
        let base = if only_switches { earlier } else { &later };
        let scope = if earlier.scope == Scope::Project { Scope::Project } else { base.scope };
        Merged { entry: entry.into(), layer: base.layer, list: base.list.clone(), scope }
    }

    /// An entry in our own terms, with the host's other rules for it.
    pub fn resolve(
        &self,
        file: &HostFile,
        list: &ServerList,
        name: &str,
        server: HostServer,
    ) -> HostServer {
        let mut server = self.variables(file, list).translated(server);
        let own = self.layers.iter().find(|layer| layer.file.path == file.path);
        server.enabled &=
            !self.layers.iter().any(|it| it.has_only_servers && it.file.path != file.path);
        self.with_rules(Subject { name, scope: own.map_or(Scope::User, |it| it.scope) }, server)
    }

    /// What the host's rules say of a name that has no entry, such as that of a server behind a proxy's.
    pub fn rules_for(&self, name: &str, approval_modes: ApprovalModes) -> HostServer {
        let server = HostServer { enabled: true, approval_modes, ..HostServer::default() };
        self.with_rules(Subject { name, scope: Scope::User }, server)
    }

    fn with_rules(&self, subject: Subject, mut server: HostServer) -> HostServer {
        if let Some(host) = self.host {
            rules::apply(host, self, subject, &mut server);
        }
        server
    }
}

fn merge(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            later
                .into_iter()
                .for_each(|(key, it)| merge(earlier.entry(key).or_insert(Value::Null), it));
        }
        (earlier, later) => *earlier = later,
    }
}

fn with_env_file(mut server: HostServer, workspace: &Path) -> HostServer {
    match server.env_file.take().map(|path| dotenv::read(&workspace.join(path))) {
        Some(Ok(variables)) => {
            for (name, value) in variables {
                server.env.entry(name).or_insert(value.replace("${", "$${"));
            }
        }
        Some(Err(error)) => server.obstacle = Some(Obstacle::Lacking(format!("{error:#}"))),
        None => {}
    }
    server
}
