//! A PostgreSQL connection that several replicas may open and migrate at once.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::place::Address;
use super::{Access, Engine, MOST_STATEMENTS, Result, Schema, StoreError, Value, Visit};

const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// For a statement of a proxy's, which has a spool or a caller to turn to, and for any other.
const APPEND_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(600);
/// Statements sent before their answers are awaited, and rows taken at once.
const PIPELINE: usize = 500;
/// Three names must fit one index entry, of 2,704 bytes at most.
const LONGEST_TEXT: usize = 800;

/// The callers are plain threads, so connections are driven from here.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub(super) struct Postgres {
    runtime: &'static Runtime,
    client: Client,
    connection: JoinHandle<()>,
    lock: i64,
    patience: Duration,
    statements: HashMap<String, Statement>,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let error_code = error.code().cloned();
        // The details of a database's error may quote a row.
        let text = match error.as_db_error() {
            Some(refusal) => refusal.message().to_owned(),
            None => format!("{:#}", anyhow::Error::from(error)),
        };
        let remedy = match error_code {
            Some(SqlState::INVALID_CATALOG_NAME) => "; create the database first",
            Some(SqlState::INSUFFICIENT_PRIVILEGE) => "; the role should own the database",
            Some(SqlState::READ_ONLY_SQL_TRANSACTION) => "; name the primary server, not a replica",
            // A pooler that hands each transaction to another connection loses statements and the search path.
            Some(
                SqlState::INVALID_SQL_STATEMENT_NAME
                | SqlState::DUPLICATE_PSTATEMENT
                | SqlState::UNDEFINED_TABLE,
            ) => "; behind a pooler such as PgBouncer, use its session mode",
            _ if text.contains("TLS") => "; see sslmode and sslrootcert",
            _ if text.contains("password") => "; check the URL, PGPASSWORD or ~/.pgpass",
            _ if text.contains("client certificate") => "; see sslcert and sslkey",
            _ => "",
        };
        Self::Postgres(text + remedy)
    }
}

async fn within<T>(
    patience: Duration,
    work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let silent = |_| StoreError::Postgres(format!("no answer within {} s", patience.as_secs()));
    Ok(tokio::time::timeout(patience, work).await.map_err(silent)??)
}

impl Postgres {
    pub(super) fn open(address: &Address, schema: &Schema) -> Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(|error| StoreError::Postgres(error.to_string()))?;
        let unusable = |error| StoreError::Postgres(format!("{error:#}"));
        let tls = address.trust.client(address.identity.as_ref()).map_err(unusable)?;
        let config = address.to_connect().map_err(unusable)?;
        let (client, connection) = runtime
            .block_on(within(CONNECT_PATIENCE, config.connect(MakeRustlsConnect::new(tls))))?;
        let connection = runtime.spawn(async { drop(connection.await) });
        let mut database = Self {
            runtime,
            client,
            connection,
            lock: schema.application_id,
            patience: APPEND_PATIENCE,
            statements: HashMap::new(),
        };
        // Compiling a query takes longer than running it, and a sum by conversation should not spill to disk.
        let settings = "SET jit = off; SET work_mem = '64MB'";
        database.run(&format!("SET search_path = {}; {settings}", schema.postgres_name))?;
        if !database.pending(schema)?.is_empty() {
            database.migrate(schema)?;
        }
        Ok(database)
    }

    fn pending(&mut self, schema: &Schema) -> Result<&'static [&'static str]> {
        let is_made = self.integer("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'format'", &[])? > 0;
        let version = if is_made { self.integer("SELECT version FROM format", &[])? } else { 0 };
        schema.pending(schema.postgres_migrations, version)
    }

    /// The version is read again under the lock: another replica may have been first.
    fn migrate(&mut self, schema: &Schema) -> Result<()> {
        self.begin(Access::Exclusive)?;
        // `IF NOT EXISTS` would need the right to create one even if an operator has made it.
        self.run(&format!(
            "DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{0}') THEN CREATE SCHEMA {0}; END IF; END $$;
             CREATE TABLE IF NOT EXISTS {0}.format (version BIGINT NOT NULL)",
            schema.postgres_name
        ))?;
        let version = self.integer("SELECT version FROM format", &[])?;
        for migration in schema.pending(schema.postgres_migrations, version)? {
            self.run(migration)?;
        }
        let version = schema.postgres_migrations.len();
        self.run(&format!("DELETE FROM format; INSERT INTO format VALUES ({version}); COMMIT"))
    }

    /// A connection that has failed is closed, so that nothing more waits for it.
    fn wait<T>(
        &self,
        work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.runtime.block_on(within(self.patience, work)).inspect_err(|_| self.connection.abort())
    }

    fn prepared(&mut self, sql: &str) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            if self.statements.len() == MOST_STATEMENTS {
                self.statements.clear();
            }
            self.statements.insert(sql.to_owned(), self.wait(self.client.prepare(sql))?);
        }
        Ok(self.statements[sql].clone())
    }
}

impl Engine for Postgres {
    fn begin(&mut self, access: Access) -> Result<()> {
        // A reader's statements may take long, but one whose BEGIN does has lost its server.
        self.patience =
            if matches!(access, Access::Exclusive) { PATIENCE } else { APPEND_PATIENCE };
        self.run(&match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".to_owned(),
            Access::Append => format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT pg_advisory_xact_lock_shared({})",
                self.lock
            ),
            Access::Exclusive => format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({})", self.lock),
        })?;
        self.patience = if matches!(access, Access::Append) { APPEND_PATIENCE } else { PATIENCE };
        Ok(())
    }

    fn run(&mut self, script: &str) -> Result<()> {
        self.wait(self.client.batch_execute(script))
    }

    /// The planner takes every source to have as many rows as the few that have most, and would read whole tables.
    fn prefer_indexes(&mut self) -> Result<()> {
        self.run("SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0")
    }

    fn execute(&mut self, sql: &str, each: &[Vec<Value>]) -> Result<u64> {
        let statement = self.prepared(sql)?;
        let send = |some: &[Vec<Value>]| {
            let sent =
                some.iter().map(|parameters| self.client.execute_raw(&statement, parameters));
            self.wait(try_join_all(sent)).map(|changed| changed.iter().sum::<u64>())
        };
        each.chunks(PIPELINE).map(send).sum()
    }

    fn query(&mut self, sql: &str, parameters: &[Value], visit: Visit) -> Result<()> {
        let statement = self.prepared(sql)?;
        let rows = self.wait(self.client.query_raw(&statement, parameters))?;
        let (mut batches, mut row) = (pin!(rows.ready_chunks(PIPELINE)), Vec::new());
        // `visit` may use another database, so it must not run inside the runtime.
        while let Some(batch) = self.wait(batches.next().map(Ok))? {
            for found in batch {
                let found = found?;
                row.clear();
                for (index, column) in found.columns().iter().enumerate() {
                    row.push(match *column.type_() {
                        Type::TEXT => found.try_get::<_, Option<&str>>(index)?.into(),
                        Type::FLOAT8 => found.try_get::<_, Option<f64>>(index)?.into(),
                        Type::BYTEA => {
                            found.try_get::<_, Option<Vec<u8>>>(index)?.map(Bytes::from).into()
                        }
                        _ => found.try_get::<_, Option<i64>>(index)?.into(),
                    });
                }
                visit(&mut row)?;
            }
        }
        Ok(())
    }

    fn is_current(&self) -> bool {
        !self.client.is_closed()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl ToSql for Value {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Integer(number) => out.extend_from_slice(&number.to_be_bytes()),
            Self::Real(bits) => out.extend_from_slice(&bits.to_be_bytes()),
            // A name that PostgreSQL refuses would hold up every event after it.
            Self::Text(text) => {
                let text = text.replace('\0', "\u{fffd}");
                out.extend_from_slice(&text.as_bytes()[..text.floor_char_boundary(LONGEST_TEXT)]);
            }
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::FLOAT8, Type::TEXT, Type::BYTEA].contains(kind)
    }

    to_sql_checked!();
}
