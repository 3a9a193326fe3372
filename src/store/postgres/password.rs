//! The password of a URL that has none, from where libpq looks.

use std::path::{Path, PathBuf};

use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config, Error};

/// Looks for it anew for each connection, since a cloud's token in the file lasts only minutes.
pub(super) struct WithPassword {
    pub(super) file: Option<PathBuf>,
    pub(super) inner: Box<dyn Connect>,
}

impl Connect for WithPassword {
    fn connect(&self, config: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        let mut config = config.clone();
        if config.get_password().is_none()
            && let Some(password) = find(&config, self.file.as_deref())
        {
            config.password(password);
        }
        self.inner.connect(&config)
    }
}

fn find(config: &Config, file: Option<&Path>) -> Option<String> {
    std::env::var("PGPASSWORD").ok().filter(|password| !password.is_empty()).or_else(|| {
        let file = file.map(Path::to_owned).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
        in_file(&std::fs::read_to_string(file).ok()?, config)
    })
}

/// Each line is `host:port:database:user:password`, where `*` matches anything.
fn in_file(text: &str, config: &Config) -> Option<String> {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name,
        _ => "localhost",
    };
    let port = config.get_ports().first().unwrap_or(&5432).to_string();
    let user = config.get_user().unwrap_or_default();
    let wanted = [host, &port, config.get_dbname().unwrap_or(user), user];
    let matches = |line: &Vec<String>| line.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines.map(fields).filter(matches).find_map(|line| line.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
