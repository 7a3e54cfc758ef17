//! The life of connections, against servers that misbehave on loopback.

use tokio::net::{TcpSocket, TcpStream};

use super::*;

#[tokio::test]
async fn idle_connections_are_bounded_however_many_origins_there_are() {
    let (transport, settings) = (
        HttpTransport { connections: Connections::new(4, Lookups::system(1)), tokens: Tokens::default() },
        Arc::new(allowing_loopback()),
    );
    let mut origins = Vec::new();
    for _ in 0..12 {
        let (port, closings) = echo().await;
        assert_eq!(transport.deliver(to_host(format!("http://127.0.0.1:{port}"), &settings)).await.status, Some(401));
        origins.push(closings);
    }
    for closings in &mut origins[..8] {
        tokio::time::timeout(Duration::from_secs(20), closings.recv()).await.expect("an old connection stays open");
    }
    assert!(origins[11].is_empty(), "the newest connection was closed");
}

#[tokio::test]
async fn a_connection_is_used_again_until_it_has_been_idle_too_long() {
    let ((port, mut closings), settings) = (echo().await, Arc::new(allowing_loopback()));
    let transport = HttpTransport::new(1024);
    for _ in 0..5 {
        let head = transport.deliver(to_host(format!("http://127.0.0.1:{port}"), &settings)).await.excerpt.unwrap();
        assert!(head.contains(&format!("host: 127.0.0.1:{port}\r\n")) && head.contains("accept: */*\r\n"), "{head}");
    }
    assert!(closings.is_empty());
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(33)).await;
    tokio::time::resume();
    tokio::time::timeout(Duration::from_secs(20), closings.recv()).await.expect("the connection stays open");
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert!(closings.is_empty(), "there was more than one connection");
}

#[tokio::test]
async fn an_idle_connection_that_the_endpoint_has_closed_costs_no_attempt() {
    let ((listener, attempt), transport) = (listen().await, HttpTransport::new(1024));
    for farewell in ["", "HTTP/1.1 408 Idle\r\n\r\n", ""] {
        let serve = async {
            let mut stream = listener.accept().await.unwrap().0;
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            stream.write_all(b"HTTP/1.1 204 Fine\r\n\r\n").await.unwrap();
            stream
        };
        let deliver = async { assert_eq!(transport.deliver(attempt.clone()).await.status, Some(204)) };
        let (mut stream, ()) = tokio::join!(serve, deliver);
        stream.write_all(farewell.as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
    }
}

const LARGE_BODY: usize = 10 << 20;

async fn listen() -> (TcpListener, Attempt) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let attempt = to_host(format!("http://{}", listener.local_addr().unwrap()), &Arc::new(allowing_loopback()));
    (listener, attempt)
}

/// How much of a large body arrives when the endpoint sends `reply` at once, and reads only after `pause`.
async fn answered_early(reply: &str, pause: Duration, timeout: Duration) -> (Outcome, usize) {
    let (listener, mut attempt) = listen().await;
    let job = Arc::make_mut(&mut attempt.job);
    (job.payload, job.overrides.timeout) = (vec![0xff; LARGE_BODY].into(), Some(timeout));
    let serve = async {
        let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        stream.readable().await.unwrap();
        stream.write_all(reply.as_bytes()).await.unwrap();
        tokio::time::sleep(pause).await;
        stream.read_to_end(&mut request).await.unwrap();
        request.iter().filter(|byte| **byte == 0xff).count()
    };
    tokio::join!(async { HttpTransport::new(1024).deliver(attempt).await }, serve)
}

#[tokio::test]
async fn an_endpoint_that_accepts_before_it_reads_gets_the_whole_body() {
    for reply in ["HTTP/1.1 204 Fine\r\n\r\n", "HTTP/1.1 204 Fine\r\nconnection: close\r\n\r\n"] {
        let (outcome, read) = answered_early(reply, Duration::from_millis(700), Duration::from_secs(60)).await;
        assert_eq!((outcome.status, read), (Some(204), LARGE_BODY), "{reply}");
    }
}

#[tokio::test]
async fn a_body_does_not_go_on_after_its_attempt() {
    for (reply, millis) in [("HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n", 60_000), ("", 500)] {
        let (outcome, read) = answered_early(reply, Duration::from_secs(2), Duration::from_millis(millis)).await;
        assert!(outcome.verdict == Verdict::Retry && read < LARGE_BODY, "{read} bytes after {outcome:?}");
    }
}

/// An origin that accepts one connection. Once the backlog that comes with it is full, no other comes about.
fn one_connection_only() -> (impl Future<Output = (TcpStream, impl Sized)>, Attempt) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(1).unwrap();
    let address = listener.local_addr().unwrap();
    let accept = async move {
        let stream = listener.accept().await.unwrap().0;
        let backlog = [(); 2].map(|()| std::net::TcpStream::connect_timeout(&address, Duration::from_secs(5)).unwrap());
        (stream, (listener, backlog))
    };
    (accept, to_host(format!("http://{address}"), &Arc::new(allowing_loopback())))
}

async fn answer(stream: &mut TcpStream) {
    assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
    stream.write_all(b"HTTP/1.1 204 Fine\r\n\r\n").await.unwrap();
}

#[tokio::test]
async fn an_attempt_that_cannot_connect_takes_a_connection_that_comes_free() {
    let ((accept, attempt), transport) = (one_connection_only(), HttpTransport::new(1024));
    let serve = async {
        let (mut stream, _rest) = accept.await;
        let others = async {
            for outcome in futures_util::future::join_all((0..20).map(|_| transport.deliver(attempt.clone()))).await {
                assert_eq!(outcome.status, Some(204), "{outcome:?}");
            }
        };
        let answers = async {
            for _ in 0..21 {
                answer(&mut stream).await;
            }
        };
        tokio::join!(biased; others, answers);
    };
    assert_eq!(tokio::join!(transport.deliver(attempt.clone()), serve).0.status, Some(204));
}

#[tokio::test]
async fn an_attempt_with_little_time_left_is_not_given_a_connection() {
    let ((accept, attempt), transport) = (one_connection_only(), HttpTransport::new(1024));
    let mut hasty = attempt.clone();
    Arc::make_mut(&mut hasty.job).overrides.timeout = Some(Duration::from_secs(2));
    let serve = async {
        let (mut stream, _rest) = accept.await;
        let late_answer = async {
            tokio::time::sleep(Duration::from_millis(1200)).await;
            answer(&mut stream).await;
        };
        assert_eq!(tokio::join!(biased; transport.deliver(hasty), late_answer).0.failure, Some(Failure::Timeout));
        let unused = stream.try_read(&mut [0]).expect_err("the connection was used or closed");
        assert_eq!(unused.kind(), std::io::ErrorKind::WouldBlock);
    };
    assert_eq!(tokio::join!(transport.deliver(attempt), serve).0.status, Some(204));
}

#[tokio::test]
async fn each_way_to_fail_is_named() {
    let (listener, attempt) = listen().await;
    let (transport, address) = (HttpTransport::new(1024), listener.local_addr().unwrap());
    let secure = to_host(format!("https://{address}"), &attempt.settings);
    for (attempt, failure, words) in
        [(&attempt, Failure::Connection, "the connection failed"), (&secure, Failure::Tls, "TLS failed")]
    {
        let serve = async {
            let mut stream = listener.accept().await.unwrap().0;
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            stream.write_all(b"neither HTTP nor TLS\r\n").await.unwrap();
            stream
        };
        let (outcome, _stream) = tokio::join!(transport.deliver(attempt.clone()), serve);
        assert!(outcome.failure == Some(failure) && outcome.error.as_ref().unwrap().starts_with(words), "{outcome:?}");
    }
    drop(listener);
    assert!(transport.deliver(attempt).await.error.unwrap().starts_with("cannot connect"));
}

#[tokio::test]
async fn replies_of_every_shape_leave_the_connection_usable() {
    let ((listener, attempt), transport) = (listen().await, HttpTransport::new(1024));
    let replies = [
        (
            Method::POST,
            "HTTP/1.1 500 No\r\ntransfer-encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\nx: y\r\n\r\n",
            Some("abc"),
        ),
        (Method::HEAD, "HTTP/1.1 500 No\r\ncontent-length: 9\r\n\r\n", None),
        (Method::POST, "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 500 No\r\ncontent-length: 1\r\n\r\nd", Some("d")),
    ];
    let serve = async {
        let mut stream = listener.accept().await.unwrap().0;
        for (_, reply, _) in &replies {
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    };
    let deliver = async {
        for (method, _, excerpt) in &replies {
            let mut attempt = attempt.clone();
            Arc::make_mut(&mut attempt.job).method = Some(method.clone());
            let outcome = transport.deliver(attempt).await;
            assert_eq!((outcome.status, outcome.excerpt.as_deref()), (Some(500), *excerpt));
        }
    };
    tokio::join!(serve, deliver);
}

#[tokio::test]
async fn no_request_is_written_once_its_jobdbs_lease_has_lapsed() {
    let ((port, _closings), settings) = (echo().await, Arc::new(allowing_loopback()));
    let (transport, lease) = (HttpTransport::new(1024), crate::JobDbLease::default());
    let attempt = Attempt { lease: Some(lease.clone()), ..to_host(format!("http://127.0.0.1:{port}"), &settings) };
    // On a new connection, and on one that has been used.
    for _ in 0..2 {
        lease.renew(Instant::now());
        let outcome = transport.deliver(attempt.clone()).await;
        assert_eq!(outcome.failure, Some(Failure::Lease));
        lease.renew(Instant::now() + Duration::from_secs(600));
        assert_eq!(transport.deliver(attempt.clone()).await.status, Some(401));
    }
}
