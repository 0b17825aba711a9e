//! Today's catalogues, standing in for definitions that a host's logs do not have.

use anyhow::Result;

use crate::advice::measure::kept;
use crate::hosts::files::{Environment, HostKind, Setup, working_folder};
use crate::hosts::profiles::HostProfile;
use crate::ledger::store::{Ledger, Supply};
use crate::proxy::gather::Gathered;
use crate::sources::logs::Import;

pub(super) enum StandIn {
    /// The user has said that these are the host's servers, in every project.
    Named(Vec<Gathered>),
    /// The host's servers in one project. Another project may have only some of them.
    Measured(Vec<Gathered>),
}

impl StandIn {
    pub(super) fn supply(
        &self,
        ledger: &mut Ledger,
        import: &Import,
        host: HostKind,
        environment: &Environment,
    ) -> Result<()> {
        let supply = if let Self::Named(_) = self { Supply::Anew } else { Supply::WhereUnknown };
        let profile = HostProfile::of_setup(host, &Setup::find(host, environment));
        let here = working_folder();
        let outside_projects = here.ancestors().last().unwrap_or(&here);
        let everywhere = Setup::server_keys(host, outside_projects, environment);
        for (project, sources) in import.sources_by_project(ledger, host, supply)? {
            let servers = match self {
                Self::Named(all) => all.clone(),
                Self::Measured(all) => {
                    project.and_then(|it| kept::of_project(host, &it)).unwrap_or_else(|| {
                        all.iter().filter(|it| everywhere.contains(&it.name)).cloned().collect()
                    })
                }
            };
            if !servers.is_empty() {
                ledger.supply_definitions(
                    &sources,
                    &kept::as_sent(&servers, profile, import.tokenizer),
                    supply,
                )?;
            }
        }
        Ok(())
    }
}
