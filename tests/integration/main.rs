//! Tests of the real binary. Each runs in a scratch home with an empty environment.
//!
//! A test usually plays both the host and the servers, line by line.

#![cfg(unix)]

mod account;
mod advise;
mod architecture;
mod audit;
mod bench;
mod bridging;
mod caches;
mod callers;
mod code_mode;
mod command_line;
mod counting;
mod dashboard;
mod doctor;
mod fidelity;
mod filters;
mod fleet_page;
mod guesses;
mod held;
mod host_files;
mod http_hosts;
mod http_servers;
mod isolation;
mod jq;
mod ledger;
mod limits;
mod logs;
mod logs_of_real_hosts;
mod lookups;
mod manual;
mod measure;
mod meta_tools;
mod modes;
mod oauth;
mod observed;
mod paging;
mod periods;
mod pointing;
mod policy;
mod prices;
mod profiles;
mod push;
mod readings;
mod real_catalogs;
mod real_results;
mod replicas;
mod report;
mod resource_tools;
mod routing;
mod sandbox;
mod schemas;
mod script_results;
mod secrets;
mod skills;
mod spool;
mod supervision;
mod support;
mod tap;
mod telemetry;
mod trial;
mod wrap;
mod wrap_again;
mod wrap_rules;
