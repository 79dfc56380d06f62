//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::spawn;
use crate::wait_until;

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    /// Opens a file in `$CHROMIUM`, or else in the `chromium` on the path.
    pub fn open(page: &Path) -> Self {
        let profile = tempfile::tempdir().expect("cannot create a temporary directory");
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"])
            .arg(env::var("CHROMIUM").unwrap_or_else(|_| "chromium".into()))
            .args(["--headless", "--remote-debugging-pipe", "--log-level=3"])
            .args(["--disable-gpu", "--disable-quic", "--no-first-run"])
            .args(["--disable-background-networking", "--disable-sync"])
            .args(["--disable-component-update", "--window-size=1280,1000"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            );
        let mut child = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));

        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let texts = output.split(0).map_while(Result::ok);
            let mut values = texts.map_while(|text| serde_json::from_slice(&text).ok());
            values.try_for_each(|value| sender.send(value))
        });
        let mut browser = Self {
            child,
            messages,
            session: None,
            events: Vec::new(),
            _profile: profile,
        };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(domain, json!({}));
        }
        let url = format!("file://{}", page.display());
        browser.call("Page.navigate", json!({ "url": url }));
        browser.wait_until("location.protocol == 'file:' && document.readyState == 'complete'");
        browser
    }

    /// One command of the DevTools protocol.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({"id": 1, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.send(&command);
        loop {
            let message = self.messages.recv_timeout(Duration::from_secs(120));
            let mut message = message.expect("Chromium does not answer; is it installed?");
            if message["id"].is_null() {
                self.events.push(message);
            } else {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
        }
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        wait_until(condition, || self.eval(condition) == true);
    }

    /// The text of each visible element that matches.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.eval(&format!(
            "[...document.querySelectorAll({selector:?})]
                .filter(e => e.checkVisibility()).map(e => e.innerText)"
        ));
        serde_json::from_value(texts).expect("a list of strings")
    }

    /// Moves the mouse to the middle of an element.
    #[track_caller]
    pub fn hover(&mut self, selector: &str) -> Value {
        let mut mouse = self.eval(&format!(
            "(async e => {{
                e.scrollIntoView({{block: 'center'}});
                await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
                const box = e.getBoundingClientRect();
                return {{x: box.x + box.width / 2, y: box.y + box.height / 2}};
            }})(document.querySelector({selector:?}))"
        ));
        mouse["type"] = "mouseMoved".into();
        self.call("Input.dispatchMouseEvent", mouse.clone());
        mouse
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let mut mouse = self.hover(selector);
        mouse["button"] = "left".into();
        mouse["clickCount"] = 1.into();
        for kind in ["mousePressed", "mouseReleased"] {
            mouse["type"] = kind.into();
            self.call("Input.dispatchMouseEvent", mouse.clone());
        }
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Everything that has reached the console: messages, exceptions and policy violations.
    pub fn console(&self) -> Vec<&Value> {
        let kinds = [
            "Runtime.consoleAPICalled",
            "Runtime.exceptionThrown",
            "Log.entryAdded",
        ];
        let logged = |event: &&Value| kinds.iter().any(|kind| event["method"] == *kind);
        self.events.iter().filter(logged).collect()
    }

    /// The address of every request, the page's own included.
    pub fn requests(&self) -> Vec<&str> {
        (self.events.iter())
            .filter(|event| event["method"] == "Network.requestWillBeSent")
            .filter_map(|event| event["params"]["request"]["url"].as_str())
            .collect()
    }

    fn send(&mut self, command: &Value) {
        let input = self.child.stdin.as_mut().expect("it is piped");
        // If Chromium has gone, the wait for its answer says so.
        let _ = input.write_all(format!("{command}\0").as_bytes());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Unlike a kill, this takes its helper processes with it.
        self.send(&json!({"id": 1, "method": "Browser.close"}));
        let _ = self.child.wait();
    }
}
