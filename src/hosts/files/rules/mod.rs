//! What a host says of a server and its tools outside the server's own entry.

mod admission;
mod tools;

use serde_json::Value;

use super::{HostKind, HostServer, Layer, Rulings, Scope, Setup};

/// The server that rules are looked up for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub name: &'a str,
    pub scope: Scope,
}

pub(super) fn apply(host: HostKind, setup: &Setup, subject: Subject, server: &mut HostServer) {
    admission::apply(host, setup, subject, server);
    server.rulings = Rulings::of_entry(host, &server.approval_modes);
    for layer in &setup.layers {
        let earlier = server.rulings.0.len();
        tools::apply(host, setup, layer, subject.name, server);
        server.rulings.0[earlier..]
            .iter_mut()
            .for_each(|it| it.is_of_project = layer.scope == Scope::Project);
    }
    tools::bind_exceptions_to_refusals(server);
    setup.agents.iter().for_each(|agent| tools::of_agent(host, agent, subject.name, server));
    // A host's own tool lists often repeat from file to file.
    for list in [&mut server.disabled_tools, &mut server.confirm_tools] {
        *list = indexmap::IndexSet::<_>::from_iter(list.drain(..)).into_iter().collect();
    }
}

/// Whether the user has turned down a project's server of this name, so that their own runs.
pub(super) fn rejects_projects(layers: &[Layer], name: &str) -> bool {
    layers.iter().any(|it| strings(&it.settings["disabledMcpjsonServers"]).any(|off| off == name))
}

/// Of a list, or of one string.
fn strings(list: &Value) -> impl Iterator<Item = &str> {
    elements(list).chain([list]).filter_map(Value::as_str)
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
