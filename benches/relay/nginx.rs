//! The yardstick: nginx as a plain streaming proxy, with one worker and upstream keep-alive.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::support::process::{self, Process};

/// With `certificate`, the upstream is reached over TLS.
pub async fn start(upstream: SocketAddr, certificate: Option<&Path>) -> Result<(Process, SocketAddr)> {
    let pass = match certificate {
        Some(file) => format!(
            "https://mock; proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate {}",
            file.display()
        ),
        None => "http://mock".to_owned(),
    };
    let address = process::free_address()?;
    // Without a master, the one process is the worker. It logs a line for each request, as the gateway does for each run.
    let config = format!(
        "
        daemon off;
        master_process off;
        pid nginx.pid;
        events {{ worker_connections 8192; }}
        http {{
            access_log access.log;
            client_body_buffer_size 1m;
            client_body_temp_path body;
            proxy_temp_path proxy;
            fastcgi_temp_path fastcgi;
            scgi_temp_path scgi;
            uwsgi_temp_path uwsgi;
            keepalive_requests 1000000;
            upstream mock {{
                server {upstream};
                keepalive 256;
                keepalive_requests 1000000;
            }}
            server {{
                listen {address} backlog=4096;
                location / {{
                    proxy_pass {pass};
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                    proxy_buffering off;
                }}
            }}
        }}
        "
    );
    let folder = process::folder()?;
    std::fs::write(folder.path().join("nginx.conf"), config)?;
    let mut command = Command::new("nginx");
    command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
    Ok((Process::start(&mut command, folder, address).await?, address))
}
