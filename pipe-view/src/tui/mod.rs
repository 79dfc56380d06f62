//! `top`: a live view in the terminal.

mod board;
mod controls;
mod detail;
mod list;
mod style;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use pipe_core::model::filter::Filter;
use pipe_core::model::focus::Selection;
use pipe_core::recording::Message;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::{DefaultTerminal, Frame};
use tokio::sync::mpsc;
use tokio::time::interval;
use tracing::subscriber::{NoSubscriber, set_default};

use crate::text::{duration, print_warnings, printable};
use crate::words;
use board::Board;
use controls::Controls;
use style::Palette;

const NOTE_LINES: usize = 3;

pub struct Top {
    board: Board,
    controls: Controls,
    palette: Palette,
}

impl Top {
    pub fn new(filter: Filter, stall_budget: Duration) -> anyhow::Result<Self> {
        ensure!(
            io::stdout().is_terminal(),
            "top needs a terminal; for a pipe or a file, use `profile`"
        );
        Ok(Self {
            board: Board::new(filter, stall_budget),
            controls: Controls::default(),
            palette: Palette::from_environment(),
        })
    }

    pub fn take(&mut self, message: Message) {
        self.board.take(message);
    }

    /// Runs until the user quits, it is told to end, or `next` ends. Cancelling `next` must lose nothing.
    pub async fn show(
        mut self,
        told_to_end: impl Future<Output = ()>,
        next: impl AsyncFnMut() -> anyhow::Result<Option<Message>>,
    ) -> anyhow::Result<()> {
        let outcome = self.run(told_to_end, next).await;
        // The screen had room only for the first lines of a few.
        print_warnings(&self.board.notes);
        outcome
    }

    async fn run(
        &mut self,
        told_to_end: impl Future<Output = ()>,
        mut next: impl AsyncFnMut() -> anyhow::Result<Option<Message>>,
    ) -> anyhow::Result<()> {
        let mut told_to_end = pin!(told_to_end);
        // Log lines would tear the screen.
        let _quiet = (io::stderr().is_terminal()).then(|| set_default(NoSubscriber::new()));
        let mut screen = Screen::open()?;
        let mut events = terminal_events();
        let mut refresh = interval(Duration::from_millis(200));

        let mut stale = true;
        loop {
            if stale {
                screen.0.draw(|frame| self.draw(frame))?;
            }
            stale = tokio::select! {
                () = &mut told_to_end => return Ok(()),
                _ = refresh.tick() => {
                    let changed = self.board.refresh();
                    // However long that took, the streams get their turn.
                    refresh.reset();
                    changed
                }
                event = events.recv() => match event.context("the terminal has gone")? {
                    Event::Key(key) if key.kind != KeyEventKind::Release => {
                        if self.controls.press(key, &mut self.board).is_break() {
                            return Ok(());
                        }
                        true
                    }
                    _ => true,
                },
                message = next() => match message? {
                    Some(message) => {
                        self.board.take(message);
                        false
                    }
                    None => bail!("no node is answering"),
                },
            };
        }
    }

    fn draw(&mut self, frame: &mut Frame) {
        let notes = self.note_lines();
        let heights = [Length(1), Fill(1), Length(notes.len() as u16), Length(1)];
        let [title, body, warnings, keys] = Layout::vertical(heights).areas(frame.area());

        frame.render_widget(self.title(), title);
        match self.controls.opened() {
            Some(key) => detail::draw(
                frame,
                body,
                &self.board,
                (key, self.controls.threads),
                self.palette,
            ),
            None => list::draw(frame, body, &self.board, &mut self.controls, self.palette),
        }
        for (note, line) in notes.into_iter().zip(warnings.rows()) {
            frame.render_widget(Line::styled(note, self.palette.warning()), line);
        }
        frame.render_widget(self.controls.help(), keys);
    }

    fn note_lines(&self) -> Vec<String> {
        let headline =
            |note: &String| format!("! {}", printable(note.lines().next().unwrap_or("")));
        let mut lines: Vec<_> = self.board.notes.iter().rev().map(headline).collect();
        if lines.len() > NOTE_LINES {
            let more = lines.drain(NOTE_LINES - 1..).count();
            lines.push(format!(
                "! and {more} more, which are printed when you quit"
            ));
        }
        lines
    }

    fn title(&self) -> Line<'static> {
        let report = &self.board.report;
        let place = match (self.board.selection.title(), &report.nodes[..]) {
            (Some(title), _) => title,
            (None, [only]) => &only.node.name,
            (None, _) => "",
        };
        let harmed = report.findings.iter().filter(|f| f.verdict.is_harm());
        let summary = format!(
            "  last {}  {} of {} slowed  ",
            duration(report.duration),
            harmed.count(),
            report.findings.len()
        );
        let state = if self.board.is_paused() {
            " PAUSED "
        } else {
            " pipe "
        };
        let place = format!(" {}", printable(place));
        let filter = words::selection(&Selection::new(self.board.selection.filter.clone()));
        let filter = filter.map_or(String::new(), |it| format!("only {it}"));
        Line::from_iter([
            state.bold().reversed(),
            place.bold(),
            summary.into(),
            filter.into(),
        ])
    }
}

/// Gives the terminal back on every return. Ratatui's own hook does so on a panic.
/// The terminal's own `drop` is kept from running, as it panics once the terminal has gone.
struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    fn open() -> anyhow::Result<Self> {
        let terminal = ratatui::try_init().context("cannot set up the terminal")?;
        Ok(Self(ManuallyDrop::new(terminal)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // They fail only if the terminal has gone.
        let _ = ratatui::try_restore();
        let _ = self.0.show_cursor();
    }
}

fn terminal_events() -> mpsc::Receiver<Event> {
    let (sender, events) = mpsc::channel(64);
    std::thread::spawn(move || {
        while let Ok(event) = event::read()
            && sender.blocking_send(event).is_ok()
        {}
    });
    events
}
