//! Requests whose replies are made in the background. Each is booked once its reply has been fetched.

use indexmap::IndexMap;

use super::reply::ModelReply;
use super::round_trip::RoundTrip;

/// Beyond this many bytes of requests, the oldest is booked without its usage.
const LARGEST_WAITING: usize = 64 << 20;

/// By the id of its reply.
#[derive(Default)]
pub(super) struct Background(IndexMap<String, RoundTrip>);

impl Background {
    /// Gives the round trips that can be booked now.
    pub(super) fn take_in(&mut self, round_trip: RoundTrip) -> Vec<RoundTrip> {
        if !round_trip.is_retrieval && !asks_for_background(&round_trip) {
            return vec![round_trip];
        }
        let reply =
            ModelReply::read(round_trip.api, &round_trip.reply.decoded().unwrap_or_default());
        let id = reply.id.unwrap_or_default();
        match (round_trip.is_retrieval, reply.is_pending) {
            (false, false) => vec![round_trip],
            (true, true) => Vec::new(),
            (true, false) => {
                let RoundTrip { reply, ended, .. } = round_trip;
                Vec::from_iter(self.0.shift_remove(&id).map(|asked| RoundTrip {
                    reply,
                    ended,
                    ..asked
                }))
            }
            (false, true) => {
                let mut due = Vec::from_iter(self.0.insert(id, round_trip));
                while self.0.values().map(|it| it.request.length).sum::<usize>() > LARGEST_WAITING {
                    due.extend(self.0.shift_remove_index(0).map(|(_, oldest)| given_up(oldest)));
                }
                due
            }
        }
    }

    pub(super) fn give_up(&mut self) -> Vec<RoundTrip> {
        self.0.drain(..).map(|(_, waiting)| given_up(waiting)).collect()
    }
}

fn asks_for_background(round_trip: &RoundTrip) -> bool {
    let body = round_trip.api.has_background().then(|| round_trip.request.decoded().ok()).flatten();
    let body = body.and_then(|body| crate::mcp::protocol::Json::parse(body).ok());
    body.and_then(|body| body.get("background")).is_some_and(|it| it.is_true())
}

fn given_up(round_trip: RoundTrip) -> RoundTrip {
    tracing::warn!(
        "a reply that was made in the background was not fetched through the tap, so its bill is modelled"
    );
    round_trip
}
