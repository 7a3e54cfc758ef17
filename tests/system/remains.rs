//! Looks through all that a cluster has stored, for what must not be there.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use centrifuge_loadtest::*;
use flate2::read::MultiGzDecoder;
use parquet::file::reader::SerializedFileReader;
use parquet::record::reader::RowIter;
use sqlx::{AssertSqlSafe, Row};

/// Each with its name, and its bytes unpacked.
pub type Places = Vec<(String, Vec<u8>)>;

/// Every table on MySQL, and every object on S3.
pub async fn stored(cluster: &Cluster) -> Result<Places> {
    let (mut mysql, mut places) = (cluster.stack.mysql().await?, Places::new());
    let columns = "SELECT CAST(CONCAT('`', table_schema, '`.', table_name) AS CHAR), CAST(column_name AS CHAR) \
        FROM information_schema.columns WHERE INSTR(table_schema, ?)";
    for (table, column) in
        sqlx::query_as::<_, (String, String)>(columns).bind(&cluster.name).fetch_all(&mut mysql).await?
    {
        let select = format!("SELECT CAST(`{column}` AS BINARY) FROM {table} WHERE `{column}` IS NOT NULL");
        let rows = match sqlx::query(AssertSqlSafe(select)).fetch_all(&mut mysql).await {
            // It was dropped meanwhile.
            Err(sqlx::Error::Database(error)) if matches!(error.code().as_deref(), Some("42S02" | "42000")) => continue,
            rows => rows?,
        };
        places.push((table, rows.iter().flat_map(|row| unpacked(row.get(0))).collect()));
    }
    let Archive::S3 { client, bucket, prefix } = cluster.archive() else { bail!("the cluster does not use S3") };
    let listed = client.list_objects_v2().bucket(&bucket).prefix(prefix).send().await?;
    ensure!(listed.is_truncated != Some(true), "there are more objects than one listing has");
    for key in listed.contents().iter().filter_map(|object| object.key()) {
        let object = client.get_object().bucket(&bucket).key(key).send().await?.body.collect().await?.into_bytes();
        let mut plain = object.to_vec();
        if key.ends_with(".gz") {
            MultiGzDecoder::new(&object[..]).read_to_end(&mut plain)?;
        } else if key.ends_with(".parquet") {
            for row in RowIter::from_file_into(Box::new(SerializedFileReader::new(object)?)) {
                plain.extend(row?.to_string().bytes());
            }
        }
        places.push((key.to_owned(), plain));
    }
    Ok(places)
}

fn unpacked(value: Vec<u8>) -> Vec<u8> {
    let mut plain = Vec::with_capacity(zstd_safe::get_frame_content_size(&value).ok().flatten().unwrap_or(0) as usize);
    if zstd_safe::decompress(&mut plain, &value).is_ok() { plain } else { value }
}

/// The names of the places that have the text.
pub fn having(places: &Places, text: &str) -> String {
    let found = places.iter().filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text));
    Vec::from_iter(found.map(|(name, _)| name.as_str())).join(", ")
}
