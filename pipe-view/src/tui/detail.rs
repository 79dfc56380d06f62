//! The screen of one container: its waits over time, its threads, its culprits and its worst waits.

use std::time::Duration;

use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::history::{Heat, Series, WorstWait};
use pipe_core::model::snapshot::Row;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::board::{Board, History, RowKey};
use super::style::Palette;
use crate::text::{band, columns, duration, percent, printable, shorten};
use crate::{advice, threads, words};

const SHADES: [&str; 4] = ["░", "▒", "▓", "█"];
const GUTTER: usize = 8;

/// With `first_thread`, it shows only threads, from that one on.
pub fn draw(
    frame: &mut Frame,
    area: Rect,
    board: &Board,
    (key, first_thread): (&RowKey, Option<usize>),
    palette: Palette,
) {
    let name = match board.report.nodes.len() {
        1 => format!("{} ", key.label),
        _ => format!("{} on {} ", key.label, key.node),
    };
    let name = printable(&name).bold();
    let Some(finding) = board.report.findings.iter().find(|f| board.key(f) == *key) else {
        let gone = Line::from_iter([name, "has not run or waited lately.".into()]);
        return frame.render_widget(gone, area);
    };
    if let Some(first) = first_thread {
        let mut lines = vec![Line::from(name)];
        lines.extend(thread_lines(&finding.row, first, area.height));
        if finding.row.threads.is_empty() {
            lines.extend(threads::WITHOUT_THREADS.lines().map(Line::from));
        }
        return frame.render_widget(Paragraph::new(lines), area);
    }
    let History {
        now,
        waits: heats,
        worst_waits,
    } = board.history(finding);
    let row = &finding.row;

    let listed = (area.height / 6).clamp(1, 8);
    let busiest = (area.height / 10).clamp(1, 8).min(row.threads.len() as u16);
    let advised = board.advised(finding);
    let mut sentence = words::sentence(&advised);
    if let Some(action) = advice::actions(&advised).first() {
        let node = &board.report.nodes[finding.node].node;
        let command = advice::command(action, node).map(|line| format!("Run: {line}"));
        for more in [advice::expectation(action, &advised), command]
            .iter()
            .flatten()
        {
            sentence = format!("{sentence} {more}");
        }
    }
    let advice_lines = (sentence.len() as u16 / area.width.saturating_sub(8).max(1)).min(8) + 1;
    let heights = [
        Length(2),
        Length(advice_lines),
        Fill(1),
        Length(if row.threads.is_empty() {
            0
        } else {
            1 + busiest
        }),
        Length(1 + listed.min(row.culprits.len().max(1) as u16)),
        Length(1 + listed),
    ];
    let [summary, advice, heat, own, blame, waits] = Layout::vertical(heights).areas(area);

    let lost = format!(
        ", stall {}, lost {} of its runnable time",
        duration(row.stall.p99),
        percent(row.usage.wait_ratio())
    );
    let lines = vec![
        Line::from_iter([name, palette.verdict(finding.verdict), lost.into()]),
        palette.legend(|cause| format!(" {}", percent(row.usage.waited.share(cause)))),
    ];
    frame.render_widget(Paragraph::new(lines), summary);
    let sentence = Paragraph::new(printable(&sentence)).wrap(Wrap { trim: true });
    frame.render_widget(sentence, advice);

    let mut section = |title: &str, mut lines: Vec<Line>, area: Rect| {
        if lines.is_empty() {
            lines.push("  none".dim().into());
        }
        let rule = "─".repeat(area.width.into());
        lines.insert(0, Line::from_iter([format!("{title} ").bold(), rule.dim()]));
        frame.render_widget(Paragraph::new(lines), area);
    };
    section(
        "Waits by length, each second",
        heatmap(&heats, now, heat, palette),
        heat,
    );
    section("Busiest threads", thread_lines(row, 0, busiest), own);
    section("Culprits", culprits(row, palette), blame);
    let worst = worst_waits.iter().map(|wait| worst_wait(wait, now));
    section("Worst waits", worst.collect(), waits);
}

fn heatmap(
    waits: &Series<Heat>,
    now: Duration,
    area: Rect,
    palette: Palette,
) -> Vec<Line<'static>> {
    let width = usize::from(area.width).saturating_sub(GUTTER);
    let end = now.as_secs_f64().round() as usize;
    let second = |x: usize| waits.get((end + x).checked_sub(width)?);
    let heats: Vec<_> = (0..width).map(second).collect();

    let used = |band: &usize| heats.iter().flatten().any(|heat| heat.0[*band] > 0);
    let (Some(lowest), Some(highest)) = ((0..Heat::BANDS).find(used), (0..Heat::BANDS).rfind(used))
    else {
        return Vec::new();
    };
    let height = usize::from(area.height).saturating_sub(2).max(1);
    let bands_per_line = (highest - lowest + 1).div_ceil(height);
    let counts = |top: usize| -> Vec<u64> {
        let bands = || (top + 1).saturating_sub(bands_per_line)..=top;
        let count = |heat: &Heat| heat.0[bands()].iter().map(|&n| u64::from(n)).sum();
        heats.iter().map(|heat| heat.map_or(0, count)).collect()
    };
    let tops = (0..=highest).rev().step_by(bands_per_line).take(height);
    let grid: Vec<_> = tops.map(|top| (top, counts(top))).collect();
    let most = grid.iter().flat_map(|(_, counts)| counts).max();
    let most = most.copied().unwrap_or(0).max(2);

    let line = |(top, counts): &(usize, Vec<u64>)| {
        let shade = |&count: &u64| match count {
            0 => " ",
            _ => SHADES[((count as f64).log(most as f64) * 3.0).round() as usize],
        };
        let cells: String = counts.iter().map(shade).collect();
        let bound = format!("≤{}", band(*top));
        let cells = Span::styled(cells, palette.color(Color::Yellow));
        Line::from_iter([format!("{bound:>0$}│", GUTTER - 1).dim(), cells])
    };
    let scale = format!("░ 1 … █ {most} waits");
    let axis = format!(
        "{:GUTTER$}{:<6}{scale:^2$}now",
        "",
        format!("-{width}s"),
        width.saturating_sub(9)
    );
    grid.iter().map(line).chain([axis.dim().into()]).collect()
}

fn thread_lines(row: &Row, first: usize, count: u16) -> Vec<Line<'static>> {
    let cells = |it| {
        threads::cells(it, row)
            .iter()
            .map(|cell| printable(cell))
            .collect()
    };
    let table = columns(
        row.threads.iter().skip(first).take(count.into()).map(cells),
        4,
    );
    table
        .lines()
        .map(|line| Line::from(format!("  {line}")))
        .collect()
}

fn culprits(row: &Row, palette: Palette) -> Vec<Line<'static>> {
    let lines = row.culprits.iter().take(8).map(|culprit| {
        let share = ratio(culprit.held, row.usage.waited.total());
        let bar = format!("{:10}", "▓".repeat((share * 10.0).round() as usize));
        Line::from_iter([
            format!("{:>7} {:>4} ", duration(culprit.held), percent(share)).into(),
            Span::styled(bar, palette.cause(Cause::Neighbor)),
            format!(" {}", printable(&culprit.container.label_in_prose())).into(),
        ])
    });
    lines.collect()
}

fn worst_wait(wait: &WorstWait, now: Duration) -> Line<'static> {
    let when = match wait.unfinished {
        true => "going on".to_owned(),
        false => format!("{}s ago", now.saturating_sub(wait.ended).as_secs()),
    };
    let parts = wait.parts().into_iter();
    let parts = parts.map(|part| format!("{} {}", part.holder, duration(part.held)));
    Line::from(printable(&format!(
        "{:>7} {when:>8}  {:23} {}",
        duration(wait.duration),
        format!("{}/{}", shorten(&wait.thread_name, 15), wait.thread_id),
        parts.collect::<Vec<_>>().join(", ")
    )))
}
