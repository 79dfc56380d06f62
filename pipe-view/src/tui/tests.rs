use pipe_core::model::sample::Sample;
use pipe_core::recording::NodeIndex;
use pipe_core::recording::fixtures::{node, run, run_with_detail};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::*;

fn top(samples: &[Sample]) -> Top {
    let mut top = Top {
        board: Board::new(Filter::default(), pipe_core::model::stall::DEFAULT_BUDGET),
        controls: Controls::default(),
        palette: Palette { colored: true },
    };
    top.take(Message::Node(NodeIndex(0), node("n1")));
    feed(&mut top, samples);
    top
}

fn feed(top: &mut Top, samples: &[Sample]) {
    for sample in samples {
        top.take(Message::Sample(NodeIndex(0), sample.clone()));
    }
    top.board.refresh();
}

/// The screen after `keys`, in which a newline is Enter.
fn screen(top: &mut Top, keys: &str, (width, height): (u16, u16)) -> String {
    for key in keys.chars() {
        let code = if key == '\n' {
            KeyCode::Enter
        } else {
            KeyCode::Char(key)
        };
        assert!(
            top.controls
                .press(code.into(), &mut top.board)
                .is_continue()
        );
    }
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| top.draw(frame)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn the_most_harmed_row_is_first_until_another_order_is_chosen() {
    let mut top = top(&run(0, 20));
    let mut first = |keys| {
        screen(&mut top, keys, (80, 24))
            .lines()
            .nth(2)
            .unwrap()
            .to_owned()
    };
    assert!(first("").contains("shop/cart-2/app"));
    assert!(first("ssss").contains("docker:"));
    assert!(first("/CART-3\n").contains("shop/cart-3/app"));
}

#[test]
fn the_detail_has_the_busiest_threads_and_a_key_shows_all() {
    let mut top = top(&run_with_detail(5));
    let detail = screen(&mut top, "/cart-2\n\n", (100, 30));
    assert!(
        detail.contains("Busiest threads") && detail.contains("gzip"),
        "{detail}"
    );
    let all = screen(&mut top, "t", (100, 30));
    assert!(
        all.contains("gzip") && all.contains("wörker;<b>\\u{1b}"),
        "{all}"
    );
    assert!(!screen(&mut top, "j", (100, 30)).contains("gzip"));
    assert!(screen(&mut top, "t", (100, 30)).contains("Worst waits"));
}

#[test]
fn namesakes_and_a_filter_are_named_even_on_a_narrow_terminal() {
    let mut top = top(&run(0, 5));
    top.board.selection.filter.pod = Some("cart-2".into());
    top.take(Message::Node(NodeIndex(1), node("n2")));
    top.take(Message::Sample(NodeIndex(1), run(1, 1).remove(0)));
    top.board.refresh();
    let screen = screen(&mut top, "", (80, 24));
    for words in [
        "only pod cart-2",
        "shop/cart-2/app on n1",
        "shop/cart-2/app on n2",
    ] {
        assert!(screen.contains(words), "{screen}");
    }
}

#[test]
fn a_pause_holds_every_screen_and_loses_nothing() {
    let samples = run(0, 30);
    let mut paused = top(&samples[..15]);
    let before = screen(&mut paused, "p\n", (80, 24));
    feed(&mut paused, &samples[15..]);
    assert_eq!(screen(&mut paused, "", (80, 24)), before);

    screen(&mut paused, "p", (80, 24));
    feed(&mut paused, &[]);
    let never_paused = screen(&mut top(&samples), "\n", (80, 24));
    assert_eq!(screen(&mut paused, "", (80, 24)), never_paused);
    assert_ne!(never_paused, before);
}

#[test]
fn no_size_of_terminal_is_a_panic() {
    for samples in [run(0, 0), run(0, 200)] {
        let mut top = top(&samples);
        for width in [1, 7, 8, 9, 20, 80, 400] {
            for height in [0, 1, 3, 9, 24, 120] {
                screen(&mut top, "\n", (width, height));
                screen(&mut top, "\n", (width, height));
            }
        }
    }
}
