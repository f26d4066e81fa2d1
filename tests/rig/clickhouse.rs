//! A real ClickHouse, which a test starts and kills. `tests/interop/run clickhouse` runs the tests that need one.

use std::{net::TcpListener, process::Command};

use tempfile::TempDir;

use super::{Process, Request, until};

pub struct ClickHouse {
    process: Option<Process>,
    pub port: u16,
    data: TempDir,
}

impl ClickHouse {
    pub fn stopped() -> ClickHouse {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        ClickHouse { process: None, port, data: TempDir::new().unwrap() }
    }

    pub async fn start() -> ClickHouse {
        let mut server = Self::stopped();
        server.restart().await;
        server
    }

    /// What goes under `[audit.clickhouse]`, for one of the users of `clickhouse_server.py`.
    pub fn settings(&self, user: &str) -> String {
        format!("url = 'http://127.0.0.1:{}'\nuser = '{user}'\npassword = 'test'", self.port)
    }

    /// Kills it if it runs.
    pub async fn restart(&mut self) {
        let server = std::env::var("TOOLWEIR_TEST_CLICKHOUSE_SERVER").expect("TOOLWEIR_TEST_CLICKHOUSE_SERVER");
        let (python, script) = server.split_once(':').unwrap();
        let mut command = Command::new(python);
        command.args([script, "--port", &self.port.to_string(), "--password", "test", "--dir"]).arg(self.data.path());
        self.process = None;
        self.process = Some(Process::spawn(command));
        let ping = format!("http://127.0.0.1:{}/ping", self.port);
        until("ClickHouse", async || Request::get(&ping).try_send().await.is_ok()).await;
    }

    /// Runs statements that `;` separates, with every right, and returns what the last one printed.
    pub async fn sql(&self, statements: &str) -> String {
        let mut printed = String::new();
        for statement in statements.split(';').filter(|statement| !statement.trim().is_empty()) {
            printed = self.statement(statement).await;
        }
        printed
    }

    /// Runs one statement, which may have `;` in its texts.
    pub async fn statement(&self, statement: &str) -> String {
        let url = format!("http://127.0.0.1:{}/?user=gateway&password=test&async_insert=0", self.port);
        Request::new("POST", &url).body(statement.to_owned()).await.expect_status(200).body().trim().into()
    }
}
