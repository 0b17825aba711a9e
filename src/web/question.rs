//! [`Question`]: what a request to the page's routes asks about, and what its caller may see.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;

use super::refusal;
use crate::plumbing::calendar::{Date, Period};
use crate::plumbing::time::Timestamp;
use crate::query::{Days, Dimension, Query, Totals};
use crate::settings::config::{Permission, Principal};

pub(super) const NAMES: [Dimension; 6] = [
    Dimension::Team,
    Dimension::User,
    Dimension::Project,
    Dimension::Model,
    Dimension::Host,
    Dimension::Service,
];

pub(super) struct Question {
    /// Every view is of this team alone.
    pub team: Option<String>,
    /// The caller may see no other.
    pub is_limited: bool,
    pub from: Option<Date>,
    pub to: Option<Date>,
    parameters: HashMap<String, String>,
}

impl Question {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub(super) fn days(&self, totals: &Totals) -> Days {
        Days { from: self.from, to: self.to, today: Timestamp::now().day_in(&totals.zone) }
    }

    pub(super) fn step(&self) -> Option<Period> {
        Period::ALL.into_iter().find(|it| Some(it.name()) == self.get("step"))
    }

    /// Narrows the query of the team's totals.
    pub(super) fn query(&self, totals: &Totals) -> Query {
        let others = NAMES.into_iter().filter(|by| *by != Dimension::Team);
        let named =
            others.fold(totals.query.clone(), |query, by| query.with(by, self.get(by.name())));
        named
            .in_days(&(self.from.unwrap_or(Date::MIN)..=self.to.unwrap_or(Date::MAX)), &totals.zone)
    }
}

impl<S: Sync> FromRequestParts<S> for Question {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Response> {
        let pairs = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let parameters: HashMap<_, _> =
            pairs.into_owned().filter(|(_, value)| !value.is_empty()).collect();
        let [from, to] =
            ["from", "to"].map(|key| parameters.get(key).map(|it| it.parse::<Date>()).transpose());
        let (Ok(from), Ok(to)) = (from, to) else {
            return Err(refusal(StatusCode::BAD_REQUEST, "write `from` and `to` like 2026-12-01"));
        };
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(refusal(StatusCode::BAD_REQUEST, "the period ends before it begins"));
        }
        let caller = request.extensions.get::<Arc<Principal>>();
        let own =
            caller.filter(|it| !it.permissions.contains(&Permission::Observe)).map(|it| &it.team);
        let asked = parameters.get("team");
        if own.zip(asked).is_some_and(|(own, asked)| own != asked) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "this caller may observe only its own team",
            ));
        }
        Ok(Self { team: own.or(asked).cloned(), is_limited: own.is_some(), from, to, parameters })
    }
}
