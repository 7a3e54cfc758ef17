//! Creating, finding and removing JobDBs.

use std::time::Duration;

use centrifuge_schemas::Timestamp;
use centrifuge_storage::StorageError;
use centrifuge_storage::jobdb::{Claim, Description, Filter, JobDbServer, MysqlServer};

use super::backend::{Backend, mysql, run};
use super::samples::batch;
use crate::services::variable;

super::suite!(a_jobdb_lives_until_it_is_removed, clusters_see_only_their_own, an_incomplete_jobdb_is_only_listed);

async fn a_jobdb_lives_until_it_is_removed(backend: &Backend) {
    let (server, began) = (&backend.server, Timestamp::now() - Duration::from_secs(1));
    assert_eq!(server.list().await.unwrap(), [""; 0]);
    let db = backend.spare().await;
    assert_eq!(server.list().await.unwrap(), [db.name()]);
    let time = db.name().rsplit('_').nth(1).unwrap();
    let created_at = jiff::Timestamp::strptime("%Y%m%d%H%M%S%z", format!("{time}+0000")).unwrap();
    assert!((began..=Timestamp::now()).contains(&created_at.into()));
    assert_eq!(db.describe().await, Ok(Description { used: false, sealed: false }));
    let mut writer = db.claim(Claim::Own).await.unwrap();
    writer.commit(&batch([1])).await.unwrap();

    for _ in 0..2 {
        server.remove(db.name()).await.unwrap();
    }
    let missing = Some(StorageError::Missing(format!("JobDB {}", db.name())));
    assert_eq!(writer.commit(&batch([2])).await, Err(StorageError::Fenced));
    assert_eq!(server.open(db.name()).await.err(), missing);
    assert_eq!(db.describe().await.err(), missing);
    assert_eq!(db.scan(&Filter::default(), None, 1).await.err(), missing);
    assert_eq!(db.claim(Claim::Own).await.err(), missing);
    assert_eq!(server.list().await.unwrap(), [""; 0]);
    assert_eq!(backend.folder.iter().flat_map(|folder| folder.path().read_dir().unwrap()).count(), 0);
}

async fn clusters_see_only_their_own(backend: &Backend) {
    let own = backend.spare().await;
    let long = "-a-name-that-is-far-too-long-for-mysql-to-take-whole".repeat(2);
    let neighbours = ["_b", "-b", "_B", "_20300101000000", "`é/%", &format!("{long}1"), &format!("{long}2")];
    let mut made = Vec::new();
    for server in neighbours.map(|suffix| backend.neighbour(suffix)) {
        made.push((server.create().await.unwrap(), server));
    }
    assert_eq!(backend.server.list().await.unwrap(), [own.name()]);
    for (name, server) in &made {
        assert!(name.len() < 64 && *name == name.to_lowercase() && name.contains(&backend.cluster[..10]), "{name}");
        assert!(matches!(backend.server.open(name).await, Err(StorageError::Invalid(_))));
        assert!(matches!(backend.server.remove(name).await, Err(StorageError::Invalid(_))));
        assert_eq!(server.list().await.unwrap(), [name.as_str()]);
        server.remove(name).await.unwrap();
    }
}

async fn an_incomplete_jobdb_is_only_listed(backend: &Backend) {
    let name = format!("centrifuge_{}_20300102030405_abcd1234", backend.cluster);
    match &backend.folder {
        Some(folder) => std::fs::write(folder.path().join(format!("{name}.draft")), "").unwrap(),
        None => backend.tamper(&name, "CREATE TABLE format_version (version INT PRIMARY KEY)").await,
    }
    assert_eq!(backend.server.list().await.unwrap(), [name.as_str()]);
    assert!(matches!(backend.server.open(&name).await, Err(StorageError::Missing(_))));
    backend.server.remove(&name).await.unwrap();
    assert_eq!(backend.server.list().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_check_tells_what_a_user_lacks_and_the_documented_grants_suffice() {
    let (backend, mut admin) = (Backend::mysql(), mysql().await);
    let (user, password) = (&backend.cluster, "p@ss/w#rd?");
    let url = variable("MYSQL_URL");
    let as_user = |password| {
        MysqlServer::new(&format!("mysql://{user}:{password}@{}/ignored", url.rsplit('@').next().unwrap()), user)
            .unwrap()
    };
    run(&mut admin, format!("CREATE USER {user} IDENTIFIED BY '{password}'")).await;
    let (wrong_password, no_grants) = (as_user("hunter2").check().await, as_user(password).check().await);
    run(&mut admin, format!("GRANT CREATE, DROP, INSERT, SELECT ON `centrifuge\\_{user}\\_%`.* TO {user}")).await;
    let granted = async {
        let server = as_user(password);
        server.check().await?;
        server.lock_cluster().await?;
        let db = server.open(&server.create().await?).await?;
        db.claim(Claim::Own).await?.commit(&batch([1])).await?;
        db.scan(&Filter::default(), None, 10).await?;
        server.remove(db.name()).await
    };
    let granted = granted.await;
    run(&mut admin, format!("DROP USER {user}")).await;

    for refusal in [wrong_password, no_grants] {
        let named =
            |text: &str| text.contains("Access denied") && !text.contains("hunter2") && !text.contains(password);
        assert!(matches!(&refusal, Err(StorageError::Invalid(text)) if named(text)), "{refusal:?}");
    }
    assert_eq!(granted, Ok(()));
    let left = sqlx::query("SELECT 1 FROM information_schema.schemata WHERE INSTR(schema_name, ?)").bind(user);
    assert_eq!(left.fetch_all(&mut admin).await.unwrap().len(), 0);
}
