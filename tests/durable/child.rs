//! Running part of a test in another process, which the test can kill.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child as Process, ChildStdout, Command, Stdio};

const FOLDER: &str = "LEVERET_TEST_CHILD_FOLDER";
const MARK: &str = "child says: ";

/// The storage folder, if this process is the child of the test that asks.
pub fn folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// Tells the parent, in one write that is done when this returns.
pub fn say(words: std::fmt::Arguments<'_>) {
    if std::io::stdout().write_all(format!("{MARK}{words}\n").as_bytes()).is_err() {
        std::process::exit(1);
    }
}

/// Waits to be killed, or for the parent to go.
pub fn linger() -> ! {
    _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(1)
}

/// The current test, run again as a child.
pub struct Child {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Child {
    pub fn spawn(folder: &Path) -> Self {
        Self::spawn_by(Command::new(std::env::current_exe().unwrap()), folder)
    }

    /// `limit` is the arguments for the shell's `ulimit`. It counts `-f` in 512 bytes, and `-d` in KiB.
    #[cfg(unix)]
    pub fn spawn_with_limit(folder: &Path, limit: &str) -> Self {
        let script = format!(r#"trap "" XFSZ; ulimit {limit}; exec "$0" "$@""#);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(std::env::current_exe().unwrap());
        Self::spawn_by(shell, folder)
    }

    /// `command` must run the test binary with the arguments that it is given.
    fn spawn_by(mut command: Command, folder: &Path) -> Self {
        command
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
            .env(FOLDER, folder);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    /// What it said before this can still be read.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// What it says, until it ends.
impl Iterator for Child {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        (&mut self.output).lines().find_map(|line| Some(line.unwrap().split_once(MARK)?.1.to_owned()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
