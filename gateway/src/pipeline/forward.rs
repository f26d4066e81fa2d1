//! A request that goes to an upstream, from its admission to its answer.

use std::sync::Arc;

use mcp::Method;
use upstream::offload;

use super::{
    relay::{Call, Relay, Stores},
    results,
};
use crate::{
    admission::{Admission, Admitted, Ask, Entry, Request, RequestState, Waiter},
    answer::Refusal,
    chaos::Chaos,
    record::{Closed, UpstreamStats},
    web::{Reply, stages::end_of_stage},
};

pub(crate) struct Forwarder {
    pub admission: Arc<Admission>,
    pub chaos: Arc<Chaos>,
    pub stores: Stores,
}

impl Forwarder {
    pub(super) async fn forward(
        &self,
        request: &Request<'_>,
        method: Method,
        reply: &mut Reply<'_>,
    ) -> Result<Closed, Refusal> {
        let ask = Ask::of(request, method, &self.stores.tasks)?;
        // The client may cancel while the intent is being written.
        let session = request.session.zip(request.message.id());
        let mut in_flight = session.map(|(session, id)| self.stores.sessions.track(session.id, id));
        let mut progress = None;
        let admitted = match self.admission.enter(request, &ask, reply.headers(), "").await {
            Ok(Entry::Admitted(admitted)) => admitted,
            Ok(Entry::Held(hold)) => {
                let mut waiter = Waiter { reply, in_flight: in_flight.as_mut(), progress: &mut progress };
                match Box::pin(self.admission.hold(request, hold, &mut waiter)).await {
                    Ok(admitted) => admitted,
                    Err(rejection) => return Ok(Box::pin(results::reject(request, rejection)).await),
                }
            }
            Err(rejection) => return Ok(Box::pin(results::reject(request, rejection)).await),
        };
        let Admitted { permit, target, state, headers, row, counted, shares: _shares } = admitted;
        let hit = match state {
            Some(RequestState::Parked(_)) => None,
            _ => self.chaos.pick(target.selection(request.client.caller)).await,
        };
        let _struck = hit.is_some().then(|| self.chaos.struck.clone());
        let (fault, effect) = hit.map(|hit| ((hit.kind, hit.id), hit.effect)).unzip();

        let call = Call {
            request,
            target: &target,
            permit: &permit,
            admission: &self.admission,
            trace: row.trace(),
            masked: 0.into(),
            redacted: Default::default(),
        };
        let mut relay = Relay::new(&call, &self.stores, reply, in_flight, progress);
        let stop = relay.run(state, headers, effect).await;
        let time = Some(relay.started.elapsed());
        let status = relay.upstream_status;
        // A large response counts toward `max_buffered` again only once it is concluded, so it must not wait here.
        if !offload::is_away() {
            end_of_stage().await;
        }
        let response = stop.and_then(|stop| relay.conclude(stop, counted));
        drop(relay);
        let held = ask.approval.get().map(|approval| approval.waited).unwrap_or_default();
        let stats = UpstreamStats {
            time,
            status,
            fault,
            held,
            masked: call.masked.into_inner(),
            redacted: call.redacted.into_inner(),
        };
        Ok(row.close(stats, response))
    }
}
