//! The form of an entry that `wrap` has routed through the proxy. Hosts' files hold it, so it never changes.
//!
//! A local server's command follows `--`. A remote one's address and headers may hold secrets, so
//! they go in the environment.

use indexmap::IndexMap;

use super::{HostKind, HostServer};

/// The key of the entry that stands for several servers.
pub const ENTRY_NAME: &str = "ctxtax";
pub const FLAG: &str = "--wrapped";
pub const URL_VARIABLE: &str = "CTXTAX_URL";
/// Followed by a number. The value is `Name: value`.
pub const HEADER_VARIABLE: &str = "CTXTAX_HEADER_";
/// The same, but with variables that the proxy expands, for a host that expands none.
pub const TEMPLATE_VARIABLE: &str = "CTXTAX_TEMPLATE_";
pub const TRANSPORT_VARIABLE: &str = "CTXTAX_TRANSPORT";

/// The variables that Codex is told to let through for the proxy. Those of the entry's own follow
/// the last, so the first and the last never change.
pub const PASSED_VARIABLES: [&str; 30] = [
    "CTXTAX_LEDGER",
    "CTXTAX_HELD",
    "CTXTAX_LOG",
    "CTXTAX_SYSTEM_ROOT",
    "XDG_DATA_HOME",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "CODEX_HOME",
    "PGPASSWORD",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_PROTOCOL",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_SERVICE_NAME",
    "OTEL_SDK_DISABLED",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CODEX_CA_CERTIFICATE",
    "NODE_EXTRA_CA_CERTS",
    "CTXTAX_POLICY",
];

/// Those of an entry's passed variables that `wrap` put there.
pub fn own_variables(server: &HostServer) -> &[String] {
    let (all, [first, .., last]) = (&server.passed_variables, PASSED_VARIABLES);
    let end = all.iter().position(|it| it == last).filter(|_| all[0] == first);
    &all[..end.map_or(0, |end| end + 1)]
}

/// Those of them that the server would not have had otherwise.
pub fn added_variables(server: &HostServer) -> impl Iterator<Item = &String> {
    let (own, others) = server.passed_variables.split_at(own_variables(server).len());
    own.iter().filter(move |name| !others.contains(name) && !server.env.contains_key(*name))
}

/// The config that an entry runs a proxy with, if it is such an entry.
pub fn config_of(server: &HostServer) -> Option<&str> {
    config_in(server.command.as_ref()?, &server.args)
}

/// The same, if `wrap` made that entry.
pub fn generated_config_of(server: &HostServer) -> Option<&str> {
    config_of(server).filter(|_| server.args.iter().any(|it| it == FLAG))
}

pub fn config_in<'a>(command: &str, args: &'a [String]) -> Option<&'a str> {
    let is_ours =
        std::path::Path::new(command).file_stem()? == "ctxtax" || args.iter().any(|it| it == FLAG);
    let is_proxy = is_ours && args.first()? == "proxy";
    super::flag_values(args, &["--config", "-c"]).pop().filter(|_| is_proxy)
}

/// Whether `wrap` gave the entry a lean mode of its own.
pub fn has_own_mode(server: &HostServer) -> bool {
    own_arguments(server).is_some_and(|count| server.args[..count].iter().any(|it| it == "--mode"))
}

/// How many of the arguments are the proxy's, `--` included.
pub fn own_arguments(server: &HostServer) -> Option<usize> {
    let is_wrapped =
        matches!(&server.args[..], [proxy, flag, ..] if proxy == "proxy" && flag == FLAG);
    is_wrapped.then(|| {
        server.args.iter().position(|it| it == "--").map_or(server.args.len(), |end| end + 1)
    })
}

/// The entry as it was before.
pub fn original(server: &HostServer, host: Option<HostKind>) -> Option<HostServer> {
    let passed_variables = server.passed_variables[own_variables(server).len()..].to_vec();
    let server = &HostServer { passed_variables, ..server.clone() };
    let Some((command, args)) = server.args[own_arguments(server)?..].split_first() else {
        let remote = remote(server.env.iter())?;
        let (url, headers, headers_from_variables) =
            (remote.url, remote.headers, remote.headers_from_variables);
        let transport = remote.transport.filter(|_| host != Some(HostKind::OpenCode));
        let (command, args, env) = Default::default();
        return Some(HostServer {
            url,
            headers,
            headers_from_variables,
            transport,
            command,
            args,
            env,
            ..server.clone()
        });
    };
    Some(HostServer { command: Some(command.clone()), args: args.to_vec(), ..server.clone() })
}

pub fn environment_of(remote: &HostServer) -> IndexMap<String, String> {
    let numbered = |variable: &str, headers: &IndexMap<String, String>| {
        let entry =
            |(number, (name, value))| (format!("{variable}{number}"), format!("{name}: {value}"));
        (1..).zip(headers).map(entry).collect::<Vec<_>>()
    };
    let transport = remote.transport.clone().filter(|transport| transport == "sse");
    let single = [(URL_VARIABLE, remote.url.clone()), (TRANSPORT_VARIABLE, transport)];
    let single = single.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    single
        .chain(numbered(HEADER_VARIABLE, &remote.headers))
        .chain(numbered(TEMPLATE_VARIABLE, &remote.headers_from_variables))
        .collect()
}

/// Whether [`environment_of`] may give a variable of this name.
pub fn is_of_remote(name: &str) -> bool {
    [URL_VARIABLE, TRANSPORT_VARIABLE, HEADER_VARIABLE, TEMPLATE_VARIABLE]
        .iter()
        .any(|it| name.starts_with(it))
}

/// The reverse of [`environment_of`].
pub fn remote<'a>(variables: impl Iterator<Item = (&'a String, &'a String)>) -> Option<HostServer> {
    let mut server = HostServer { enabled: true, ..HostServer::default() };
    for (name, value) in variables {
        let header = value
            .split_once(':')
            .map(|(name, value)| (name.to_owned(), value.trim_start().to_owned()));
        match name.as_str() {
            URL_VARIABLE => server.url = Some(value.clone()),
            TRANSPORT_VARIABLE => server.transport = Some(value.clone()),
            _ if name.starts_with(HEADER_VARIABLE) => server.headers.extend(header),
            _ if name.starts_with(TEMPLATE_VARIABLE) => {
                server.headers_from_variables.extend(header)
            }
            _ => {}
        }
    }
    server.url.is_some().then_some(server)
}
