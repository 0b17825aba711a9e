//! Handing a result to the host: whole, held or filtered.

use super::exchange::Exchange;
use crate::account::Delivery;
use crate::ledger::meter::MeteredCall;
use crate::mcp::protocol::Outcome;
use crate::proxy::filter::{Owner, Shaping};

pub(super) async fn deliver(
    exchange: &Exchange,
    outcome: Outcome,
    shaping: Option<Shaping>,
    metered: MeteredCall,
) -> Outcome {
    if let (Ok(result), Some(shaping)) = (&outcome, shaping) {
        let is_filtered = shaping.wish.program.is_some();
        // A slow filter must not hold back the server's other results.
        let answered = exchange.answered.lock().take_if(|_| is_filtered);
        drop(answered);
        let owner = Owner { caller: exchange.host_meter.caller(), origins: metered.as_origin() };
        if let Some(delivered) =
            Box::pin(exchange.session.filters.cut(&owner, result, &shaping)).await
        {
            let delivery = if is_filtered { Delivery::Filtered } else { Delivery::Held };
            tracing::debug!("{}: the result is {delivery:?}", exchange.label());
            metered.finish_cut(result, &delivered, delivery);
            return Ok(exchange.acceptable(delivered));
        }
    }
    exchange.finish_metering(metered, &outcome);
    outcome
}
