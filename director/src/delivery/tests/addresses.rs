//! Hosts with several addresses, names that move, and lookups that hang. Names resolve only within these tests.

use std::net::SocketAddr;

use parking_lot::{Mutex, RwLock};
use tokio::net::TcpSocket;

use super::*;

const FIRST: [u8; 4] = [127, 0, 0, 2];
/// Where [`echo`] listens.
const SECOND: [u8; 4] = [127, 0, 0, 1];

fn transport(resolve: impl Fn(&str) -> Vec<[u8; 4]> + Send + Sync + 'static) -> HttpTransport {
    let lookups = Lookups::new(4, move |host| Ok(resolve(host).into_iter().map(IpAddr::from).collect()));
    HttpTransport { connections: Connections::new(64, lookups), tokens: Tokens::default() }
}

fn listen_at_first(port: u16) -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((FIRST, port).into()).unwrap();
    socket.listen(1).unwrap()
}

#[tokio::test]
async fn the_second_address_gets_the_job_while_the_first_is_silent() {
    let (port, _closings) = echo().await;
    // With its backlog full, it does not answer at all.
    let _silent = listen_at_first(port);
    let _backlog = [(); 2].map(|()| std::net::TcpStream::connect(SocketAddr::from((FIRST, port))).unwrap());
    let attempt = to_host(format!("http://crm.test:{port}"), &Arc::new(allowing_loopback()));
    assert_eq!(transport(|_| vec![FIRST, SECOND]).deliver(attempt).await.status, Some(401));
}

#[tokio::test]
async fn an_address_that_connects_and_then_says_nothing_is_tried_last_by_the_next_attempt() {
    let ((port, _closings), transport) = (echo().await, transport(|_| vec![FIRST, SECOND]));
    let _mute = listen_at_first(port);
    let attempt = to_host(format!("http://crm.test:{port}"), &Arc::new(allowing_loopback()));
    let mut hasty = attempt.clone();
    Arc::make_mut(&mut hasty.job).overrides.timeout = Some(Duration::from_secs(1));
    assert_eq!(transport.deliver(hasty).await.failure, Some(Failure::Timeout));
    assert_eq!(transport.deliver(attempt).await.status, Some(401));
}

#[tokio::test]
async fn a_busy_endpoint_is_followed_to_its_new_address() {
    let ((port, _closings), address) = (echo().await, Arc::new(Mutex::new(FIRST)));
    let (old, current) = (listen_at_first(port), address.clone());
    tokio::spawn(async move {
        let mut stream = old.accept().await.unwrap().0;
        while let Ok(1..) = stream.read(&mut [0; 4096]).await {
            stream.write_all(b"HTTP/1.1 204 Fine\r\n\r\n").await.unwrap();
        }
    });
    let transport = transport(move |_| vec![*current.lock()]);
    let attempt = to_host(format!("http://crm.test:{port}"), &Arc::new(allowing_loopback()));
    let mut statuses = Vec::new();
    for _ in 0..8 {
        statuses.extend(transport.deliver(attempt.clone()).await.status);
        *address.lock() = SECOND;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(10)).await;
        tokio::time::resume();
    }
    assert!(statuses.starts_with(&[204, 204]) && statuses.ends_with(&[401, 401]), "{statuses:?}");
}

#[tokio::test]
async fn one_sources_hanging_lookups_delay_no_other_source() {
    static DNS: RwLock<()> = RwLock::new(());
    let (release, released) = std::sync::mpsc::channel::<()>();
    let (hanging, hangs) = std::sync::mpsc::channel();
    std::thread::spawn(move || (DNS.write(), hanging.send(()), released.recv()).2);
    hangs.recv().unwrap();
    let ((port, _closings), settings) = (echo().await, Arc::new(allowing_loopback()));
    let transport = transport(|host| {
        drop(host.starts_with("hangs").then(|| DNS.read()));
        vec![SECOND]
    });
    let hang = |number| transport.deliver(to_host(format!("http://hangs-{number}.test:{port}"), &settings));
    let mut other = to_host(format!("http://crm.test:{port}"), &settings);
    Arc::make_mut(&mut other.job).queue.source = "b".into();
    tokio::select! {
        biased;
        _ = futures_util::future::join_all((0..600).map(hang)) => panic!("the other source waited for their timeouts"),
        outcome = async { tokio::time::sleep(Duration::from_millis(200)).await; transport.deliver(other).await } => {
            assert_eq!(outcome.status, Some(401));
        }
    }
    drop(release);
}
