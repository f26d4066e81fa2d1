//! Keys by clients by calls.

use futures_util::{StreamExt, stream};

use crate::check::{
    Group,
    file::{DEFAULT_CLIENT, Expect, MatrixCall, Outcome},
    run::Run,
};

const AT_ONCE: usize = 16;

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let matrix = &run.list.matrix;
    let mut clients: Vec<_> = matrix.clients.iter().map(|client| &*client.value).collect();
    if clients.is_empty() {
        clients.push(DEFAULT_CLIENT);
    }
    let mut groups = Vec::new();
    for row in &matrix.calls {
        // Writes that are meant to run take turns.
        let (reads, turn) = (run.only_reads(&row.call.value).await, tokio::sync::Mutex::new(()));
        let cell = async |key: &str, client: &str, expect: &Expect| {
            let runs = matches!(expect.outcome, None | Some(Outcome::Ok | Outcome::ToolError));
            let _turn = if runs && !reads { Some(turn.lock().await) } else { None };
            let MatrixCall { call, args, .. } = row;
            run.check(format_args!("{key} as {client}"), async |log| {
                run.shared(key, client)?.call(run, log, &call.value, args).await?.judge(expect, Outcome::Ok)
            })
            .await
        };
        let cells = row.expect.iter().flat_map(|(key, expect)| clients.iter().map(move |client| (key, client, expect)));
        let checks = stream::iter(cells).map(|(key, client, expect)| cell(&key.value, client, expect));
        groups.push(run.group(&row.call.value, checks.buffered(AT_ONCE).collect().await));
    }
    groups
}
