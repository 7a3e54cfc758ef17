//! One suite for the registry, on Consul and in one process, and for what is built on it.

mod keys;
mod ownership;

use std::sync::Arc;
use std::time::Duration;

use centrifuge_cluster::registry::{ConsulRegistry, Fleet, LocalRegistry, Registry, View};
use centrifuge_schemas::Selector;
use centrifuge_storage::StorageError;
use centrifuge_storage::catalog::Catalog;
use centrifuge_storage::jobdb::{JobDbServer, SqliteFolder};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const DEADLINE: Duration = Duration::from_secs(60);

/// A registry and two JobDB servers.
struct Cluster {
    registry: Arc<dyn Registry>,
    servers: Vec<Arc<dyn JobDbServer>>,
    catalog: Catalog,
    _folder: TempDir,
}

fn consul(cluster: &str) -> Arc<dyn Registry> {
    let url = std::env::var("CONSUL_URL").expect("CONSUL_URL is not set; run the tests with compose/stack test");
    Arc::new(ConsulRegistry::new(url.parse().unwrap(), None, cluster, None).unwrap())
}

fn unique() -> String {
    format!("test-{:x}", rand::random::<u64>())
}

impl Cluster {
    fn new(on_consul: bool) -> Self {
        let (folder, name) = (TempDir::new().unwrap(), unique());
        let registry = if on_consul { consul(&name) } else { Arc::new(LocalRegistry::open(&folder, &name).unwrap()) };
        let server = |path| Arc::new(SqliteFolder::new(folder.path().join(path), &name).unwrap()) as _;
        Self { registry, servers: ["a", "b"].map(server).into(), catalog: Catalog::in_memory(), _folder: folder }
    }

    /// As another process sees it.
    fn fleet(&self) -> Fleet {
        Fleet::new(self.registry.clone(), self.servers.clone(), self.catalog.clone())
    }

    async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) {
        let fleet = self.fleet();
        let mut views = fleet.watch();
        let met = tokio::time::timeout(DEADLINE, views.wait_for(|view| view.problem.is_none() && condition(view)));
        assert!(met.await.is_ok(), "waited in vain until {what}");
    }

    async fn wipe(&self) {
        for key in self.registry.list("", None).await.unwrap().entries.keys() {
            self.registry.delete(key).await.unwrap();
        }
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            async fn run(on_consul: bool) {
                let cluster = super::Cluster::new(on_consul);
                super::$test(&cluster).await;
                cluster.wipe().await;
            }

            #[tokio::test]
            async fn consul() {
                run(true).await;
            }

            #[tokio::test]
            async fn local() {
                run(false).await;
            }
        })*
    };
}
use on_both;

#[tokio::test]
async fn clusters_on_one_consul_are_apart() {
    let name = unique();
    let (short, long) = (consul(&name), consul(&format!("{name}2")));
    long.put("key", "value").await.unwrap();
    assert!(short.list("", None).await.unwrap().entries.is_empty());
    long.delete("key").await.unwrap();
}

#[tokio::test]
async fn consul_gets_the_token_in_a_header_and_no_error_shows_it() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = ConsulRegistry::new(
        format!("http://{}", listener.local_addr().unwrap()).parse().unwrap(),
        Some("s3cret\n"),
        "c",
        None,
    )
    .unwrap();
    let refuse = async {
        let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"\r\n\r\n") {
            request.push(stream.read_u8().await.unwrap());
        }
        stream.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 6\r\n\r\ns3cret").await.unwrap();
        String::from_utf8(request).unwrap()
    };
    let (request, listed) = tokio::join!(refuse, registry.list("", None));
    assert!(request.contains("x-consul-token: s3cret\r\n") && request.matches("s3cret").count() == 1, "{request}");
    let Err(StorageError::Invalid(error)) = listed else { panic!("{listed:?}") };
    assert!(error.contains("consul.token") && !error.contains("s3cret"), "{error}");
}

#[tokio::test]
async fn the_local_registry_refuses_a_second_user_and_keeps_only_its_pauses() {
    let folder = TempDir::new().unwrap();
    let pause = Selector { source: Some("shop".into()), destination: None };
    let registry = Arc::new(LocalRegistry::open(&folder, "one").unwrap());
    let session = registry.open_session("first").await.unwrap();
    assert!(registry.acquire("lock", "", &session).await.unwrap());
    Fleet::new(registry.clone(), Vec::new(), Catalog::in_memory()).pause(&pause).await.unwrap();

    let refusal = LocalRegistry::open(&folder, "one").err().unwrap().to_string();
    assert!(refusal.contains("another process") && refusal.contains("consul.url"), "{refusal}");
    assert!(LocalRegistry::open(&folder, "two").is_ok());

    drop(registry);
    let registry = Arc::new(LocalRegistry::open(&folder, "one").unwrap());
    assert!(registry.list("lock", None).await.unwrap().entries.is_empty());
    assert_eq!(Fleet::new(registry, Vec::new(), Catalog::in_memory()).pauses().await.unwrap(), [pause]);
}
