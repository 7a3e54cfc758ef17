use std::sync::Arc;

use bytes::Bytes;
use centrifuge_storage::StorageError;
use centrifuge_storage::archive::{self, Archive, Listed};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::services::{random_name, variable};

async fn s3(bucket: &str, prefix: &str, endpoint: &str) -> Arc<dyn Archive> {
    // With these set, the SDK asks no instance metadata service.
    variable("AWS_ACCESS_KEY_ID");
    assert_eq!(variable("AWS_EC2_METADATA_DISABLED"), "true");
    archive::open(&format!("s3://{bucket}/{prefix}"), Some(endpoint)).unwrap()
}

macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        mod on_s3 {
            use super::*;
            $(#[tokio::test]
            async fn $test() {
                let prefix = format!("{}/a b/", random_name());
                super::$test(&*s3(&variable("S3_BUCKET"), &prefix, &variable("S3_ENDPOINT")).await).await;
            })*
        }
        mod in_a_folder {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("file://{}/not%20yet/made", folder.path().display());
                super::$test(&*super::archive::open(&url, None).unwrap()).await;
            })*
        }
    };
}

suite!(objects_come_back_whole, listing_keeps_to_its_prefix_and_order, listing_pages, a_check_leaves_nothing);

async fn objects_come_back_whole(archive: &dyn Archive) {
    let (key, body) = ("v1/date=2030-01-02/hour=03/a.jsonl.gz", (0..=255).cycle().take(3 << 20).collect::<Bytes>());
    assert!(matches!(archive.get(key).await, Err(StorageError::Missing(what)) if what.ends_with(key)));
    archive.put(key, body.clone()).await.unwrap();
    archive.put(key, body.clone()).await.expect("a put whose reply was lost is repeated");
    assert!(archive.get(key).await.unwrap() == body);
    assert_eq!(archive.objects("", None).await.unwrap(), [Listed { key: key.into(), size: 3 << 20 }]);
    assert_eq!(archive.get_range(key, 300..303).await.unwrap(), body[300..303]);
    for _ in 0..2 {
        archive.delete(key).await.unwrap();
    }
    assert!(matches!(archive.get_range(key, 0..1).await, Err(StorageError::Missing(_))));
}

async fn listing_keeps_to_its_prefix_and_order(archive: &dyn Archive) {
    let keys = ["v1/d=1.x", "v1/d=1/h=1/B", "v1/d=1/h=1/a", "v1/d=1/h=2/a", "v1/d=10/h=1/a", "v1/d=2/h=1/a", "v2/a"];
    for key in keys.iter().rev() {
        archive.put(key, Bytes::new()).await.unwrap();
    }
    assert_eq!(archive.list("", None).await.unwrap(), keys);
    assert_eq!(archive.list("v1/d=1/", None).await.unwrap(), keys[1..4]);
    assert_eq!(archive.list("v1/d=1", Some(keys[1])).await.unwrap(), keys[2..5]);
    assert_eq!(archive.list("v1/", Some("v1/d=1/h=2")).await.unwrap(), keys[3..6]);
    assert_eq!(archive.list("v1/", Some(keys[5])).await.unwrap(), [""; 0]);
    assert_eq!(archive.list("v3/", None).await.unwrap(), [""; 0]);
}

async fn listing_pages(archive: &dyn Archive) {
    let keys: Vec<_> = (0..1010).map(|n| format!("v1/h={}/{n:04}", n / 400)).collect();
    let puts = stream::iter(&keys).map(|key| archive.put(key, Bytes::new())).buffer_unordered(16);
    puts.try_collect::<()>().await.unwrap();
    let first = archive.list("v1/", None).await.unwrap();
    assert!(first.len() < keys.len());
    let rest = archive.list("v1/", first.last().map(String::as_str)).await.unwrap();
    assert_eq!([first, rest].concat(), keys);
}

async fn a_check_leaves_nothing(archive: &dyn Archive) {
    assert_eq!(archive.list("", None).await.unwrap(), [""; 0]);
    archive.check().await.unwrap();
    assert_eq!(archive.list("", None).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_missing_bucket_is_named() {
    let bucket = random_name();
    let error = s3(&bucket, "", &variable("S3_ENDPOINT")).await.check().await.unwrap_err();
    assert!(matches!(&error, StorageError::Invalid(text) if text.contains(&bucket) && text.contains("NoSuchBucket")));
}

#[tokio::test]
async fn a_store_that_never_answers_is_unavailable() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let archive = s3("bucket", "", &format!("http://{}", silent.local_addr().unwrap())).await;
    tokio::time::pause();
    let error = archive.put("a", Bytes::new()).await.unwrap_err();
    assert!(matches!(&error, StorageError::Unavailable(text) if text.contains("time")), "{error}");
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let archive = archive::open(file.path().to_str().unwrap(), None).unwrap();
    let error = archive.check().await.unwrap_err();
    assert!(matches!(&error, StorageError::Invalid(text) if text.contains(archive.location())), "{error}");
}

#[tokio::test]
async fn a_key_stays_inside_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let archive = archive::open(folder.path().join("inner").to_str().unwrap(), None).unwrap();
    for key in ["../outside", &format!("{}/outside", folder.path().display())] {
        assert!(matches!(archive.put(key, Bytes::new()).await, Err(StorageError::Invalid(_))), "{key}");
    }
}

#[tokio::test]
async fn a_bad_location_names_its_setting() {
    let cases = [
        ("", None, "archive.url"),
        ("gs://bucket", None, "archive.url"),
        ("s3:///prefix", None, "archive.url"),
        ("file://relative/folder", None, "archive.url"),
        ("s3://bucket", Some("localhost:9000"), "archive.endpoint"),
    ];
    for (url, endpoint, setting) in cases {
        let error = archive::open(url, endpoint).err().unwrap();
        assert!(error.to_string().contains(setting), "{url}: {error}");
    }
}
