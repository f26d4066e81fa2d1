//! An upstream that does what the test says and remembers what it was sent. It runs on the test's own runtime.

mod call;
mod defaults;
mod http;
mod stdio;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use super::{Era, eventually, meta_key};
use call::Frame;
pub use call::{Call, Seen};
pub use stdio::Child;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP. A reply is JSON, unless the script sends something before it.
    Json,
    /// Streamable HTTP, every reply an SSE stream.
    Sse,
    Stdio,
    /// The HTTP+SSE transport of 2024-11-05.
    OldSse,
}

impl Transport {
    /// Those that both eras have.
    pub const CURRENT: [Transport; 3] = [Transport::Json, Transport::Sse, Transport::Stdio];
}

/// The definition of a read-only tool that takes any arguments.
pub fn read_tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": any_arguments(), "annotations": {"readOnlyHint": true}})
}

pub fn write_tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": any_arguments()})
}

fn any_arguments() -> Value {
    json!({"type": "object", "additionalProperties": true})
}

type Script = Arc<dyn Fn(Call) -> BoxFuture<'static, ()> + Send + Sync>;
type Filter = Box<dyn Fn(&Seen) -> bool + Send + Sync>;

/// With no script, a mock does its era's handshake, lists its tools, and answers a call with the arguments' exact
/// bytes as text. A script replaces that for the messages it matches; the latest match wins.
///
/// ```ignore
/// let mock = Mock::builder(era).transport(Transport::Stdio).tool("build").on_call("build", |call| async move {
///     call.progress(1).await;
///     sleep_ms(20).await;
///     call.text("built").await;
/// });
/// ```
#[must_use]
pub struct MockBuilder(Server);

/// What a mock's connections share.
struct Server {
    era: Era,
    transport: Transport,
    /// Members of the result of `initialize` or `server/discover`.
    description: Value,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tools: Vec<Value>,
    scripts: Vec<(Filter, Script)>,
    seen: Vec<Seen>,
    sessions: HashSet<String>,
    listeners: Vec<Listener>,
    questions: HashMap<String, oneshot::Sender<Value>>,
    children: Vec<Child>,
    counter: u64,
}

/// A stream for messages that answer no request.
#[derive(Clone)]
struct Listener {
    out: mpsc::Sender<Frame>,
    session: Option<String>,
    subscription: Option<Value>,
}

impl Server {
    fn unique(&self, prefix: &str) -> String {
        let mut state = self.state.lock();
        state.counter += 1;
        format!("{prefix}-{}", state.counter)
    }

    fn script<F>(&self, filter: Filter, script: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.state.lock().scripts.push((filter, Arc::new(move |call| Box::pin(script(call)))));
    }

    /// Runs the script for a message, in a task of its own so that replies can overtake each other.
    fn dispatch(self: &Arc<Self>, seen: Seen, out: mpsc::Sender<Frame>) {
        let mut state = self.state.lock();
        if seen.method().is_empty()
            && let Some(asker) = seen.json["id"].as_str().and_then(|id| state.questions.remove(id))
        {
            return drop(asker.send(seen.json));
        }
        let script = state.scripts.iter().rfind(|(filter, _)| filter(&seen)).map(|(_, script)| script.clone());
        drop(state);
        let call = Call::new(self.clone(), seen, out);
        tokio::spawn(match script {
            Some(script) => script(call),
            None => Box::pin(async move { call.default().await }),
        });
    }
}

impl MockBuilder {
    pub fn transport(mut self, transport: Transport) -> Self {
        self.0.transport = transport;
        self
    }

    /// Sets a member of the handshake's result, such as `instructions` or `capabilities` (by default only tools).
    pub fn describe(mut self, member: &str, value: Value) -> Self {
        self.0.description[member] = value;
        self
    }

    /// Lists a read-only tool.
    pub fn tool(self, name: &str) -> Self {
        self.define(read_tool(name))
    }

    pub fn write_tool(self, name: &str) -> Self {
        self.define(write_tool(name))
    }

    /// Lists a tool with this definition.
    pub fn define(self, definition: Value) -> Self {
        self.0.state.lock().tools.push(definition);
        self
    }

    /// Scripts a method, or with `"*"` every message.
    pub fn on<F>(self, method: &str, script: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0.script(by_method(method), script);
        self
    }

    /// Scripts the calls of one tool. It does not list the tool.
    pub fn on_call<F>(self, tool: &str, script: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let tool = tool.to_owned();
        self.0.script(Box::new(move |seen| seen.method() == "tools/call" && seen.params()["name"] == *tool), script);
        self
    }

    /// Answers a method with a fixed result.
    pub fn answers(self, method: &str, result: Value) -> Self {
        self.on(method, move |call| {
            let result = result.clone();
            async move { call.result(result).await }
        })
    }

    pub fn start(self) -> Mock {
        let mock = Mock { server: Arc::new(self.0), port: bind(([127, 0, 0, 1], 0).into()), task: Mutex::new(None) };
        mock.resume();
        mock
    }
}

fn by_method(method: &str) -> Filter {
    let method = method.to_owned();
    Box::new(move |seen| method == "*" || seen.method() == method)
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

/// A running mock. Dropping it stops it.
pub struct Mock {
    server: Arc<Server>,
    /// Never listens. It keeps other tests off the port while the mock is stopped.
    port: TcpSocket,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Mock {
    pub fn builder(era: Era) -> MockBuilder {
        MockBuilder(Server {
            era,
            transport: Transport::Json,
            description: json!({"capabilities": {"tools": {"listChanged": true}}}),
            state: Mutex::default(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.local_addr().unwrap()
    }

    /// An HTTP mock serves every path alike.
    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address())
    }

    /// The command line of a stdio mock.
    pub fn command(&self) -> Vec<String> {
        stdio::command(self.address())
    }

    /// The settings of an upstream that is this mock.
    pub fn toml(&self) -> String {
        if self.server.transport != Transport::Stdio {
            return format!("url = '{}'", self.url());
        }
        let command = self.command();
        format!("command = {}\nargs = {}", json!(command[0]), json!(command[1..]))
    }

    /// What has arrived with this method, oldest first. `"*"` gives everything, GET and DELETE included.
    pub fn seen(&self, method: &str) -> Vec<Seen> {
        let filter = by_method(method);
        self.server.state.lock().seen.iter().filter(|seen| filter(seen)).cloned().collect()
    }

    pub fn calls(&self) -> Vec<Seen> {
        self.seen("tools/call")
    }

    /// Waits until at least `count` messages with this method have arrived.
    pub async fn wait_for(&self, method: &str, count: usize) -> Vec<Seen> {
        let enough = async || Some(self.seen(method)).filter(|seen| seen.len() >= count);
        eventually(&format!("{count} of {method} at the mock"), enough).await
    }

    /// Every process that a stdio mock has been started as.
    pub fn children(&self) -> Vec<Child> {
        self.server.state.lock().children.clone()
    }

    /// Like [`MockBuilder::on`], from now on.
    pub fn on<F>(&self, method: &str, script: impl Fn(Call) -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.server.script(by_method(method), script);
    }

    /// Changes the list and tells nobody: follow it with [`Mock::notify`].
    pub fn set_tools(&self, tools: Vec<Value>) {
        self.server.state.lock().tools = tools;
    }

    /// Waits until someone listens, then notifies every GET stream, legacy child and `subscriptions/listen`, whatever
    /// they asked for.
    pub async fn notify(&self, method: &str, params: Value) {
        self.broadcast(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    /// As [`Mock::notify`], with any message.
    pub async fn broadcast(&self, message: Value) {
        let listeners = eventually("a listener at the mock", async || {
            let mut state = self.server.state.lock();
            state.listeners.retain(|listener| !listener.out.is_closed());
            Some(state.listeners.clone()).filter(|listeners| !listeners.is_empty())
        });
        for listener in listeners.await {
            let mut message = message.clone();
            if let Some(id) = listener.subscription {
                message["params"]["_meta"][meta_key("subscriptionId")] = id;
            }
            let _ = listener.out.send(Frame::Message(message.to_string().into())).await;
        }
    }

    /// As after a restart: known session ids get 404, and open streams end.
    pub fn forget_sessions(&self) {
        let mut state = self.server.state.lock();
        state.sessions.clear();
        state.listeners.clear();
    }

    /// Breaks every connection and refuses new ones. A stdio mock's children exit, and new ones exit at once.
    pub async fn stop(&self) {
        let task = self.task.lock().take().expect("the mock is already stopped");
        task.abort();
        let _ = task.await;
        self.forget_sessions();
    }

    /// Serves again, on the same port.
    pub fn resume(&self) {
        let server = self.server.clone();
        let listener = bind(self.address()).listen(1024).unwrap();
        let previous = self.task.lock().replace(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                let _ = socket.set_nodelay(true);
                match server.transport {
                    Transport::Stdio => connections.spawn(stdio::serve(server.clone(), socket)),
                    _ => connections.spawn(http::serve(server.clone(), socket, number)),
                };
            }
        }));
        assert!(previous.is_none(), "the mock is already running");
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
        }
    }
}
