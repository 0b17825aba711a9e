//! [`Exchange`]: one host request on its way through.

use std::sync::Arc;

use futures_util::future::join_all;
use http::HeaderMap;

use super::session::Session;
use crate::account::{Route, Target};
use crate::hosts::files::HostKind;
use crate::ledger::meter::{Declared, HostMeter, MeteredCall, Traced};
use crate::mcp::protocol::{
    Era, Id, Json, Members, Message, Notification, Outcome, RpcError, meta, method,
};
use crate::mcp::results;
use crate::plumbing::text;
use crate::proxy::servers::{Caller, bridge};
use crate::tools::surface::Tool;
use crate::transport::Outbox;

pub(super) struct Exchange {
    pub id: Id,
    pub method: String,
    pub params: Option<Json>,
    pub fields: Members,
    /// The members of `params._meta`.
    pub meta: Members,
    pub session: Arc<Session>,
    pub host_meter: Arc<HostMeter>,
    pub caller: Caller,
    /// Where this request's notifications and its reply go.
    pub out: Outbox,
    /// Of a modern request over HTTP.
    pub headers: Option<Arc<HeaderMap>>,
    /// The server's answer, held until it has been queued for the host. See `Connection::resolve`.
    pub answered: parking_lot::Mutex<Option<crate::proxy::servers::PendingRequest>>,
}

impl Exchange {
    pub(super) fn required(&self, key: &str) -> Result<String, RpcError> {
        self.fields.string(key).ok_or_else(|| {
            RpcError::invalid_params(format_args!("{} needs a `{key}` string", self.method))
        })
    }

    pub(super) fn arguments(&self) -> Option<Json> {
        self.fields.present("arguments").cloned()
    }

    /// The arguments to send, or what is wrong with them.
    pub(super) async fn checked_arguments(
        &self,
        tool: &Tool,
        given: Option<&Json>,
    ) -> Result<Json, String> {
        Box::pin(self.session.filters.checker.checked(self.host_meter.caller(), tool, given)).await
    }

    /// The parameters with one string replaced.
    pub(super) fn params_with(&self, key: &str, value: &str) -> Json {
        self.params.clone().unwrap_or(Json::EMPTY_OBJECT).with_string(key, value)
    }

    /// A result that the proxy made itself, in the host's era.
    pub(super) fn own_result(&self, result: Json) -> Outcome {
        let result = self.acceptable(result);
        Ok(match self.session.era() {
            Era::Legacy => result,
            Era::Modern => bridge::complete(&self.method, &result, &self.session.server_info()),
        })
    }

    pub(super) fn acceptable(&self, result: Json) -> Json {
        match self.session.host_profile {
            Some(profile) => profile.acceptable(result),
            None => result,
        }
    }

    /// A host that never listed is taken to hold the current list.
    pub(super) async fn assume_surface(&self) {
        if !self.host_meter.has_listed() {
            if !self.host_meter.has_been_served() {
                join_all(self.session.servers.iter().map(|server| server.tools_if_prompt())).await;
            }
            self.host_meter.assume(self.session.surface(), self.session.instructions());
        }
    }

    /// Books this request as a direct call.
    pub(super) async fn begin_metering(
        &self,
        target: Target,
        arguments: Option<Json>,
    ) -> MeteredCall {
        self.begin_metering_by(Route::Direct, target, arguments, self.declared()).await
    }

    /// For the log, which gets no arguments, results or errors' texts.
    pub(super) fn label(&self) -> String {
        let label = format!("request {} ({})", self.id.as_json().as_text(), self.method);
        text::printable(&text::clip(&label, 100))
    }

    /// `None` if the request was cancelled.
    pub(super) fn log_outcome(&self, outcome: Option<&Outcome>, time: std::time::Duration) {
        let outcome = match outcome {
            None => "cancelled".to_owned(),
            Some(Err(error)) => format!("failed with code {}", error.code().unwrap_or_default()),
            Some(Ok(result)) if results::is_error(result) => "answered with isError".to_owned(),
            Some(Ok(result)) => format!("answered with {} bytes", result.byte_len()),
        };
        tracing::debug!("{}: {outcome} after {time:.1?}", self.label());
    }

    pub(super) async fn begin_metering_by(
        &self,
        route: Route,
        target: Target,
        arguments: Option<Json>,
        declared: Declared,
    ) -> MeteredCall {
        self.assume_surface().await;
        if self.session.host_profile.is_some_and(|profile| profile.defers) {
            let surface = self.session.surface();
            let called = surface.tools.iter().find(|tool| {
                tool.name == target.name && surface.offers[tool.server].name == target.server
            });
            let names = [self.fields.string("name"), called.map(|tool| tool.served_name.clone())];
            names.iter().flatten().for_each(|name| self.host_meter.note_use(name));
        }
        self.host_meter.begin(target, route, arguments, declared, || self.traced())
    }

    pub(super) fn declared(&self) -> Declared {
        let is_codex =
            self.session.host_profile.is_some_and(|profile| profile.host == HostKind::Codex);
        let own_id =
            if is_codex { self.meta.string("threadId") } else { self.session.conversation.clone() };
        Declared::from_meta(&self.meta).or_in(own_id)
    }

    fn traced(&self) -> Traced {
        let context = ["traceparent", "tracestate"].into_iter().filter_map(|key| {
            Some((key.to_owned(), self.meta.string(key).filter(|it| it.len() <= 512)?))
        });
        let id = self.id.as_json();
        Traced {
            method: self.method.clone(),
            request_id: crate::plumbing::text::clip(
                &id.as_string().unwrap_or_else(|| id.compact()),
                100,
            ),
            protocol_version: self.session.profile.revision.name(),
            context: context.collect(),
            error_code: None,
        }
    }

    /// An interim result is not booked: the host repeats the call, and its model sees only the last.
    pub(super) fn finish_metering(&self, mut metered: MeteredCall, outcome: &Outcome) {
        match outcome {
            Ok(result) if self.session.era() == Era::Modern && bridge::is_interim(result) => {
                metered.discard()
            }
            outcome => metered.finish(outcome),
        }
    }

    /// A request that the proxy makes on behalf of this request. Its progress is not this request's.
    pub(super) fn inner(&self, method: &str, params: Json) -> Self {
        let kept = self.meta.iter().filter(|(key, _)| *key != meta::PROGRESS_TOKEN);
        let meta = Json::object(kept.map(|(key, value)| (key, value.clone())));
        let params =
            if meta == Json::EMPTY_OBJECT { params } else { params.with(meta::KEY, &meta) };
        Self {
            id: self.id.clone(),
            method: method.to_owned(),
            fields: params.members(),
            params: Some(params),
            meta: meta.members(),
            session: self.session.clone(),
            host_meter: self.host_meter.clone(),
            caller: Caller { headers: HeaderMap::new(), ..self.caller.clone() },
            out: self.out.clone(),
            headers: None,
            answered: parking_lot::Mutex::default(),
        }
    }

    /// Passes on what a server said about this request.
    pub(super) async fn notify(&self, Notification { method, mut params }: Notification) {
        match method.as_str() {
            method::PROGRESS => match self.meta.present(meta::PROGRESS_TOKEN) {
                Some(token) => {
                    params = params.map(|params| params.with(meta::PROGRESS_TOKEN, token))
                }
                None => return,
            },
            method::LOG
                if self.session.era() == Era::Modern
                    && !bridge::is_loud_enough(params.as_ref(), self.meta.get(meta::LOG_LEVEL)) =>
            {
                return;
            }
            _ => {}
        }
        self.out.send(&Message::notification(&method, params)).await;
    }
}
