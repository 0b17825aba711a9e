//! Keeping the tap's own address away from a company's HTTP proxy.

use super::{Variable, given};
use crate::hosts::files::{HostKind, Setup};

const TAP_HOST: &str = "127.0.0.1";
/// Hosts differ on which spelling wins.
const EXEMPTIONS: [&str; 2] = ["NO_PROXY", "no_proxy"];
const PROXIES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

fn exempts_tap(list: &str) -> bool {
    list.split(',').any(|entry| ["*", TAP_HOST].contains(&entry.trim()))
}

/// Nothing, for a host that uses no proxy.
pub(super) fn exemptions(setup: &Setup) -> Vec<Variable> {
    let exemption = |name| {
        let list = given(setup, name).or_else(|| EXEMPTIONS.iter().find_map(|it| given(setup, it)));
        let value = match list {
            Some(list) if exempts_tap(list) => list.to_owned(),
            Some(list) => format!("{list},{TAP_HOST}"),
            None => TAP_HOST.to_owned(),
        };
        Variable { name, value }
    };
    let has_proxy = PROXIES.iter().any(|name| given(setup, name).is_some());
    EXEMPTIONS.into_iter().filter(|_| has_proxy).map(exemption).collect()
}

/// Codex's own `.env` overrides what it is given. It takes `HTTPS_PROXY` for HTTPS only.
pub(super) fn would_catch_tap(setup: &Setup) -> bool {
    let [exempt, _] = EXEMPTIONS;
    setup.host == Some(HostKind::Codex)
        && setup.has_loaded(exempt)
        && !given(setup, exempt).is_some_and(exempts_tap)
        && PROXIES[2..].iter().any(|name| given(setup, name).is_some())
}
