//! `user` and `vhost`, over the management API.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plainsail::http::{Method, StatusCode};
use plainsail_queue::client::{Client, Error};
use serde_json::{Value, json};

use crate::cli::{listing, output};

#[derive(clap::Args)]
pub struct User {
    #[command(subcommand)]
    action: UserAction,
}

#[derive(clap::Subcommand)]
enum UserAction {
    /// List the users
    List,
    /// Add a user; the password is asked for, or read from standard input
    Add {
        name: String,
        /// For the management API: management, policymaker, monitoring or administrator
        #[arg(long, value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
    },
    /// Change a user's password, which is read in the same way
    Password { name: String },
    /// Replace a user's tags
    Tags {
        name: String,
        #[arg(value_delimiter = ',', value_parser = TAGS)]
        tags: Vec<String>,
    },
    /// Delete a user, and close its connections
    Delete { name: String },
    /// Let a user into a virtual host. Each pattern is a regular expression for names
    Grant {
        name: String,
        #[arg(default_value = "/")]
        vhost: String,
        /// What it may declare and delete
        #[arg(long, value_name = "PATTERN", default_value = ".*")]
        configure: String,
        /// What it may publish, push and bind to
        #[arg(long, value_name = "PATTERN", default_value = ".*")]
        write: String,
        /// What it may consume, pull, purge and bind from
        #[arg(long, value_name = "PATTERN", default_value = ".*")]
        read: String,
    },
    /// Shut a user out of a virtual host
    Revoke {
        name: String,
        #[arg(default_value = "/")]
        vhost: String,
    },
    /// List who may do what
    Permissions,
}

const TAGS: [&str; 5] =
    ["management", "policymaker", "monitoring", "administrator", "impersonator"];

#[derive(clap::Args)]
pub struct Vhost {
    #[command(subcommand)]
    action: VhostAction,
}

#[derive(clap::Subcommand)]
enum VhostAction {
    /// List the virtual hosts
    List,
    /// Add a virtual host, in which you get every permission
    Add {
        name: String,
        /// For durable queues that ask for no type
        #[arg(long, value_parser = ["classic", "quorum", "stream"], default_value = "classic")]
        default_queue_type: String,
    },
    /// Delete a virtual host with all that is in it
    Delete {
        name: String,
        /// Even if it has messages
        #[arg(long)]
        force: bool,
    },
    /// Keep a virtual host from being deleted
    Protect { name: String },
    /// Let it be deleted again
    Unprotect { name: String },
}

pub fn path(kind: &str, names: &[&str]) -> String {
    let escaped =
        names.iter().map(|name| format!("/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)));
    format!("{kind}{}", escaped.collect::<String>())
}

fn get(client: &Client, path: &str) -> Result<Value> {
    Ok(client.manage(Method::GET, path, b"")?)
}

fn put(client: &Client, path: &str, body: Value) -> Result<()> {
    Ok(client.manage(Method::PUT, path, body.to_string().as_bytes()).map(drop)?)
}

fn delete(client: &Client, path: &str) -> Result<()> {
    Ok(client.manage(Method::DELETE, path, b"").map(drop)?)
}

fn ensure_new(client: &Client, kind: &str, name: &str) -> Result<String> {
    let path = path(&format!("{kind}s"), &[name]);
    match client.manage(Method::GET, &path, b"") {
        Err(Error::Refused(refusal)) if refusal.status() == StatusCode::NOT_FOUND => Ok(path),
        Err(error) => Err(error.into()),
        Ok(_) => bail!("{kind} {name:?} exists already"),
    }
}

fn existing_user(client: &Client, name: &str) -> Result<String> {
    let path = path("users", &[name]);
    get(client, &path).map(|_| path)
}

/// Never from an argument, which other users of the machine could see.
fn read_password() -> Result<String> {
    let line = plainsail::blocking(|| match io::stdin().is_terminal() {
        true => rpassword::prompt_password("Password: "),
        false => io::stdin().lines().next().unwrap_or(Ok(String::new())),
    })??;
    let password = line.trim_start_matches('\u{feff}');
    ensure!(!password.is_empty(), "the password is empty");
    Ok(password.into())
}

fn list<const N: usize>(client: &Client, path: &str, columns: [&str; N], json: bool) -> Result<()> {
    let rows = get(client, &format!("{path}?columns={}", columns.join(",")))?;
    let rows = rows.as_array().into_iter().flatten();
    if json {
        return output::lines(rows.map(output::json));
    }
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let cell = |value: &Value| match value {
        Value::Array(items) => items.iter().map(show).collect::<Vec<_>>().join(","),
        single => show(single),
    };
    let head = columns.map(str::to_uppercase);
    let cells = rows.map(|row| columns.map(|column| cell(&row[column])));
    output::lines(listing::table(head.each_ref().map(String::as_str), cells))
}

impl User {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        match self.action {
            UserAction::List => list(client, "users", ["name", "tags"], json),
            UserAction::Add { name, tags } => {
                let path = ensure_new(client, "user", &name)?;
                put(client, &path, json!({"password": read_password()?, "tags": tags}))
            }
            UserAction::Password { name } => {
                put(client, &existing_user(client, &name)?, json!({"password": read_password()?}))
            }
            UserAction::Tags { name, tags } => {
                put(client, &existing_user(client, &name)?, json!({"tags": tags}))
            }
            UserAction::Delete { name } => delete(client, &path("users", &[&name])),
            UserAction::Grant { name, vhost, configure, write, read } => {
                let grant = json!({"configure": configure, "write": write, "read": read});
                put(client, &path("permissions", &[&vhost, &name]), grant)
            }
            UserAction::Revoke { name, vhost } => {
                delete(client, &path("permissions", &[&vhost, &name]))
            }
            UserAction::Permissions => {
                list(client, "permissions", ["user", "vhost", "configure", "write", "read"], json)
            }
        }
    }
}

impl Vhost {
    pub fn run(self, client: &Client, json: bool) -> Result<()> {
        match self.action {
            VhostAction::List => {
                list(client, "vhosts", ["name", "messages", "default_queue_type"], json)
            }
            VhostAction::Add { name, default_queue_type } => put(
                client,
                &ensure_new(client, "vhost", &name)?,
                json!({"default_queue_type": default_queue_type}),
            ),
            VhostAction::Protect { name } => {
                let path = path("vhosts", &[&name, "deletion", "protection"]);
                Ok(client.manage(Method::POST, &path, b"").map(drop)?)
            }
            VhostAction::Unprotect { name } => {
                delete(client, &path("vhosts", &[&name, "deletion", "protection"]))
            }
            VhostAction::Delete { name, force } => {
                let path = path("vhosts", &[&name]);
                let found = get(client, &path)?;
                let count: u64 = ["messages", "messages_delayed", "messages_waitlisted"]
                    .iter()
                    .filter_map(|key| found[key].as_u64())
                    .sum();
                let messages = output::count_of_messages(count as usize);
                ensure!(
                    force || count == 0,
                    "vhost {name:?} has {messages}; --force deletes them with it"
                );
                delete(client, &path)
            }
        }
    }
}
