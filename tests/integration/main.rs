//! Tests of the real binary. Each runs in a scratch home with an empty environment.
//!
//! A test usually plays both the host and the servers, line by line.

#![cfg(unix)]

mod architecture;
mod bridging;
mod fidelity;
mod http_hosts;
mod http_servers;
mod ledger;
mod measure;
mod meta_tools;
mod modes;
mod oauth;
mod real_catalogs;
mod report;
mod routing;
mod supervision;
mod support;
