//! What the proxy knows of its host before the host says anything.

use crate::hosts::files::{Environment, HostKind, Setup};
use crate::hosts::profiles::HostProfile;
use crate::ledger::meter::HostStart;
use crate::mcp::protocol::Json;

#[derive(Clone, Debug, Default)]
pub struct KnownHost {
    /// Given by `--host`, which overrides `clientInfo`.
    pub profile: Option<HostProfile>,
    /// The model that the config of the host given by `--host` names.
    pub model: Option<String>,
    /// The host knows the one server by the name that it has here.
    pub has_own_key: bool,
    pub start: HostStart,
    /// Names the host's process, if its proxies are to add up.
    pub process: Option<String>,
    /// Inherited from a stdio host, and so telling of its settings.
    pub environment: Environment,
}

impl KnownHost {
    /// The model that the host's config names. A remote host's config is not on this machine.
    pub(super) fn model_for(&self, client_info: &Json) -> Option<String> {
        if self.start.is_over_http || self.profile.is_some() {
            return self.model.clone().filter(|_| !self.start.is_over_http);
        }
        let host = HostKind::calling_itself(&client_info.string("name")?)?;
        Setup::find(host, &self.environment).model().map(str::to_owned)
    }

    pub(super) fn profile_for(&self, client_info: &Json) -> Option<HostProfile> {
        let by_name = || HostKind::calling_itself(&client_info.string("name")?);
        self.profile.or_else(|| {
            by_name()
                .map(|host| HostProfile::of_setup(host, &Setup::without_files(&self.environment)))
        })
    }
}
