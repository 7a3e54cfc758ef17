//! One suite for the catalog, on MySQL and on SQLite.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use centrifuge_storage::StorageError;
use centrifuge_storage::catalog::{Catalog, CatalogStore, Change, Entries, MemoryCatalog, SqlCatalog};
use centrifuge_storage::jobdb::MysqlServer;
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tempfile::TempDir;

use crate::services::{random_name, variable};

struct Place {
    cluster: String,
    /// Only SQLite has one.
    folder: Option<TempDir>,
}

impl Place {
    /// On connections of its own, as another process has.
    fn store(&self) -> Arc<dyn CatalogStore> {
        Arc::new(match &self.folder {
            Some(folder) => SqlCatalog::sqlite(&folder.path().join("data"), &self.cluster).unwrap(),
            None => SqlCatalog::mysql(&MysqlServer::new(&variable("MYSQL_URL"), &self.cluster).unwrap()),
        })
    }

    fn catalog(&self) -> Catalog {
        Catalog::among(vec![self.store()])
    }

    async fn only_log(&self) -> u64 {
        let [log] = self.store().logs().await.unwrap()[..] else { panic!("there is not exactly one log") };
        log
    }
}

fn set(key: &str, value: &str) -> Entries {
    [(key.to_owned(), Some(value.to_owned()))].into()
}

fn continued(log: u64) -> [Change; 1] {
    [Change { key: "/continued".into(), value: Some(format!("{log}@memory")) }]
}

async fn keys(catalog: &Catalog) -> Vec<String> {
    catalog.read("").await.unwrap().into_keys().collect()
}

async fn entries_last_and_stay_text(place: &Place) {
    let catalog = place.catalog();
    assert!(keys(&catalog).await.is_empty());
    assert_eq!(place.store().logs().await, Ok(Vec::new()), "reading makes nothing");
    let (odd, long) = ("a/'); DROP TABLE `x`; -- \\\0\u{1F600} ", "v".repeat(100_000));
    let entries: Entries = [(odd, odd), ("a/A", ""), ("a/a", &long), ("b/gone", "1")]
        .into_iter()
        .flat_map(|(key, value)| set(key, value))
        .collect();
    catalog.write(entries).await.unwrap();
    catalog.write([("b/gone".to_owned(), None)].into()).await.unwrap();

    let other = place.catalog();
    let wanted = [(odd, odd), ("a/A", ""), ("a/a", &long)].map(|(key, value)| (key.to_owned(), value.to_owned()));
    assert_eq!(other.read("a/").await.unwrap(), BTreeMap::from(wanted));
    assert!(other.read("b/").await.unwrap().is_empty());
}

async fn of_two_that_saw_the_same_one_commits(place: &Place) {
    let (one, other) = (place.catalog(), place.catalog());
    for value in ["first", "later"] {
        let (seen, seen_too) = (one.load().await.unwrap(), other.load().await.unwrap());
        assert_eq!(one.commit(&seen, set("key", value)).await, Ok(true));
        assert_eq!(other.commit(&seen_too, set("key", "lost")).await, Ok(false));
        assert_eq!(other.load().await.unwrap().get("key"), Some(value));
    }
}

async fn busy_writers_lose_nothing_and_the_log_stays_short(place: &Place) {
    let write = async |writer: usize| {
        let catalog = place.catalog();
        for round in 0..20 {
            let churn = (0..100).flat_map(|key| set(&format!("churn/{key}"), &format!("{writer} {round}")));
            catalog.write(churn.chain(set(&format!("kept/{writer}/{round}"), "")).collect()).await.unwrap();
        }
    };
    join_all((0..3).map(write)).await;
    let (catalog, store) = (place.catalog(), place.store());
    assert_eq!(catalog.read("kept/").await.unwrap().len(), 60);
    catalog.reconcile(&BTreeSet::new()).await.unwrap();
    assert!(store.read(place.only_log().await, 0).await.unwrap().len() < 2_500);
}

async fn it_leaves_a_retiring_server_and_goes_to_its_own(place: &Place) {
    let elsewhere: Arc<dyn CatalogStore> = Arc::new(MemoryCatalog::default());
    let among = || Catalog::among(vec![place.store(), elsewhere.clone()]);
    let (mover, bystander) = (among(), among());
    bystander.write(set("before", "")).await.unwrap();
    mover.reconcile(&[place.store().name().to_owned()].into()).await.unwrap();
    bystander.write(set("after", "")).await.unwrap();
    assert_eq!(place.store().logs().await, Ok(Vec::new()));
    assert_eq!(keys(&Catalog::among(vec![elsewhere.clone()])).await, ["after", "before"]);

    Catalog::on(place.store(), vec![elsewhere.clone()]).reconcile(&BTreeSet::new()).await.unwrap();
    assert_eq!(elsewhere.logs().await, Ok(Vec::new()));
    assert_eq!(keys(&place.catalog()).await, ["after", "before"]);
}

async fn a_move_that_was_cut_short_is_finished_by_the_next_reader(place: &Place) {
    place.catalog().write(set("key", "")).await.unwrap();
    let (home, log) = (Arc::new(MemoryCatalog::default()), place.only_log().await);
    home.create(log + 1).await.unwrap();
    assert_eq!(place.store().append(log, 3, &continued(log + 1)).await, Ok(true));
    let refusal = place.catalog().read("").await.unwrap_err().to_string();
    assert!(refusal.contains("moving to memory"), "{refusal}");
    assert_eq!(keys(&Catalog::among(vec![place.store(), home.clone()])).await, ["key"]);
    assert_eq!((place.store().logs().await, home.logs().await), (Ok(Vec::new()), Ok(vec![log + 1])));
}

async fn a_move_to_a_server_that_was_emptied_begins_anew(place: &Place) {
    place.catalog().write(set("key", "")).await.unwrap();
    let (home, log) = (Arc::new(MemoryCatalog::default()), place.only_log().await);
    assert_eq!(place.store().append(log, 3, &continued(log + 1)).await, Ok(true));
    assert_eq!(keys(&Catalog::among(vec![place.store(), home.clone()])).await, ["key"]);
    assert_eq!(keys(&Catalog::among(vec![home])).await, ["key"]);
}

async fn a_second_catalog_is_merged(place: &Place) {
    let lost: Arc<dyn CatalogStore> = Arc::new(MemoryCatalog::default());
    let knew_both = Catalog::among(vec![lost.clone(), place.store()]);
    knew_both.write([("both".to_owned(), None)].into_iter().chain(set("first", "")).collect()).await.unwrap();
    assert_eq!(keys(&knew_both).await, ["first"]);
    place.catalog().write(set("both", "second")).await.unwrap();
    assert_eq!(keys(&Catalog::among(vec![lost.clone(), place.store()])).await, ["both"]);
    for _ in 0..2 {
        knew_both.reconcile(&BTreeSet::new()).await.unwrap();
    }
    assert_eq!(keys(&place.catalog()).await, ["both", "first"]);
    assert_eq!(lost.logs().await, Ok(Vec::new()));
}

async fn a_server_with_two_names_keeps_it(place: &Place) {
    let alias = match &place.folder {
        Some(folder) => SqlCatalog::sqlite(&folder.path().join("data/../data"), &place.cluster).unwrap(),
        None => {
            let url = variable("MYSQL_URL").replace("127.0.0.1", "localhost");
            SqlCatalog::mysql(&MysqlServer::new(&url, &place.cluster).unwrap())
        }
    };
    assert_ne!(alias.name(), place.store().name());
    place.catalog().write(set("key", "")).await.unwrap();
    Catalog::on(Arc::new(alias), vec![place.store()]).reconcile(&BTreeSet::new()).await.unwrap();
    assert_eq!(keys(&place.catalog()).await, ["key"]);
}

async fn one_that_is_named_is_taken_over(place: &Place) {
    let catalog = Catalog::in_memory();
    catalog.write(set("both", "own")).await.unwrap();
    place.catalog().write(set("both", "previous").into_iter().chain(set("key", "")).collect()).await.unwrap();
    catalog.merge_from(&place.store()).await.unwrap();
    let merged = catalog.load().await.unwrap();
    assert_eq!((merged.get("both"), merged.get("key")), (Some("own"), Some("")));
    assert_eq!(place.store().logs().await, Ok(Vec::new()));
}

async fn one_that_was_replaced_is_read_anew(place: &Place) {
    let catalog = place.catalog();
    catalog.write(set("old", "").into_iter().chain(set("older", "")).collect()).await.unwrap();
    assert_eq!(keys(&catalog).await, ["old", "older"]);
    place.store().remove(place.only_log().await).await.unwrap();
    place.catalog().write(set("new", "")).await.unwrap();
    catalog.write(set("newer", "")).await.unwrap();
    assert_eq!(keys(&place.catalog()).await, ["new", "newer"]);
}

async fn a_newer_format_is_refused_and_left_alone(place: &Place) {
    let (store, format) = (place.store(), [Change { key: "/format".into(), value: Some("2".into()) }]);
    store.create(1).await.unwrap();
    store.append(1, 0, &format).await.unwrap();
    let Err(StorageError::Invalid(cause)) = place.catalog().write(set("key", "")).await else { panic!("it wrote") };
    assert!(cause.contains("format 2") && cause.contains("upgrade"), "{cause}");
    assert_eq!(store.read(1, 0).await.unwrap(), format);
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            use super::*;

            #[tokio::test]
            async fn mysql() {
                let place = Place { cluster: random_name(), folder: None };
                $test(&place).await;
                let sql = format!("DROP DATABASE `centrifuge_{}_catalog`", place.cluster);
                let mut mysql = MySqlConnection::connect(&variable("MYSQL_URL")).await.unwrap();
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut mysql).await.unwrap();
            }

            #[tokio::test]
            async fn sqlite() {
                $test(&Place { cluster: random_name(), folder: Some(TempDir::new().unwrap()) }).await;
            }
        })*
    };
}

on_both!(
    entries_last_and_stay_text,
    of_two_that_saw_the_same_one_commits,
    busy_writers_lose_nothing_and_the_log_stays_short,
    it_leaves_a_retiring_server_and_goes_to_its_own,
    a_move_that_was_cut_short_is_finished_by_the_next_reader,
    a_move_to_a_server_that_was_emptied_begins_anew,
    a_second_catalog_is_merged,
    a_server_with_two_names_keeps_it,
    one_that_is_named_is_taken_over,
    one_that_was_replaced_is_read_anew,
    a_newer_format_is_refused_and_left_alone,
);
