//! Starts and stops the binary.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::{Client, eventually};

/// The binary under test. `AGUI_GATEWAY_BIN` names another.
fn binary() -> PathBuf {
    let named = std::env::var_os("AGUI_GATEWAY_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_agui-gateway").into());
    std::path::absolute(named).unwrap()
}

/// Without these, `credentials` that find no other source would ask a cloud's link-local address.
const NO_METADATA_SERVICE: [(&str, &str); 3] =
    [("AWS_EC2_METADATA_DISABLED", "true"), ("NO_GCE_CHECK", "true"), ("AZURE_POD_IDENTITY_AUTHORITY_HOST", "off://")];

/// A folder with a configuration, and the command line to use it with.
pub struct Launch {
    folder: TempDir,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    ulimit: Option<String>,
}

impl Launch {
    /// The configuration is `gateway.toml` in the working folder, and the store is SQLite there unless it says otherwise.
    pub fn new(config: &str) -> Self {
        let launch =
            Self { folder: TempDir::new().unwrap(), arguments: Vec::new(), variables: Vec::new(), ulimit: None };
        if config.is_empty() { launch } else { launch.file("gateway.toml", config) }
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    /// Limits the process, with the arguments of the shell's `ulimit`. A file that is too large then fails the write.
    pub fn ulimit(self, arguments: &str) -> Self {
        Self { ulimit: Some(arguments.to_owned()), ..self }
    }

    /// Runs a subcommand to its end. Returns whether it succeeded, and all that it printed.
    pub async fn output(&self, arguments: &[&str]) -> (bool, String) {
        let output = tokio::process::Command::from(self.command()).args(arguments).output().await.unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    pub async fn start(self) -> Gateway {
        let (child, client, admin) = self.spawn().await;
        Gateway { launch: self, child, client, admin }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(binary());
        if let Some(arguments) = &self.ulimit {
            command = Command::new("/bin/sh");
            command.args(["-c", &format!(r#"trap '' XFSZ; ulimit {arguments}; exec "$0" "$@""#)]).arg(binary());
        }
        command.current_dir(&self.folder).env_clear().stdin(Stdio::null()).args(&self.arguments);
        command
            .envs([("AGUI_LISTEN", "127.0.0.1:0"), ("AGUI_ADMIN_LISTEN", "127.0.0.1:0")])
            .envs(NO_METADATA_SERVICE)
            .envs(self.variables.clone());
        command
    }

    async fn spawn(&self) -> (Child, Client, Client) {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut child = self.command().stdout(fs::File::create(self.path("out")).unwrap()).stderr(log).spawn().unwrap();
        eventually("the gateway listens", async || {
            assert!(child.try_wait().unwrap().is_none(), "the gateway exited: {}", self.read("log"));
            self.read("out").contains("try: ")
        })
        .await;
        let printed = self.read("out").replace("0.0.0.0", "127.0.0.1");
        let mut clients = printed.lines().filter_map(|line| Some(Client::new(line.split_once("listening on ")?.1)));
        (child, clients.next().unwrap(), clients.next().unwrap())
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

/// A running gateway. Used directly, it is an anonymous [`Client`].
pub struct Gateway {
    pub launch: Launch,
    child: Child,
    client: Client,
    admin: Client,
}

impl Gateway {
    pub async fn start(config: &str) -> Self {
        Launch::new(config).start().await
    }

    /// `kill -9`, then a new process on the same store. Clients made before this have the old port.
    pub async fn crash_and_restart(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        (self.child, self.client, self.admin) = self.launch.spawn().await;
    }

    /// The holder of the link that a gateway without `[auth]` prints.
    pub fn operator(&self) -> Client {
        self.with_token(self.launch.read("out").split_once("#token=").unwrap().1.lines().next().unwrap())
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status().unwrap().success()
        );
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the gateway exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    pub fn log(&self) -> String {
        self.launch.read("log")
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), async || self.log().contains(text)).await;
    }

    pub async fn metrics(&self) -> String {
        self.admin.get("/metrics").await.text
    }

    /// The sum of the series that `selector` picks: a metric's whole name, and optionally the start of its labels.
    /// It panics on a name that the gateway does not have, since reading that as 0 would end a wait at once.
    pub async fn metric(&self, selector: &str) -> f64 {
        let text = self.metrics().await;
        let name = series_name(selector);
        assert!(declared_series(&text).any(|declared| declared == name), "the gateway has no metric {name}");
        text.lines()
            .filter(|line| line.starts_with(selector) && series_name(line) == name)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// The most memory that the process has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        kibibytes.unwrap().parse::<usize>().unwrap() << 10
    }
}

fn series_name(line: &str) -> &str {
    line.split(['{', ' ']).next().unwrap()
}

/// The names that the `# TYPE` lines provide for.
fn declared_series(metrics: &str) -> impl Iterator<Item = String> {
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    // A family with no series has no such line, and this is the only one that does not start with series at zero.
    families.chain([("agui_store_latency_seconds", "histogram")]).flat_map(|(family, kind)| {
        let suffixes: &[&str] = match kind {
            "counter" => &["_total"],
            "histogram" => &["_count", "_sum", "_bucket"],
            _ => &[""],
        };
        suffixes.iter().map(move |suffix| format!("{family}{suffix}"))
    })
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- the end of the gateway's log ---\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}
