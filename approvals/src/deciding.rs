//! An approver's side: reading requests, and deciding one.

use config::Config;
use jiff::Timestamp;
use policy::manifest::visible;
use store::{Stored, Version};

use crate::{Approvals, Decider, Decision, Details, Error, Id, Request, State};

pub(crate) const MAX_REASON: usize = 500;

/// A decision that its maker is entitled to, and that is not stored yet. Its audit row goes in between.
pub struct Ruling {
    /// As it will be.
    pub request: Request,
    version: Version,
}

impl Approvals {
    /// All that have not expired, oldest first.
    pub async fn requests(&self) -> Result<Vec<Request>, Error> {
        self.store.catch_up().await?;
        let mut requests: Vec<Request> = self.store.peek_all()?.into_iter().map(|found| found.record).collect();
        requests.sort_unstable_by(|a, b| (a.created, a.id.as_str()).cmp(&(b.created, b.id.as_str())));
        Ok(requests)
    }

    pub async fn request(&self, id: &str) -> Result<Request, Error> {
        Ok(self.stored(id).await?.record)
    }

    /// `None` once the request has been rejected or used.
    pub async fn details(&self, request: &Request) -> Result<Option<Details>, Error> {
        Ok(self.store.get(request.id.as_str()).await?.map(|found| found.record))
    }

    async fn stored(&self, id: &str) -> Result<Stored<Request>, Error> {
        let id = Id::parse(id).ok_or(Error::NotFound)?;
        self.store.get::<Request>(id.slot()).await?.filter(|found| found.record.id == id).ok_or(Error::NotFound)
    }

    /// Checks that `by` may approve or reject the request. An approval that is not used yet can still be rejected.
    pub async fn rule(
        &self,
        id: &str,
        by: Decider<'_>,
        approves: bool,
        reason: &str,
        config: &Config,
    ) -> Result<Ruling, Error> {
        let Stored { record: request, version, .. } = self.stored(id).await?;
        if !by.may_see(&request, config) {
            return Err(Error::NotFound);
        }
        let decision = Decision { by: by.name().into(), time: Timestamp::now(), reason: one_line(reason)? };
        let expires = decision.time + config.approvals.expires;
        let state = match (&request.state, approves) {
            (State::Pending, true) => State::Approved(decision, by.may_approve(&request, config)?),
            (State::Pending | State::Approved(..), false) => State::Rejected(decision),
            (state, _) => return Err(Error::Settled(state.name())),
        };
        Ok(Ruling { request: Request { state, expires, ..request }, version })
    }

    /// Stores the decision, unless someone else was first.
    pub async fn enact(&self, Ruling { request, version }: Ruling) -> Result<Request, Error> {
        let is_approved = matches!(request.state, State::Approved(..));
        if is_approved {
            let details = self.store.get::<Details>(request.id.as_str()).await?.ok_or(Error::Settled("decided"))?;
            let kept = Details { expires: request.expires, ..details.record };
            self.store.put_if(request.id.as_str(), &kept, Some(details.version)).await?;
        }
        if self.store.put_if(request.id.slot(), &request, Some(version)).await?.is_none() {
            return Err(Error::Settled(self.request(request.id.as_str()).await?.state.name()));
        }
        if !is_approved {
            self.forget_details(&request.id);
        }
        Ok(request)
    }
}

fn one_line(reason: &str) -> Result<Option<String>, Error> {
    let line = reason.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() > MAX_REASON {
        return Err(Error::LongReason);
    }
    Ok((!line.is_empty()).then(|| visible(&line).into()))
}
