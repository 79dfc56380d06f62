use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::*;
use pipe_core::recording::fixtures::{decode, node, run, seconds_of};

fn serve(samples: &[Sample]) -> (Stream, SocketAddr) {
    let listener = listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let mut stream = Stream::serve(
        vec![Listener::Port(listener)],
        &node("n1"),
        Duration::from_secs(3600),
        false,
    );
    stream.set_measuring(Wanted::Threads);
    samples.iter().for_each(|sample| stream.publish(sample));
    (stream, address)
}

async fn get(address: SocketAddr, query: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut socket = socket.connect(address).await.unwrap();
    let request = format!("GET /api/v1/stream?{query} HTTP/1.0\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

async fn answer(mut socket: TcpStream) -> (String, Vec<u8>) {
    let mut all = Vec::new();
    socket.read_to_end(&mut all).await.unwrap();
    let body = all.split_off(all.windows(4).position(|w| w == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(all).unwrap(), body)
}

#[tokio::test]
async fn each_query_gets_its_window_and_is_told_how_much_was_held() {
    let samples = run(0, 40);
    let cases = [
        ("since=5s", 5, 25..31),
        ("duration=3s", 0, 30..33),
        ("since=5s&duration=3s", 5, 25..33),
        ("since=1h", 30, 0..31),
    ];
    for (query, held, window) in cases {
        let (mut stream, address) = serve(&samples[..30]);
        let socket = get(address, query).await;
        stream.reader_connected().await;
        samples[30..].iter().for_each(|s| stream.publish(s));

        let (head, body) = answer(socket).await;
        let (got, damage) = decode(&body).unwrap();
        assert!(head.contains(&format!("pipe-look-back-seconds: {held}\r")));
        assert_eq!(seconds_of(&got[0]), seconds_of(&samples)[window], "{query}");
        assert_eq!(damage, Default::default());
    }
}

#[tokio::test]
async fn a_bad_duration_an_unknown_parameter_and_one_reader_too_many_are_refused() {
    let (stream, address) = serve(&[]);
    let (head, body) = answer(get(address, "since=yesterday").await).await;
    assert!(head.contains(" 400 ") && body.starts_with(b"`since` is not a duration"));
    let (head, body) = answer(get(address, "since=5m&until=3m").await).await;
    let body = String::from_utf8(body).unwrap();
    assert!(head.contains(" 400 ") && body.contains("unknown field `until`, expected one of"));

    let mut readers = Vec::new();
    for _ in 0..MAX_READERS {
        readers.push(get(address, "").await);
        stream.reader_connected().await;
    }
    assert!(answer(get(address, "").await).await.0.contains(" 503 "));
}

#[tokio::test]
async fn idle_connections_push_out_only_one_another() {
    let (stream, address) = serve(&[]);
    let _reader = get(address, "").await;
    stream.reader_connected().await;
    let mut idle = Vec::new();
    for _ in 0..=connections::MAX_WAITING {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    let closed = timeout(STALL / 2, idle[0].read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
    assert!(stream.has_readers());
}

#[tokio::test]
async fn a_reader_that_stalls_is_dropped_and_holds_nobody_up() {
    let samples = run(0, 1000 + 2 * MAX_LAG as u64);
    let (past, live) = samples.split_at(1000);
    let (mut stream, address) = serve(past);
    let stalled = get(address, "since=1h&follow=true").await;
    stream.reader_connected().await;
    let keen = get(address, &format!("duration={}s", live.len())).await;
    stream.reader_connected().await;
    let keen = tokio::spawn(answer(keen));
    for sample in live {
        stream.publish(sample);
        sleep(Duration::from_millis(1)).await;
    }

    let dropped = async {
        while stream.has_readers() {
            sleep(Duration::from_millis(50)).await;
        }
        answer(stalled).await
    };
    let (_, body) = timeout(STALL * 30, dropped).await.unwrap();
    assert!(decode(&body).unwrap().1.cut_short);
    let (got, _) = decode(&keen.await.unwrap().1).unwrap();
    assert_eq!(seconds_of(&got[0]), seconds_of(&samples)[past.len()..]);
}
