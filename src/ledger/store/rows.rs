//! A struct for each of the ledger's tables. The migrations say what the columns mean.
//!
//! The structs that can be serialised are also the format of a push. Their fields may be added to, but never
//! renamed or given a new meaning. A field that serde skips never leaves the machine.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::account::Key;
use crate::ledger::sql::record;
use crate::plumbing::time::Timestamp;

record!(
    #[derive(Serialize, Deserialize)]
    CallRow {
        source: Key,
        target: Key,
        conversation: Option<Key>,
        turn: Option<u32>,
        started: Timestamp,
        ended: Timestamp,
        arguments: u64,
        raw: u64,
        delivered: u64,
        failed: bool,
        estimated: bool,
        overhead: u64,
        unfiltered: Option<u64>,
        doubled: bool,
        route: Option<String>,
        delivery: Option<String>,
        link: Option<Key>,
        use_id: Option<Key>,
        arguments_digest: Option<Key>,
        argument_count: Option<u64>,
        writer: Key,
        sequence: i64,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    ConversationRow { id: Key, name: String }
);

record!(HealthRow { server: String, up: bool, at: Timestamp });

record!(ImportRow {
    importer: Key,
    log: Key,
    host: String,
    source: Key,
    stamp: Option<Key>,
    state: Option<Bytes>,
    problem: Option<String>,
});

record!(
    #[derive(Serialize, Deserialize)]
    ObservedRow {
        writer: Key,
        sequence: i64,
        source: Key,
        conversation: Key,
        kind: String,
        started: Timestamp,
        ended: Timestamp,
        surface: Key,
        model: String,
        host_tools: u64,
        rest: u64,
        counted: u64,
        compacted: bool,
        cache_voided: bool,
        input: Option<u64>,
        cache_read: Option<u64>,
        cache_write: Option<u64>,
        cache_write_1h: Option<u64>,
        output: Option<u64>,
        origin: Option<String>,
        standing: Option<u64>,
        fullness: Option<u64>,
        reader: Option<u32>,
        definitions_from: Option<String>,
        named: Option<bool>,
        unread_parts: Option<u64>,
        reply_id: Option<Key>,
        alias: Option<String>,
        predicted: Option<u64>,
        predicted_definitions: Option<u64>,
        predicted_texts: Option<u64>,
        predicted_host_tools: Option<u64>,
        predicted_host_calls: Option<u64>,
        system_changed: Option<bool>,
        #[serde(default, with = "long_text")]
        changed_servers: Option<Bytes>,
        #[serde(default, with = "long_text")]
        carried: Option<Bytes>,
        #[serde(default, with = "long_text")]
        calls: Option<Bytes>,
        fixed: Option<Key>,
        #[serde(default, with = "long_text")]
        texts: Option<Bytes>,
        #[serde(default, with = "long_text")]
        programs: Option<Bytes>,
        #[serde(default, with = "long_text")]
        reply: Option<Bytes>,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    FixedPartsRow { id: Key, #[serde(default, with = "long_text")] parts: Option<Bytes> }
);

record!(ReceiptRow { id: Key, book: Key, machine: Option<String>, follows: Option<Key> });

record!(PusherRow {
    book: Key,
    user_name: String,
    team: String,
    last_push: Timestamp,
    last_change: Timestamp
});

record!(
    #[derive(Serialize, Deserialize)]
    ServedRow {
        writer: Key,
        sequence: i64,
        at: Timestamp,
        source: Key,
        server_set: Key,
        surface: Option<Key>,
        loaded: Option<Key>,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    SourceRow {
        id: Key,
        host: String,
        tokenizer: String,
        turn_gap_ms: u64,
        conversation_idle_ms: u64,
        model: Option<String>,
        project: Option<String>,
        trial: Option<String>,
        arm: Option<String>,
        per_mille: Option<u32>,
        first_conversation: Option<Key>,
        drawn_start: Option<Key>,
        service: Option<String>,
        #[serde(skip)]
        book: Key,
        #[serde(skip)]
        team: Option<String>,
        #[serde(skip)]
        user_name: Option<String>,
        #[serde(skip)]
        machine: Option<String>,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    SurfaceRow {
        id: Key,
        mode: String,
        definitions: u64,
        instructions: u64,
        always_on: Option<u64>,
        /// Only `upgrade` reads these two.
        deferred: Option<u64>,
        search: Option<u64>,
        profile: Option<String>,
        host_defers: Option<bool>,
        filtering: Option<bool>,
        compact: Option<bool>,
        budget: Option<u64>,
        #[serde(skip)]
        shape: Option<Key>,
        base: Option<Key>,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    SurfaceFamilyRow {
        #[serde(skip)]
        surface: Key,
        family: String,
        ours: u64,
        theirs: u64,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    SurfaceServerRow {
        #[serde(skip)]
        surface: Key,
        server: String,
        instructions: u64,
        mode: Option<String>,
        when_listed: Option<u64>,
    }
);

record!(
    #[derive(Serialize, Deserialize)]
    SurfaceToolRow {
        #[serde(skip)]
        surface: Key,
        server: String,
        tool: String,
        enabled: bool,
        tokens: u64,
        size: Option<u64>,
        pinned: Option<bool>,
        read_only: Option<bool>,
        never_held: Option<bool>,
        own_budget: Option<u64>,
        whole: Option<u64>,
        compacted: Option<u64>,
        as_name: Option<u64>,
        as_call: Option<u64>,
        call_bytes: Option<u64>,
        required_count: Option<u64>,
        as_hit: Option<u64>,
        as_stub: Option<u64>,
        loaded_directly: Option<u64>,
    }
);

record!(TallyRow { writer: Key, name: String, subject: String, outcome: String, amount: u64 });

record!(
    #[derive(Serialize, Deserialize)]
    TargetRow { id: Key, server: String, kind: String, name: String }
);

/// Text that is stored as bytes, since PostgreSQL's would be clipped.
mod long_text {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Option<Bytes>, out: S) -> Result<S::Ok, S::Error> {
        bytes.as_deref().map(String::from_utf8_lossy).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Bytes>, D::Error> {
        Ok(Option::<String>::deserialize(input)?.map(Bytes::from))
    }
}
