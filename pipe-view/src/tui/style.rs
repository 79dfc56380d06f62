//! Colors and bars. Each cause has its own glyph too, so nothing depends on color.

use pipe_core::model::cause::Cause;
use pipe_core::model::report::Verdict;
use pipe_core::model::snapshot::Usage;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

fn glyph(cause: Cause) -> &'static str {
    match cause {
        Cause::Throttled => "█",
        Cause::Own => "▒",
        Cause::Neighbor => "▓",
        Cause::Wakeup => "░",
    }
}

#[derive(Clone, Copy)]
pub struct Palette {
    pub colored: bool,
}

impl Palette {
    pub fn from_environment() -> Self {
        let colored = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { colored }
    }

    pub fn color(self, color: Color) -> Style {
        match self.colored {
            true => Style::new().fg(color),
            false => Style::new(),
        }
    }

    pub fn warning(self) -> Style {
        self.color(Color::Yellow)
    }

    pub fn cause(self, cause: Cause) -> Style {
        self.color(match cause {
            Cause::Throttled => Color::Red,
            Cause::Own => Color::Blue,
            Cause::Neighbor => Color::Magenta,
            Cause::Wakeup => Color::Cyan,
        })
    }

    pub fn verdict(self, verdict: Verdict) -> Span<'static> {
        let style = match verdict {
            Verdict::Harmed(cause) => self.cause(cause).bold(),
            Verdict::Interrupted => self.warning().bold(),
            Verdict::Healthy => self.color(Color::Green),
            Verdict::Unknown => Style::new().dim(),
        };
        Span::styled(verdict.name(), style)
    }

    /// The whole bar is the runnable time, and the dots are the part of it spent running.
    pub fn bar(self, usage: &Usage, width: u16) -> Line<'static> {
        let (mut line, mut share, mut drawn) = (Line::default(), 0.0, 0);
        for cause in Cause::ALL {
            share += usage.waited.share(cause) * usage.wait_ratio();
            let cells = ((share * f64::from(width)).round() as usize).saturating_sub(drawn);
            line.push_span(Span::styled(glyph(cause).repeat(cells), self.cause(cause)));
            drawn += cells;
        }
        let running = "·".repeat(usize::from(width).saturating_sub(drawn));
        line.push_span(Span::styled(running, Style::new().dim()));
        line
    }

    /// Each cause's glyph and name, followed by what `detail` says of it.
    pub fn legend(self, detail: impl Fn(Cause) -> String) -> Line<'static> {
        let entry = |cause: Cause| {
            let text = format!(" {}{}  ", cause.name(), detail(cause));
            [Span::styled(glyph(cause), self.cause(cause)), text.into()]
        };
        Cause::ALL.into_iter().flat_map(entry).collect()
    }
}
