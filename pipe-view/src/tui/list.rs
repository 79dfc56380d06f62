//! The screen with one row for each container.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, TableState, Wrap};

use super::board::Board;
use super::controls::{Controls, Order};
use super::style::Palette;
use crate::contents::namesakes;
use crate::text::{cores, duration, percent, printable, shorten};
use crate::words;

pub fn draw(
    frame: &mut Frame,
    area: Rect,
    board: &Board,
    controls: &mut Controls,
    palette: Palette,
) {
    let [table, legend, advice] = Layout::vertical([Fill(1), Length(1), Length(4)]).areas(area);
    let (findings, cursor) = controls.arrange(board);

    let bar = (area.width / 9).clamp(8, 30);
    let several_nodes = board.report.nodes.len() > 1;
    let node = if several_nodes && area.width >= 110 {
        18
    } else {
        0
    };
    let name = area.width.saturating_sub(bar + node + 49).max(8);
    let widths = [name + node, 10, 6, 6, bar, 7, 5, 5].map(Length);

    let heading = |text: &str, order| match Some(controls.order) == order {
        true => Line::from(format!("{text}▼")),
        false => Line::from(text.to_owned()),
    };
    let header = Row::new([
        heading("CONTAINER", Some(Order::Name)),
        heading("VERDICT", None),
        heading("STALL", Some(Order::Harm)).right_aligned(),
        heading("RATIO", Some(Order::Ratio)).right_aligned(),
        heading("CAUSES", None),
        heading("WAITED", Some(Order::Waited)).right_aligned(),
        heading("CPU", Some(Order::Cpu)).right_aligned(),
        heading("LIMIT", None).right_aligned(),
    ]);
    let namesakes = namesakes(&board.report);
    let figure = |text: String| Line::from(text).right_aligned();
    let rows = findings.iter().enumerate().map(|(position, finding)| {
        let (row, key) = (&finding.row, board.key(finding));
        let mut label = shorten(&printable(&key.label), name.into());
        if node > 0 {
            let node = shorten(&printable(&key.node), usize::from(node) - 1);
            label = format!("{label:0$} {node}", usize::from(name));
        } else if several_nodes && namesakes.contains(&key.label) {
            label = shorten(
                &printable(&format!("{} on {}", key.label, key.node)),
                name.into(),
            );
        }
        let emphasis = if position == cursor {
            Style::new().reversed()
        } else {
            Style::new()
        };
        Row::new([
            Line::styled(label, emphasis),
            palette.verdict(finding.verdict).into(),
            figure(duration(row.stall.p99)),
            figure(percent(row.usage.wait_ratio())),
            palette.bar(&row.usage, bar),
            figure(duration(row.usage.waited.total())),
            figure(format!("{:.2}", row.usage.cores())),
            figure(row.container.limit_cores().map_or("-".into(), cores)),
        ])
    });
    let mut state = TableState::new()
        .with_offset(controls.scroll)
        .with_selected(cursor);
    let widget = Table::new(rows, widths)
        .header(header.bold())
        .highlight_symbol("› ");
    frame.render_stateful_widget(widget, table, &mut state);
    controls.scroll = state.offset();

    let mut key = palette.legend(|_| String::new());
    key.push_span("· running".dim());
    frame.render_widget(key, legend);
    let text = match findings.get(cursor) {
        Some(finding) => printable(&words::sentence(&board.advised(finding))),
        None if board.report.duration.is_zero() => "Waiting for the first second…".into(),
        None => "Nothing that matches has run or waited lately.".into(),
    };
    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), advice);
}
