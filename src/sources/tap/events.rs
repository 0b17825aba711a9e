//! A reply as a list of JSON values, however its API frames them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use crate::mcp::protocol::Json;
use crate::transport::SseParser;

/// Of a frame of AWS's event stream: two lengths and a checksum before it, and a checksum after it.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

pub(super) fn of(body: &Bytes) -> Vec<Json> {
    match Json::parse(body.clone()) {
        Ok(whole) if whole.is_array() => whole.elements(),
        Ok(whole) => vec![whole],
        // A frame opens with its length, whose highest byte is 0. No text does.
        Err(_) if body.first() == Some(&0) => of_aws_stream(body.clone()).collect(),
        Err(_) => {
            let mut parser = SseParser::default();
            parser.handle_bytes(body);
            parser.handle_bytes(b"\n\n");
            std::iter::from_fn(|| parser.poll_event())
                .filter_map(|event| Json::parse(event.data).ok())
                .collect()
        }
    }
}

/// It ends at the first frame that is cut off.
fn of_aws_stream(mut rest: Bytes) -> impl Iterator<Item = Json> {
    let payloads = std::iter::from_fn(move || {
        let length_at =
            |place: usize| Some(u32::from_be_bytes(*rest.get(place..)?.first_chunk()?) as usize);
        let (whole, headers) = (length_at(0)?, length_at(4)?);
        let payload = PRELUDE_BYTES.checked_add(headers)?..whole.checked_sub(CHECKSUM_BYTES)?;
        (whole <= rest.len() && payload.start <= payload.end)
            .then(|| rest.split_to(whole).slice(payload))
    });
    payloads.filter_map(|payload| {
        let event = Json::parse(payload).ok()?;
        // Invoke wraps each of the model's own events once more.
        match event.string("bytes") {
            Some(inner) => Json::parse(STANDARD.decode(inner).ok()?).ok(),
            None => Some(event),
        }
    })
}
