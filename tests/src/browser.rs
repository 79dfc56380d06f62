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

/// Resolves once the browser has drawn what has changed.
const DRAWN: &str = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    events: Vec<Value>,
    /// Whether clicks and drags are a finger's.
    is_phone: bool,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let mut browser = Self::blank();
        browser.visit_file(page);
        browser
    }

    /// Starts `$CHROMIUM`, or else the `chromium` on the path.
    pub fn blank() -> Self {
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
            is_phone: false,
            _profile: profile,
        };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Runtime.enable", "Log.enable", "Network.enable"] {
            browser.call(domain, json!({}));
        }
        browser
    }

    /// Under 600 px it is a phone's screen, which is touched.
    pub fn resize(&mut self, width: u32, height: u32) {
        self.is_phone = width < 600;
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": self.is_phone});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        let touch = json!({"enabled": self.is_phone});
        self.call("Emulation.setTouchEmulationEnabled", touch);
    }

    pub fn visit_file(&mut self, page: &Path) {
        self.visit(&format!("file://{}", page.display()));
    }

    /// Loads it anew, even if it is the present page.
    pub fn visit(&mut self, url: &str) {
        let is_present = self.eval("location.href") == url;
        self.leave(|browser| match is_present {
            true => browser.call("Page.reload", json!({})),
            false => browser.call("Page.navigate", json!({ "url": url })),
        });
    }

    pub fn go_back(&mut self) {
        let history = self.call("Page.getNavigationHistory", json!({}));
        let previous = history["currentIndex"].as_u64().expect("a position") as usize - 1;
        let entry = json!({"entryId": history["entries"][previous]["id"]});
        self.leave(|browser| browser.call("Page.navigateToHistoryEntry", entry));
    }

    /// Returns once another page has loaded, or has come back from the browser's cache.
    fn leave(&mut self, go: impl FnOnce(&mut Self) -> Value) {
        self.eval("window.isLeaving = true; onpagehide = () => delete window.isLeaving");
        go(self);
        // Between two pages there is nothing to ask.
        let asking =
            json!({"expression": "!window.isLeaving && document.readyState == 'complete'"});
        wait_until("the page to load", || {
            self.try_call("Runtime.evaluate", asking.clone())["result"]["result"]["value"] == true
        });
    }

    /// One command of the DevTools protocol.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.try_call(method, params);
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    fn try_call(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({"id": 1, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.send(&command);
        loop {
            let message = self.messages.recv_timeout(Duration::from_secs(120));
            let message = message.expect("Chromium does not answer; is it installed?");
            if message["id"].is_null() {
                self.events.push(message);
            } else {
                return message;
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
    pub fn hover(&mut self, selector: &str) {
        let (x, y) = self.point_in(selector, 0.5);
        let mouse = json!({"type": "mouseMoved", "x": x, "y": y});
        self.call("Input.dispatchMouseEvent", mouse);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }

    /// Across an element, between two shares of its width.
    #[track_caller]
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let (start, y) = self.point_in(selector, from);
        let end = if to == from {
            start
        } else {
            self.point_in(selector, to).0
        };
        let moves = [(start + end) / 2.0, end].map(|x| ("mouseMoved", "touchMove", x));
        let steps = [("mousePressed", "touchStart", start)].into_iter();
        let steps = steps.chain(moves.into_iter().filter(|_| to != from));
        for (mouse, touch, x) in steps.chain([("mouseReleased", "touchEnd", end)]) {
            if self.is_phone {
                // A finger that lifts while it moves starts a fling, and the next tap only stops that.
                if touch == "touchEnd" && to != from {
                    thread::sleep(Duration::from_millis(150));
                }
                let points = Vec::from_iter((touch != "touchEnd").then(|| json!({"x": x, "y": y})));
                self.call(
                    "Input.dispatchTouchEvent",
                    json!({"type": touch, "touchPoints": points}),
                );
            } else {
                let event =
                    json!({"type": mouse, "x": x, "y": y, "button": "left", "clickCount": 1});
                self.call("Input.dispatchMouseEvent", event);
            }
        }
        self.eval(DRAWN);
    }

    /// Scrolls to an element, and gives the point at this share of its width.
    #[track_caller]
    fn point_in(&mut self, selector: &str, share: f64) -> (f64, f64) {
        let point = self.eval(&format!(
            "(async e => {{
                e.scrollIntoView({{block: 'center'}});
                await {DRAWN};
                const box = e.getBoundingClientRect();
                return [box.x + box.width * {share}, box.y + box.height / 2];
            }})(document.querySelector({selector:?}))"
        ));
        serde_json::from_value(point).expect("two numbers")
    }

    /// A key, by the name that scripts know it by, such as `Tab` or `+`.
    pub fn press(&mut self, key: &str) {
        // The browser moves the focus by the key's code, and not by its name.
        let code = if key == "Tab" { 9 } else { 0 };
        for kind in ["rawKeyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Returns once what has changed is drawn, with the milliseconds since a time on the page's own
    /// clock. That starts when the page is asked for.
    pub fn drawn_since(&mut self, start: &str) -> f64 {
        let elapsed = self.eval(&format!("{DRAWN}.then(() => performance.now() - {start})"));
        elapsed.as_f64().expect("a number")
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
