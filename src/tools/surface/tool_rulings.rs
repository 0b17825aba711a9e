//! What a host does with one tool, without ctxtax and with it.

use crate::hosts::files::{Claim, Ruling};
use crate::settings::config::Approvals;

/// What the host does with one tool.
#[derive(Clone, Copy, Debug)]
pub struct ToolRulings {
    /// Without ctxtax.
    pub own: Ruling,
    /// Under the name that it is served by.
    pub listed: Ruling,
}

impl ToolRulings {
    pub(super) fn new(approvals: &Approvals, name: &str, served_name: &str, claim: Claim) -> Self {
        let (own, listed) =
            (approvals.own.of(name, claim), approvals.served.of(served_name, claim));
        // The user may have ruled on the tool under its new name, as "always allow" does.
        let answer = approvals.answered.of_exception(served_name, claim);
        Self { own: answer.filter(|it| own == Ruling::Unruled || *it > own).unwrap_or(own), listed }
    }
}
