//! A table, captured by the real Debezium, and its copy at an endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use centrifuge_loadtest::*;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Executor, MySqlConnection};

use crate::fixture::*;
use crate::outside::Server;

const CHANGES: usize = 10_000;
const TABLE: &str = "CREATE DATABASE shop; CREATE TABLE shop.customers (id VARCHAR(40) PRIMARY KEY, name TEXT, \
    credit DECIMAL(30, 4), born DATE, seen DATETIME(6), big BIGINT, photo VARBINARY(16)) CHARSET utf8mb4";
/// Each row as MySQL itself writes it out.
const ROWS: &str = "SELECT id, CAST(JSON_OBJECT('id', id, 'name', name, 'credit', CAST(credit AS CHAR), 'born', born, \
    'seen', DATE_FORMAT(seen, '%Y-%m-%dT%H:%i:%s.%f'), 'big', big, 'photo', TO_BASE64(photo)) AS CHAR) FROM shop.customers";

type Rows = BTreeMap<String, Value>;

/// Each statement changes one row.
async fn change(mysql: &mut MySqlConnection, random: &mut SmallRng, exists: &mut [bool], count: usize) -> Result<()> {
    let mut statement = |_| {
        let number = random.random_range(0..exists.len());
        let (id, digits, days) = (format!("'c/{number} é?'"), random.random::<i64>(), random.random_range(0..40_000));
        let name = ["NULL", r#"'Zoë \"Z\" \\ \n'"#, "''"][random.random_range(0..3)];
        let values = format!(
            "name = {name}, credit = {digits}00.0{}, born = '1930-01-01' + INTERVAL {days} DAY, big = {digits}, \
             seen = '1960-01-01 10:00:00.000001' + INTERVAL {days} DAY, photo = UNHEX('{digits:016x}')",
            days % 1_000
        );
        let existed = exists[number];
        exists[number] = !existed || random.random_bool(0.7);
        match (existed, exists[number]) {
            (false, _) => format!("INSERT INTO shop.customers SET id = {id}, {values};"),
            (_, true) => format!("UPDATE shop.customers SET {values} WHERE id = {id};"),
            (_, false) => format!("DELETE FROM shop.customers WHERE id = {id};"),
        }
    };
    for _ in 0..count / 100 {
        mysql
            .execute(AssertSqlSafe(format!("BEGIN; {} COMMIT", String::from_iter((0..100).map(&mut statement)))))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_endpoint_that_fails_ends_with_the_tables_rows_though_centrifuge_is_killed() -> Result<()> {
    let (mut cluster, source) = (on_kafka(1).await?, private(&[Service::Mysql, Service::MysqlReplica]).await?);
    let (copy, mut dice) = (Arc::new(Mutex::new(Rows::new())), SmallRng::seed_from_u64(1));
    let rows = copy.clone();
    let endpoint = busy_crm(&mut cluster, move |request| {
        let id = request.uri.path().strip_prefix("/events/customers/").filter(|id| !id.contains('/')).unwrap();
        let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy().into_owned();
        match request.method.as_str() {
            _ if dice.random_bool(0.05) => return Reply::status(500),
            "PUT" => rows.lock().insert(id, serde_json::from_slice(&request.body).unwrap()),
            _ => rows.lock().remove(&id),
        };
        Reply::ok()
    })?;
    let topic = format!("{}.shop.customers", cluster.name);
    cluster.stack.kafka().create_topic(&topic, 3).await?;
    cluster.configure(QUICK_RETRIES)?;
    cluster.configure(&format!(
        "[[routes]]\ntopic = {topic:?}\ndestinations = ['crm']\nstart = 'earliest'\nunwrap = 'debezium'
         request = {{ method = 'PUT', path = '/customers/{{{{ key.id }}}}' }}\non_delete = {{ method = 'DELETE' }}"
    ))?;
    let (mut mysql, state) = (source.mysql().await?, cluster.directory().join("debezium"));
    mysql.execute(TABLE).await?;
    let (brokers, state) = (&cluster.stack.kafka_brokers, &state.to_string_lossy());
    let arguments = ["--mysql", &source.mysql_url, "--database", "shop", "--brokers", brokers, "--state", state];
    let _debezium = Server::start(&[&["debezium", "--topic-prefix", &cluster.name], &arguments[..]].concat()).await?;
    let mut run = cluster.start(Role::Run).await?;

    let (mut random, mut exists) = (SmallRng::seed_from_u64(2), [false; 400]);
    change(&mut mysql, &mut random, &mut exists, CHANGES * 3 / 4).await?;
    wait_for("half of the changes", LONG_DEADLINE, async || Ok(endpoint.calls() >= CHANGES / 2)).await?;
    run.kill()?;
    change(&mut mysql, &mut random, &mut exists, CHANGES / 4).await?;
    run.restart().await?;

    let succeeded = || endpoint.arrivals().into_iter().filter(Arrival::succeeded).map(|arrival| arrival.key_hash);
    wait_for("every change", LONG_DEADLINE, async || {
        Ok(std::collections::HashSet::<u64>::from_iter(succeeded()).len() >= CHANGES)
    })
    .await?;
    cluster.stack.kafka().offsets(&topic, &cluster.group())?.wait_caught_up(LONG_DEADLINE).await?;
    wait_count(&run, "pending", 0).await?;
    let table: Vec<(String, String)> = sqlx::query_as(ROWS).fetch_all(&mut mysql).await?;
    let table = table.into_iter().map(|(id, row)| Ok((id, serde_json::from_str(&row)?))).collect::<Result<Rows>>()?;
    let copy = copy.lock().clone();
    assert!(table.len() > 200 && copy.keys().eq(table.keys()), "{} rows for {}", copy.len(), table.len());
    copy.values().zip(table.values()).for_each(|(copied, row)| assert_eq!(copied, row));
    assert!(cluster.rejects().await?.is_empty() && endpoint.calls() > CHANGES + CHANGES / 30);
    Ok(())
}
