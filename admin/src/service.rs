//! A gateway together with its admin listener.

use std::{fs::File, io, sync::Arc, thread};

use config::{Config, Watch};
use gateway::{Control, Server, StartError};
use tokio::{net::TcpListener, sync::oneshot};

use crate::{Endpoints, api, listener, state::Admin};

/// Store queries that may run at once. More wait their turn.
const QUERY_THREADS: usize = 8;

/// A gateway and its admin API, with both listeners bound. The admin API answers from the start.
pub struct Service {
    server: Server,
    admin: Arc<Admin>,
    /// Dropping it ends the admin thread.
    running: oneshot::Sender<()>,
    published: Option<(Endpoints, File)>,
}

impl Service {
    /// Starts both on `config`, which `watch` has loaded. A busy port fails before any upstream starts.
    pub fn start(watch: Watch, config: Config) -> Result<Self, StartError> {
        let (listener, address) = gateway::bind(config.admin.listen, "admin.listen")?;
        config.admin_token()?;
        let data_dir = config.server.data_dir.clone();
        let scheme = if config.admin.tls.is_some() { "https" } else { "http" };
        let server = Server::start(watch, config)?;
        let admin = Arc::new(Admin::new(server.control().clone(), (server.address(), address))?);
        let weak = Arc::downgrade(&admin);
        admin.gateway.inbox.set_console(move || weak.upgrade().map(|admin| admin.console_url()).unwrap_or_default());
        let running = spawn(listener, admin.clone(), &server).map_err(StartError::Threads)?;
        let published = admin.endpoints().publish(&data_dir);
        let published = published.inspect_err(|error| tracing::warn!(%error, "commands will need --admin-url")).ok();
        tracing::info!("MCP endpoint: {}", server.url());
        if let Some(people) = admin.gateway.people() {
            let site = people.site();
            tracing::info!(
                "people's page: {}; the provider must allow the redirect URI {}",
                site.url("/me"),
                site.url(crate::portal::CALLBACK)
            );
        }
        tracing::info!("admin API: {scheme}://{address}");
        if admin.console_people().is_some() {
            let url = admin.console_url();
            tracing::info!(
                "console: {url}/; the provider must allow the redirect URI {url}{}",
                crate::console::CALLBACK
            );
        }
        Ok(Self { server, admin, running, published })
    }

    /// The gateway that this serves, for a caller in the same process.
    pub fn gateway(&self) -> &Arc<Control> {
        &self.admin.gateway
    }

    /// The URLs of both listeners, with the ports that they got.
    pub fn endpoints(&self) -> Endpoints {
        self.admin.endpoints()
    }

    /// A URL that signs its first visitor in to the console as admin, if one comes within 15 minutes.
    pub fn sign_in_link(&self) -> Result<config::Secret, crate::Problem> {
        self.admin.sign_in_link()
    }

    /// As [`Server::run`]. The admin API answers until the gateway has stopped.
    pub async fn run(self, stop: impl AsyncFnMut()) {
        let data_dir = self.admin.gateway.config().server.data_dir.clone();
        tokio::select! {
            () = self.server.run(stop) => {}
            () = Endpoints::keep_published(&self.admin, &data_dir, self.published) => {}
        }
        drop(self.running);
    }
}

/// Starts the admin thread. It has a runtime of its own, so that a large answer delays neither calls nor the
/// supervision of upstreams.
fn spawn(listener: TcpListener, admin: Arc<Admin>, server: &Server) -> io::Result<oneshot::Sender<()>> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_name("admin-query").max_blocking_threads(QUERY_THREADS).build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener.into_std()?)?
    };
    server.serve_portal(crate::portal::handler(admin.clone(), runtime.handle().clone()));
    let (running, stopped) = oneshot::channel();
    thread::Builder::new().name("admin".into()).spawn(move || {
        runtime.spawn(listener::serve(listener, admin.gateway.clone(), api::router(admin)));
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    })?;
    Ok(running)
}
