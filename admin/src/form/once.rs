//! A form that is sent twice, as by a double click or a proxy's retry, acts once and gets the same answer both times.
//!
//! Each page's forms carry its [`page_id`] as `once`. The same values from the same page are the same submission.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Extension,
    response::{IntoResponse, Redirect, Response},
};
use config::KeyHash;
use http::header;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::Record;

use super::{Notice, Sender, notice::LIFETIME};
use crate::{
    Problem,
    console::{page_request::text, params::Params},
    state::Admin,
};

/// How long a repeat waits for another replica to finish the first.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn page_id() -> Result<String, Problem> {
    Ok(config::generate_secret("").map_err(Problem::internal)?.expose().into())
}

/// The answer to a submission that acted. One that was refused is not kept, so that it can be tried again.
#[derive(Clone, Serialize, Deserialize)]
struct Outcome {
    location: String,
    notice: Option<Notice>,
    subject: String,
    expires: Timestamp,
}

impl Record for Outcome {
    const KIND: &'static str = "form-outcome";

    fn owner(&self) -> &str {
        &self.subject
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Outcome {
    fn of(response: &Response, sender: &Sender) -> Option<Self> {
        // Signing out is no change to repeat, and its cookie must reach the browser.
        let is_change = !response.headers().contains_key(header::SET_COOKIE);
        Some(Self {
            location: text(response.headers(), "location").filter(|_| is_change)?.into(),
            notice: response.extensions().get().cloned(),
            subject: sender.subject.clone().unwrap_or_default(),
            expires: Timestamp::now() + LIFETIME,
        })
    }

    fn repeat(&self) -> Response {
        let notice = self.notice.clone().map(|mut notice| {
            notice.text += "\nThe form was sent more than once, and acted only the first time.";
            Extension(notice)
        });
        (notice, Redirect::to(&self.location)).into_response()
    }
}

/// Whoever holds its lock is the one to act.
type Turn = Arc<tokio::sync::Mutex<Option<Outcome>>>;

#[derive(Default)]
pub(super) struct Submissions(Mutex<HashMap<KeyHash, Turn>>);

/// Answers the `form` that was sent to `path` with `act`, unless it has acted already. A [`Notice`] in the answer is
/// kept for the sender's next page.
pub(crate) async fn act_once(
    admin: &Arc<Admin>,
    sender: Sender,
    (path, form): (&str, &Params),
    act: impl Future<Output = Response> + Send + 'static,
) -> Response {
    // A test changes nothing, and should end when its sender stops waiting.
    if form.has("action", "test") {
        return act.await;
    }
    let id = form.find("once").map(|_| KeyHash::of(format!("{} {}", sender.session, form.at(path))));
    let admin = admin.clone();
    let task = async move {
        let mut response = match id {
            Some(id) => in_turn(&admin, &sender, id, act).await,
            None => act.await,
        };
        if let Some(notice) = response.extensions_mut().remove::<Notice>() {
            admin.forms.notices.leave(&admin.gateway.store, &sender, notice).await;
        }
        response
    };
    // A browser drops its first request when it sends the second, and the first must still finish.
    tokio::spawn(task).await.unwrap_or_else(|error| Problem::internal(error).into_response())
}

async fn in_turn(admin: &Arc<Admin>, sender: &Sender, id: KeyHash, act: impl Future<Output = Response>) -> Response {
    let turn = admin.forms.submissions.0.lock().entry(id).or_default().clone();
    let mut outcome = turn.lock().await;
    let (response, keep) = match &*outcome {
        Some(outcome) => (outcome.repeat(), Duration::ZERO),
        None => {
            let response;
            (response, *outcome) = among_replicas(admin, sender, id, act).await;
            (response, if outcome.is_some() { LIFETIME } else { Duration::ZERO })
        }
    };
    drop(outcome);
    let admin = admin.clone();
    tokio::spawn(async move {
        tokio::time::sleep(keep).await;
        let mut submissions = admin.forms.submissions.0.lock();
        drop(turn);
        if submissions.get(&id).is_some_and(|turn| Arc::strong_count(turn) == 1) {
            submissions.remove(&id);
        }
    });
    response
}

/// A person's repeat may reach another replica, so replicas take turns through the store. While that is down, each
/// answers for itself.
async fn among_replicas(
    admin: &Admin,
    sender: &Sender,
    id: KeyHash,
    act: impl Future<Output = Response>,
) -> (Response, Option<Outcome>) {
    let (store, id) = (&admin.gateway.store, id.to_string());
    let is_shared = sender.subject.is_some() && admin.gateway.config().store.url.is_some();
    let lease = match if is_shared { store.lease(&id, PATIENCE).await.ok() } else { None } {
        Some(None) => {
            let problem = Problem::conflict("this form was sent before, and is still being worked on");
            return (problem.into_response(), None);
        }
        lease => lease.flatten(),
    };
    if lease.is_some()
        && let Ok(Some(earlier)) = store.get::<Outcome>(&id).await
    {
        return (earlier.record.repeat(), None);
    }
    let response = act.await;
    let outcome = Outcome::of(&response, sender);
    if let Some(outcome) = outcome.as_ref().filter(|_| lease.is_some())
        && let Err(error) = store.put(&id, outcome).await
    {
        tracing::warn!(%error, "other replicas could not be told that a form has acted");
    }
    (response, outcome)
}
