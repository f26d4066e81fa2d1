//! nginx as a plain reverse proxy: the baseline that the gateway is compared with.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;

use crate::scenarios::Wire;
use crate::system::{self, Cores, Server, pinned};
use crate::tls;

/// nginx at its best: one process, kept-alive upstream connections, no log and no temporary files.
pub fn start(wire: Wire, mock: SocketAddr, dir: &Path, cores: Cores) -> Result<(Server, String)> {
    let [listen] = system::free_addresses()?;
    let temp =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;")).join(" ");
    let certificate =
        format!("ssl_protocols TLSv1.3; ssl_certificate {}; ssl_certificate_key {};", tls::CERT, tls::KEY);
    let (options, certificate) = match wire {
        Wire::Plain => ("", ""),
        Wire::Tls => ("ssl", &*certificate),
        Wire::Http2 => ("ssl http2", &*certificate),
    };
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr warn;
         events {{ worker_connections 16384; }}
         http {{
           access_log off; {temp}
           keepalive_requests 1000000000; keepalive_timeout 1h; client_max_body_size 16m; client_body_buffer_size 2m;
           upstream mock {{ server {mock}; keepalive 8192; keepalive_requests 1000000000; keepalive_timeout 1h; }}
           server {{
             listen {listen} {options} backlog=8192; {certificate}
             location / {{
               proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection '';
               proxy_buffers 32 64k; proxy_max_temp_file_size 0;
             }}
           }}
         }}"
    );
    std::fs::write(dir.join("nginx.conf"), config)?;
    let server = Server::spawn(
        pinned(cores.timed, "nginx").arg("-p").arg(dir).args(["-c", "nginx.conf"]),
        &dir.join("nginx.log"),
    )?;
    Ok((server.listening(listen)?, wire.url(listen)))
}
