//! A real terminal: one tmux pane, on a private socket.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::wait_for;

pub struct Terminal(TempDir);

impl Terminal {
    /// An 80×24 terminal that runs a shell script, and stays open after it.
    pub fn run(script: &str) -> Self {
        let terminal = Self(tempfile::tempdir().expect("cannot create a temporary directory"));
        let script = format!("{script}\nexec cat");
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", &script]);
        terminal
    }

    /// Keys, as `tmux send-keys` spells them.
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn resize(&self, columns: u16, lines: u16) {
        self.tmux(&[
            "resize-window",
            &format!("-x{columns}"),
            &format!("-y{lines}"),
        ]);
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// The screen with the escape codes that give its colors.
    pub fn styled_screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-e"])
    }

    /// The first screen of which `holds` is true.
    #[track_caller]
    pub fn screen_when(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        wait_for(what, || Some(self.screen()).filter(|screen| holds(screen)))
    }

    #[track_caller]
    pub fn screen_with(&self, text: &str) -> String {
        self.screen_when(text, |screen| screen.contains(text))
    }

    /// A tmux format variable, such as `alternate_on`.
    pub fn state(&self, variable: &str) -> String {
        let value = self.tmux(&["display-message", "-p", &format!("#{{{variable}}}")]);
        value.trim().to_owned()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f/dev/null", "-S"]);
        command.arg(self.0.path().join("socket")).args(args);
        command.env_remove("NO_COLOR").stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn tmux(&self, args: &[&str]) -> String {
        let output = self.command(args).output().expect("cannot run tmux");
        assert!(output.status.success(), "tmux {args:?}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(screen) = self.command(&["capture-pane", "-p"]).output()
        {
            eprintln!("the screen:\n{}", String::from_utf8_lossy(&screen.stdout));
        }
        let _ = self.command(&["kill-server"]).status();
    }
}
