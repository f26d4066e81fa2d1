//! A store full of people, each with a signed-in client and an account at each of five upstreams.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use config::{Config, Login, Tokens};
use people::{Person, Session};
use serde_json::json;
use store::Store;
use upstream::AccountBook;

use crate::client;

pub const COUNT: usize = 10_000;
pub const ACCOUNTS: usize = 5;
/// As long as a JWT. GitHub's tokens have 40 characters, and Entra ID's about 2,000.
pub const TOKEN_LENGTH: usize = 1000;
const LASTS: Duration = Duration::from_hours(12);
const BATCH: usize = 500;

pub fn upstream_name(index: usize) -> String {
    format!("up-own{index}")
}

/// Sign-in, and the five upstreams, which are all `server`. It stands for the provider too, which is never asked.
pub fn settings(server: SocketAddr) -> String {
    let personal = format!("url = 'http://{server}/mcp'\noauth.per_caller = true");
    let upstream = |index| format!("[upstreams.{}]\n{personal}\n", upstream_name(index));
    let client = "client_id = 'bench'\nclient_secret = 'bench-client-secret'\ngroups.staff = ['bench']";
    let upstreams: String = (0..ACCOUNTS).map(upstream).collect();
    format!("[oauth]\nissuer = 'http://{server}'\njwks_url = 'http://{server}/jwks'\n{client}\n{upstreams}")
}

/// Fills the store of the gateway in `dir`, and returns each person's access token.
pub fn fill(dir: &Path, server: SocketAddr, count: usize) -> Result<Vec<String>> {
    let file = dir.join("people.toml");
    std::fs::write(&file, settings(server) + "[grants.bench]\nupstreams = ['*']\n")?;
    let config = Config::load(file)?;
    let store = Store::new(&config)?;
    let books: Vec<_> = config.upstreams.values().filter_map(|it| AccountBook::new(&config, it, &store)).collect();
    ensure!(books.len() == ACCOUNTS, "not every upstream takes people's accounts");
    let mut tokens = Vec::new();
    for first in (0..count).step_by(BATCH) {
        let (mut persons, mut sessions, mut accounts) = (Vec::new(), Vec::new(), Vec::new());
        for index in first..count.min(first + BATCH) {
            let person = person(index, server)?;
            let (id, session, token) = Session::synthetic(&person, LASTS)?;
            for book in &books {
                let account = book.signed_in(&person.subject, login(server, TOKEN_LENGTH));
                accounts.push((account.id(), account));
            }
            tokens.push(token.expose().to_owned());
            sessions.push((id, session));
            persons.push(person);
        }
        client::block_on(async {
            store.put_all(persons.iter().map(|person| (&*person.subject, person))).await?;
            store.put_all(sessions.iter().map(|(id, session)| (&**id, session))).await?;
            Ok(store.put_all(accounts.iter().map(|(id, account)| (&**id, account))).await?)
        })?;
    }
    Ok(tokens)
}

fn person(index: usize, provider: SocketAddr) -> Result<Person> {
    let groups = (0..9).map(|team| format!("team-{}", index % 50 + team)).chain(["staff".into()]).collect();
    let mut person = json!(Person::new(&format!("http://{provider}"), &format!("p{index}@example.com"), groups));
    // A real sign-in leaves the provider's refresh token, which takes room.
    person["login"] = json!(login(provider, 0));
    Ok(serde_json::from_value(person)?)
}

fn login(server: SocketAddr, access_length: usize) -> Login {
    let random = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let (now, url) = (SystemTime::now(), format!("http://{server}/mcp"));
    Login {
        id: random(43),
        servers: vec![url.clone()],
        resource: Some(url),
        issuer: format!("http://{server}"),
        token_url: format!("http://{server}/token"),
        client_id: random(36),
        client_secret: None,
        secret_in_body: false,
        tokens: Tokens {
            access: random(access_length),
            refresh: Some(random(TOKEN_LENGTH)),
            obtained: now,
            expires: Some(now + LASTS),
        },
    }
}
