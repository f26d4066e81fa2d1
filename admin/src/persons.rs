//! People as operators see them, and ending what one holds. The API, the console and the commands all come here.
//!
//! No type here has room for a token. Subjects, names, groups and clients' names are outside text.

use std::{collections::BTreeMap, sync::Arc};

use audit::{Field, Filter, Kind, Query, Row};
use gateway::Operator;
use jiff::Timestamp;
use people::{People, Person};
use serde::{Deserialize, Serialize};
use store::Record;
use upstream::{AccountSummary, StoredAccount};
use utoipa::ToSchema;

use crate::{Problem, auth::Role, console::params::is_found, human, problem::blocking, state::Admin};

const RECENT_CALLS: usize = 25;

/// Someone who has signed in.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PersonSummary {
    /// Their `actor` in the audit log.
    pub subject: String,
    pub name: Option<String>,
    /// `active`, or `lapsed` once the provider has refused to vouch for them. Nothing that they hold works then.
    pub status: String,
    /// At the console: `admin` or `viewer`.
    pub role: Option<String>,
    pub groups: Vec<String>,
    /// What those groups give them now.
    pub grants: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub first_sign_in: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_sign_in: Timestamp,
    /// When the provider last vouched for them and their groups.
    #[schema(value_type = String, format = DateTime)]
    pub confirmed: Timestamp,
}

/// A person with all that they hold.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PersonDetails {
    #[serde(flatten)]
    #[schema(inline)]
    pub person: PersonSummary,
    pub clients: Vec<SignedInClient>,
    pub keys: Vec<OwnKey>,
    pub accounts: Vec<ConnectedAccount>,
    /// The newest first. Null while the audit log cannot be read.
    pub recent_calls: Option<Vec<Row>>,
}

/// A client that a person has signed in with.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignedInClient {
    /// What the client calls itself.
    pub name: String,
    /// The host of its metadata document, which is all of it that was checked.
    pub publisher: Option<String>,
    /// The one endpoint that its tokens are good for: an upstream's name, or `_search`. Null for the whole gateway.
    pub endpoint: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub signed_in: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub refreshed: Timestamp,
}

/// A personal key.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OwnKey {
    pub name: String,
    /// Which of the owner's grants it may use. Null for all of them.
    pub grants: Option<Vec<String>>,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires: Timestamp,
}

/// A person's own account at an upstream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectedAccount {
    pub upstream: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// Whether it is a pasted token, and no sign-in.
    pub is_pasted: bool,
    /// Why it no longer works.
    pub ended: Option<String>,
}

/// What a sign-out ended.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignedOut {
    pub subject: String,
    pub clients: usize,
    pub keys: usize,
    pub accounts: usize,
}

impl SignedOut {
    /// Such as `1 client, 2 personal keys and 0 accounts`.
    pub fn ended(&self) -> String {
        let counts = [(self.clients, "client"), (self.keys, "personal key"), (self.accounts, "account")];
        let [clients, keys, accounts] = counts.map(|(count, noun)| human::count(count, noun));
        format!("{clients}, {keys} and {accounts}")
    }
}

impl PersonSummary {
    pub(crate) fn of(person: &Person, people: &People) -> Self {
        Self {
            subject: person.subject.clone(),
            name: person.name.clone(),
            status: if person.has_lapsed { "lapsed" } else { "active" }.into(),
            role: Role::of(person, people.settings()).map(|role| role.as_str().into()),
            groups: person.groups.clone(),
            grants: people.grants_of(person).iter().map(ToString::to_string).collect(),
            first_sign_in: person.first_sign_in,
            last_sign_in: person.last_sign_in,
            confirmed: person.confirmed,
        }
    }
}

impl Admin {
    /// In order of subject, those whose subject or name holds `typed`, or who have a group or a grant of that name.
    pub(crate) async fn find_people(&self, typed: &str) -> Result<Vec<Person>, Problem> {
        let (Some(people), typed) = (self.gateway.people(), typed.to_owned()) else { return Ok(Vec::new()) };
        // Opening thousands of records would hold up other requests.
        let find = move || {
            let mut all = people.list()?;
            all.retain(|person| {
                is_found(&typed, &[&person.subject, person.name.as_deref().unwrap_or_default()])
                    || person.groups.contains(&typed)
                    || people.grants_of(person).iter().any(|grant| ***grant == *typed)
            });
            Ok(all)
        };
        blocking(find).await
    }

    pub(crate) fn summaries(&self, found: &[Person]) -> Vec<PersonSummary> {
        let people = self.gateway.people();
        people.iter().flat_map(|people| found.iter().map(|person| PersonSummary::of(person, people))).collect()
    }

    pub(crate) async fn person_details(&self, subject: &str) -> Result<PersonDetails, Problem> {
        let people = self.people()?;
        self.gateway.store.catch_up().await?;
        let person = people.person(subject)?.ok_or_else(unknown)?;
        let (holdings, recent_calls) = tokio::join!(people.holdings(&person), self.recent_calls(subject));
        let holdings = holdings?;
        let clients = holdings.sessions.into_iter().map(|found| found.record).map(|session| SignedInClient {
            publisher: session.client.publisher(),
            name: session.client.name,
            endpoint: session.endpoint,
            signed_in: session.created,
            refreshed: session.refreshed,
        });
        let keys = holdings.keys.into_iter().map(|found| found.record).map(|key| OwnKey {
            name: key.name,
            grants: key.grants.map(|grants| grants.iter().map(ToString::to_string).collect()),
            created: key.created,
            expires: key.expires.min(key.created + people.settings().key_lifetime),
        });
        let accounts = StoredAccount::summaries(&self.gateway.store, subject).await?.into_iter();
        let accounts = accounts.map(|AccountSummary { upstream, since, is_pasted, ended }| ConnectedAccount {
            upstream,
            since,
            is_pasted,
            ended,
        });
        Ok(PersonDetails {
            person: PersonSummary::of(&person, &people),
            clients: clients.collect(),
            keys: keys.collect(),
            accounts: accounts.collect(),
            recent_calls,
        })
    }

    /// `None` while the audit log cannot be read.
    pub(crate) async fn recent_calls(&self, subject: &str) -> Option<Vec<Row>> {
        self.recent_calls_by(Field::Actor, subject).await
    }

    /// The same for the key or the actor of this name.
    pub(crate) async fn recent_calls_by(&self, field: Field, name: &str) -> Option<Vec<Row>> {
        let mut filter = Filter::default().with(field, name.replace('*', "?")).with(Field::Kind, Kind::Request.name());
        for method in ["tools/call", "resources/read", "prompts/get"] {
            filter = filter.with(Field::Method, method);
        }
        let mut rows = self.store.query(&Query { limit: RECENT_CALLS, ..filter.into() }).await.ok()?.items;
        // The filter is a pattern, which a subject with a `?` in it would widen to other people.
        rows.retain(|row| row.text(field) == Some(name));
        Some(rows)
    }

    /// Ends all that someone holds, and records it. Like a key's revocation, it goes through even if the caller stops
    /// waiting or the audit log is down.
    pub(crate) async fn sign_out(self: &Arc<Self>, by: Operator<'_>, subject: String) -> Result<SignedOut, Problem> {
        let (admin, actor, address) = (self.clone(), by.actor.to_owned(), by.address.to_owned());
        let task = async move {
            let failed = |error| Problem::unavailable(format_args!("the person is NOT signed out: {error}"));
            let mut removed = BTreeMap::<String, usize>::new();
            for kind in admin.people()?.sign_out(&subject).await.map_err(failed)? {
                *removed.entry(kind).or_default() += 1;
            }
            if removed.is_empty() {
                return Err(unknown());
            }
            let kinds = [people::Session::KIND, people::PersonalKey::KIND, StoredAccount::KIND];
            let [clients, keys, accounts] = kinds.map(|kind| removed.get(kind).copied().unwrap_or(0));
            let done = SignedOut { subject, clients, keys, accounts };
            let detail = format!("signed {} out, which ended {}", done.subject, done.ended());
            let by = Operator { actor: &actor, address: &address };
            let recorded = admin.gateway.changes.record(by, "people/sign-out", "", &detail).await;
            recorded.map_err(|error| {
                Problem::unavailable(format!("the person is signed out, but that was not recorded: {error}"))
            })?;
            Ok(done)
        };
        tokio::spawn(task).await.map_err(Problem::internal)?
    }

    fn people(&self) -> Result<Arc<People>, Problem> {
        self.gateway
            .people()
            .ok_or_else(|| Problem::not_found("nobody signs in to this gateway: `oauth.client_id` is not set"))
    }
}

/// The subject is not repeated, since it may be a token given by mistake.
fn unknown() -> Problem {
    Problem::not_found("nobody with that subject has signed in, or they have been signed out")
}
