//! Where OpenCode keeps sessions: in SQLite, or in early versions as a JSON file for each row.
//!
//! The database also holds credentials. Only `session`, `message` and `part` are read.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags};

use crate::account::Key;
use crate::mcp::protocol::Json;
use crate::sources::logs::{READERS_VERSION, find};

pub(in crate::sources::logs) enum Storage {
    Database(Connection),
    Folder(PathBuf),
}

pub(in crate::sources::logs) struct StoredSession {
    pub id: String,
    pub parent: Option<String>,
    pub folder: String,
    /// In milliseconds.
    pub created: i64,
    /// It changes whenever the session does.
    pub stamp: Key,
}

/// A message or a part of one.
pub(in crate::sources::logs) struct Stored {
    pub id: String,
    pub data: Json,
}

const SESSIONS: &str = "
    SELECT id, parent_id, directory, time_created, time_updated,
           (SELECT count(*) || ' ' || total(time_updated) FROM message WHERE session_id = session.id),
           (SELECT count(*) || ' ' || total(time_updated) FROM part WHERE session_id = session.id)
    FROM session";

impl Storage {
    pub(in crate::sources::logs) fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        // Without a write-ahead log no host has it open, and SQLite would make one to read it.
        let mut address =
            url::Url::from_file_path(path).ok().context("its path is not absolute")?;
        address.set_query(Some(if find::write_ahead_log(path).exists() {
            "mode=ro"
        } else {
            "immutable=1"
        }));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(address.as_str(), flags)?;
        // One snapshot, while the host goes on writing.
        connection.execute_batch("BEGIN")?;
        Ok(Self::Database(connection))
    }

    /// Whether OpenCode 2 has written sessions, in tables that are not read.
    pub(in crate::sources::logs) fn has_newer_sessions(&self) -> bool {
        matches!(self, Self::Database(database) if database.query_row("SELECT 1 FROM session_v2", [], |_| Ok(())).is_ok())
    }

    pub(in crate::sources::logs) fn sessions(&self) -> Result<Vec<StoredSession>> {
        match self {
            Self::Database(database) => {
                let mut statement = database.prepare(SESSIONS)?;
                let rows = statement.query_map([], |row| {
                    let changes: (i64, String, String) = (row.get(4)?, row.get(5)?, row.get(6)?);
                    let (id, parent, folder, created) =
                        (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
                    Ok(StoredSession {
                        id,
                        parent,
                        folder,
                        created,
                        stamp: Key::of(&(changes, READERS_VERSION)),
                    })
                })?;
                Ok(rows.collect::<Result<_, _>>()?)
            }
            Self::Folder(folder) => {
                let projects = folder.join("session").read_dir()?.flatten();
                let session = |Stored { id, data }| StoredSession {
                    parent: data.string("parentID"),
                    folder: data.string("directory").unwrap_or_default(),
                    created: data.at(&["time", "created"]).and_then(|it| it.decode()).unwrap_or(0),
                    stamp: Key::of(&(data, find::stamp(&folder.join("message").join(&id)))),
                    id,
                };
                Ok(projects.flat_map(|project| files_in(&project.path())).map(session).collect())
            }
        }
    }

    /// In order.
    pub(in crate::sources::logs) fn messages(&self, session: &str) -> Result<Vec<Stored>> {
        match self {
            Self::Database(database) => select(
                database,
                "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id",
                session,
            ),
            Self::Folder(folder) => Ok(files_in(&folder.join("message").join(session))),
        }
    }

    pub(in crate::sources::logs) fn parts(&self, message: &str) -> Result<Vec<Stored>> {
        match self {
            Self::Database(database) => select(
                database,
                "SELECT id, data FROM part WHERE message_id = ? ORDER BY id",
                message,
            ),
            Self::Folder(folder) => Ok(files_in(&folder.join("part").join(message))),
        }
    }
}

fn select(database: &Connection, sql: &str, owner: &str) -> Result<Vec<Stored>> {
    let mut statement = database.prepare_cached(sql)?;
    let rows = statement.query_map([owner], |row| {
        Ok(Stored {
            id: row.get(0)?,
            data: Json::parse(row.get_ref(1)?.as_bytes()?.to_vec()).unwrap_or(Json::NULL),
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// By id, which is the order in which they were made.
fn files_in(folder: &Path) -> Vec<Stored> {
    let read = |path: PathBuf| {
        let data = Json::parse(crate::plumbing::files::read_text(&path).ok()?).ok()?;
        Some(Stored { id: path.file_stem()?.to_str()?.to_owned(), data })
    };
    let mut all: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| read(it.path()))
        .collect();
    all.sort_by(|one, other| one.id.cmp(&other.id));
    all
}
