//! What the keys do.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use pipe_core::model::report::{Finding, Verdict};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::board::{Board, RowKey};
use crate::text::printable;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Harm,
    Ratio,
    Waited,
    Cpu,
    Name,
}

#[derive(Default)]
pub struct Controls {
    pub order: Order,
    /// The first row on the screen.
    pub scroll: usize,
    search: String,
    typing: bool,
    /// The cursor stays on the top row until it is moved, and then follows its row.
    chosen: Option<RowKey>,
    open: bool,
    /// While the opened row shows all its threads: the first on the screen.
    pub threads: Option<usize>,
}

impl Controls {
    pub fn opened(&self) -> Option<&RowKey> {
        self.chosen.as_ref().filter(|_| self.open)
    }

    /// The rows to show, in order, and the position of the cursor among them.
    pub fn arrange<'a>(&self, board: &'a Board) -> (Vec<&'a Finding>, usize) {
        let search = self.search.to_lowercase();
        let found = |finding: &&Finding| {
            let RowKey { node, label } = board.key(finding);
            let node = if board.report.nodes.len() > 1 {
                &node
            } else {
                ""
            };
            let text = format!("{label} {node} {}", finding.verdict.name());
            text.to_lowercase().contains(&search)
        };
        let mut rows: Vec<_> = board.report.findings.iter().filter(found).collect();
        let harm = |f: &Finding| {
            let seen = f.verdict != Verdict::Unknown;
            (f.verdict.is_harm(), seen, f.row.stall.p99)
        };
        match self.order {
            Order::Harm => rows.sort_by_key(|f| Reverse(harm(f))),
            Order::Waited => rows.sort_by_key(|f| Reverse(f.row.usage.waited.total())),
            Order::Ratio => rows.sort_by_key(|f| Reverse((f.row.usage.wait_ratio() * 1e6) as u32)),
            Order::Cpu => rows.sort_by_key(|f| Reverse(f.row.usage.cpu)),
            Order::Name => rows.sort_by_cached_key(|f| f.row.container.label()),
        }
        let chosen = |key: &RowKey| rows.iter().position(|row| board.key(row) == *key);
        let cursor = self.chosen.as_ref().and_then(chosen).unwrap_or(0);
        (rows, cursor)
    }

    /// Breaks to quit.
    pub fn press(&mut self, key: KeyEvent, board: &mut Board) -> ControlFlow<()> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            };
        }
        match (key.code, self.typing) {
            (KeyCode::Char(character), true) => self.search.push(character),
            (KeyCode::Backspace, true) => drop(self.search.pop()),
            (KeyCode::Enter, true) => self.typing = false,
            (KeyCode::Char('q'), _) => return ControlFlow::Break(()),
            (KeyCode::Char('t'), _) if self.open => self.threads = self.threads.xor(Some(0)),
            (KeyCode::Esc | KeyCode::Enter | KeyCode::Left, _) if self.threads.is_some() => {
                self.threads = None
            }
            (KeyCode::Esc | KeyCode::Enter | KeyCode::Left, _) if self.open => self.open = false,
            (KeyCode::Esc, _) => (self.search, self.typing) = (String::new(), false),
            (KeyCode::Enter | KeyCode::Right, false) => {
                self.step(0, board);
                self.open = self.chosen.is_some();
            }
            (KeyCode::Char('/'), _) => (self.typing, self.open, self.threads) = (true, false, None),
            (KeyCode::Char('p' | ' '), _) => board.toggle_pause(),
            (KeyCode::Char('s'), _) => {
                self.order = match self.order {
                    Order::Harm => Order::Ratio,
                    Order::Ratio => Order::Waited,
                    Order::Waited => Order::Cpu,
                    Order::Cpu => Order::Name,
                    Order::Name => Order::Harm,
                }
            }
            (KeyCode::Up | KeyCode::Char('k'), _) => self.step(-1, board),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.step(1, board),
            (KeyCode::PageUp, _) => self.step(-15, board),
            (KeyCode::PageDown, _) => self.step(15, board),
            (KeyCode::Home | KeyCode::Char('g'), _) => self.step(isize::MIN, board),
            (KeyCode::End | KeyCode::Char('G'), _) => self.step(isize::MAX, board),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn step(&mut self, by: isize, board: &Board) {
        let (rows, cursor) = self.arrange(board);
        if let Some(first) = &mut self.threads {
            let last = rows
                .get(cursor)
                .map_or(0, |it| it.row.threads.len().saturating_sub(1));
            *first = first.saturating_add_signed(by).min(last);
            return;
        }
        let row = rows.get(cursor.saturating_add_signed(by)).or(rows.last());
        self.chosen = row.map(|row| board.key(row));
    }

    pub fn help(&self) -> Line<'static> {
        let search = printable(&self.search);
        let filter = if search.is_empty() { "filter" } else { &search };
        let keys: &[_] = match (self.typing, self.open) {
            (true, _) => &[
                ("filter:", &*format!("{search}▏")),
                ("enter", "keep"),
                ("esc", "clear"),
            ],
            _ if self.threads.is_some() => &[
                ("esc", "back"),
                ("↑↓", "scroll"),
                ("p", "pause"),
                ("q", "quit"),
            ],
            (_, true) => &[
                ("esc", "back"),
                ("t", "all threads"),
                ("↑↓", "other rows"),
                ("p", "pause"),
                ("q", "quit"),
            ],
            _ => &[
                ("↑↓", "select"),
                ("enter", "open"),
                ("s", "sort"),
                ("/", filter),
                ("p", "pause"),
                ("q", "quit"),
            ],
        };
        let spans =
            |&(key, does): &(&str, &str)| [key.to_owned().bold(), format!(" {does}   ").into()];
        keys.iter().flat_map(spans).collect()
    }
}
