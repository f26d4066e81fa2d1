//! The access matrix: makes each call with each key and each client profile.

use futures_util::{StreamExt, stream};

use crate::check::{
    Group,
    file::{DEFAULT_CLIENT, Expect, MatrixCall, Outcome},
    run::Run,
};

const CONCURRENCY: usize = 16;

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let matrix = &run.list.matrix;
    let mut clients: Vec<_> = matrix.clients.iter().map(|client| &*client.value).collect();
    if clients.is_empty() {
        clients.push(DEFAULT_CLIENT);
    }
    let mut groups = Vec::new();
    for row in &matrix.calls {
        // Writes that are expected to reach the server run one at a time.
        let reads = run.is_read_only(&row.call.value).await;
        let write_lock = tokio::sync::Mutex::new(());
        let cell = async |key: &str, client: &str, expect: &Expect| {
            let runs = matches!(expect.outcome, None | Some(Outcome::Ok | Outcome::ToolError));
            let _guard = if runs && !reads { Some(write_lock.lock().await) } else { None };
            let MatrixCall { call, args, .. } = row;
            run.check(format_args!("{key} as {client}"), async |log| {
                run.connection(key, client)?.call(run, log, &call.value, args).await?.judge(expect, Outcome::Ok)
            })
            .await
        };
        let cells = row.expect.iter().flat_map(|(key, expect)| clients.iter().map(move |client| (key, client, expect)));
        let checks = stream::iter(cells).map(|(key, client, expect)| cell(&key.value, client, expect));
        groups.push(run.group(&row.call.value, checks.buffered(CONCURRENCY).collect().await));
    }
    groups
}
