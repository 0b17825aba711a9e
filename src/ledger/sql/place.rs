//! Where a database is: a file, or a PostgreSQL URL.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tokio_postgres::config::{Host, SslMode};

use super::password_file;
use super::tls::{Identity, Trust};

/// The settings of libpq's that the driver lacks. Each also has a variable, such as `PGSSLMODE`.
const OWN_SETTINGS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "passfile"];

#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Postgres(Arc<Address>),
}

pub struct Address {
    url: String,
    has_password: bool,
    password_file: Option<PathBuf>,
    config: tokio_postgres::Config,
    pub(super) trust: Trust,
    pub(super) identity: Option<Identity>,
}

impl Place {
    pub fn parse(named: &str) -> Result<Self> {
        match named.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                Ok(Self::Postgres(Arc::new(Address::parse(named)?)))
            }
            // As a file's name, a mistyped address would show its password.
            None if !["password=", "postgres:", "postgresql:"]
                .iter()
                .any(|it| named.contains(it)) =>
            {
                Ok(Self::File(std::path::absolute(named)?))
            }
            _ => bail!("a database is the path of a SQLite file, or a postgres:// URL"),
        }
    }

    /// For a child's environment. It may hold a password, which `Display` leaves out.
    pub fn in_full(&self) -> std::ffi::OsString {
        match self {
            Self::File(path) => path.into(),
            Self::Postgres(address) => address.url.clone().into(),
        }
    }

    /// For a command line, which other users of the machine can read.
    pub fn as_argument(&self) -> Result<String> {
        match self {
            Self::File(path) => Ok(path.display().to_string()),
            Self::Postgres(address) if address.has_password => bail!(
                "the ledger's URL holds a password, which must not go on a command line; pass it in PGPASSWORD"
            ),
            Self::Postgres(address) => Ok(address.url.clone()),
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::File(path) if !path.exists())
    }
}

impl Address {
    fn parse(url: &str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let is_ours =
            |pair: &&str| pair.split('=').next().is_some_and(|key| OWN_SETTINGS.contains(&key));
        let (ours, theirs): (Vec<_>, Vec<_>) = query.split('&').partition(is_ours);
        let ours = ours.join("&");
        let setting = |key: &str| {
            let given = url::form_urlencoded::parse(ours.as_bytes()).find(|(name, _)| name == key);
            let variable = || std::env::var(format!("PG{}", key.to_uppercase())).ok();
            given.map(|(_, value)| value.into_owned()).or_else(variable).filter(|it| !it.is_empty())
        };
        let file = |key: &str, usual: &str| {
            let usual = || Some(std::env::home_dir()?.join(usual)).filter(|path| path.exists());
            setting(key).map(PathBuf::from).or_else(usual)
        };
        let mut config: tokio_postgres::Config = format!("{base}?{}", theirs.join("&")).parse().map_err(|error| {
            anyhow!("{:#}; write the URL like postgres://USER@HOST/DATABASE, with special characters percent-encoded", anyhow::Error::from(error))
        })?;
        let has_password = config.get_password().is_some();
        if let (false, Ok(password)) = (has_password, std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let is_local = config.get_hostaddrs().iter().all(std::net::IpAddr::is_loopback)
            && config.get_hosts().iter().all(|host| match host {
                Host::Tcp(name) => crate::plumbing::addresses::names_loopback(name),
                #[cfg(unix)]
                Host::Unix(_) => true,
            });
        let root = setting("sslrootcert");
        let mode = setting("sslmode").unwrap_or_else(|| {
            if is_local && root.is_none() { "prefer" } else { "verify-full" }.to_owned()
        });
        let (mode, verifies) = match mode.as_str() {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, root.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => bail!("sslmode must be disable, prefer, require or verify-full"),
        };
        config.ssl_mode(mode);
        let trust = match root.filter(|root| root != "system") {
            _ if !verifies => Trust::Anyone,
            Some(path) => Trust::File(path.into()),
            None => Trust::System,
        };
        let key = file("sslkey", ".postgresql/postgresql.key");
        // One file may hold both.
        let identity = file("sslcert", ".postgresql/postgresql.crt").map(|certificate| Identity {
            key: key.unwrap_or_else(|| certificate.clone()),
            certificate,
        });
        let password_file = file("passfile", ".pgpass");
        Ok(Self { url: url.to_owned(), has_password, password_file, config, trust, identity })
    }

    /// The password file is read for each connection, since its passwords may be renewed.
    pub(super) fn to_connect(&self) -> Result<tokio_postgres::Config> {
        let mut config = self.config.clone();
        config.application_name(self.config.get_application_name().unwrap_or("ctxtax"));
        if let Some(path) = self.password_file.as_ref().filter(|_| config.get_password().is_none())
            && let Some(password) = password_file::look_up(path, &self.config)?
        {
            config.password(password);
        }
        Ok(config)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let config = match self {
            Self::File(path) => return path.display().fmt(out),
            Self::Postgres(address) => &address.config,
        };
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        let (port, database) = (
            config.get_ports().first().unwrap_or(&5432),
            config.get_dbname().or(config.get_user()),
        );
        write!(out, "postgres://{host}:{port}/{}", database.unwrap_or_default())
    }
}
