//! The mock over stdio. The child is this test binary, run as a pipe between its standard streams and the test.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::{Era, Frame, Listener, Seen, Server};

const ADDRESS: &str = "RIG_PIPE_TO";

/// One process of a stdio mock.
#[derive(Clone, Debug)]
pub struct Child {
    pub pid: i32,
    /// Includes the little that `sh` and the rig add.
    pub env: BTreeMap<String, String>,
}

impl Child {
    /// True until the process has ended and been reaped.
    pub fn exists(&self) -> bool {
        rustix::process::test_kill_process(rustix::process::Pid::from_raw(self.pid).unwrap()).is_ok()
    }
}

pub(super) fn command(address: SocketAddr) -> Vec<String> {
    // The test harness prints to stdout, so the real one moves to descriptor 3.
    let entry = module_path!().split_once("::").unwrap().1;
    let script = format!(r#"{ADDRESS}={address} exec "$0" --ignored --exact {entry}::pipe 3>&1 >/dev/null"#);
    vec!["sh".into(), "-c".into(), script, std::env::current_exe().unwrap().display().to_string()]
}

#[test]
#[ignore = "not a test: the entry point of a stdio mock's child"]
fn pipe() {
    let Ok(address) = std::env::var(ADDRESS) else { return };
    let Ok(socket) = std::net::TcpStream::connect(address) else { std::process::exit(1) };
    let env: BTreeMap<_, _> = std::env::vars().collect();
    let hello = json!([std::process::id(), env]);
    let mut to_test = socket.try_clone().unwrap();
    to_test.set_nodelay(true).unwrap();
    to_test.write_all(format!("{hello}\n").as_bytes()).unwrap();
    std::thread::spawn(move || {
        copy(std::io::stdin(), &to_test);
        to_test.shutdown(Shutdown::Write)
    });
    copy(socket, std::fs::File::options().write(true).open("/dev/fd/3").unwrap());
    std::process::exit(0);
}

/// `io::copy` splices, which holds the pipe's lock while it waits for the socket and so blocks the pipe's reader.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..count]).is_ok()
    {}
}

pub(super) async fn serve(server: Arc<Server>, socket: TcpStream) {
    let (input, mut output) = socket.into_split();
    let mut lines = BufReader::new(input).split(b'\n');
    let Ok(Some(hello)) = lines.next_segment().await else { return };
    let (pid, env) = serde_json::from_slice(&hello).unwrap();
    let (out, mut frames) = mpsc::channel(1);
    let index = {
        let mut state = server.state.lock();
        state.children.push(Child { pid, env });
        state.children.len() - 1
    };
    let read = async {
        while let Ok(Some(line)) = lines.next_segment().await {
            let seen = Seen::new(line.into(), index);
            server.state.lock().seen.push(seen.clone());
            if server.era == Era::Legacy && seen.method() == "notifications/initialized" {
                server.state.lock().listeners.push(Listener { out: out.clone(), session: None, subscription: None });
            }
            server.dispatch(seen, out.clone());
        }
    };
    let write = async {
        loop {
            let bytes = match frames.recv().await? {
                Frame::Message(message) | Frame::Response(message) => [&message[..], b"\n"].concat().into(),
                Frame::Raw(bytes) => bytes,
                Frame::Head(..) => continue,
                Frame::Abort => return Some(()),
            };
            output.write_all(&bytes).await.ok()?;
        }
    };
    tokio::select! { _ = read => {}, _ = write => {} }
}
