//! Reads an archive as any other tool would: gzipped JSON Lines and Parquet, in a folder or in S3.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::*;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::Outcome;

pub enum Archive {
    Folder(PathBuf),
    S3 { client: aws_sdk_s3::Client, bucket: String, prefix: String },
}

impl Archive {
    /// The keys, or the paths, of its objects.
    pub async fn objects(&self) -> Result<Vec<String>> {
        Ok(self.list(".jsonl.gz").await?.into_iter().map(|(name, _)| name).collect())
    }

    /// Those of the history's, with their sizes.
    pub async fn history_objects(&self) -> Result<Vec<(String, u64)>> {
        self.list(".parquet").await
    }

    async fn list(&self, suffix: &str) -> Result<Vec<(String, u64)>> {
        let mut names = Vec::new();
        match self {
            Self::Folder(folder) => list_folder(folder, &mut names)?,
            Self::S3 { client, bucket, prefix } => {
                let mut pages = client.list_objects_v2().bucket(bucket).prefix(prefix).into_paginator().send();
                while let Some(page) = pages.try_next().await.context("cannot list the archive")? {
                    let objects = page.contents().iter();
                    names.extend(objects.filter_map(|it| Some((it.key()?.to_owned(), it.size()?.unsigned_abs()))));
                }
            }
        }
        names.retain(|(name, _)| name.ends_with(suffix));
        names.sort();
        Ok(names)
    }

    /// Every row of the history.
    pub async fn history(&self) -> Result<Vec<Outcome>> {
        let mut rows = Vec::new();
        for (name, _) in self.history_objects().await? {
            let object = self.read(&name).await.with_context(|| format!("cannot read {name}"))?;
            rows.extend(Outcome::from_parquet(object.into()).with_context(|| format!("{name} is damaged"))?);
        }
        Ok(rows)
    }

    /// Every line of every object.
    pub async fn lines(&self) -> Result<Vec<Value>> {
        let mut lines = Vec::new();
        for name in self.objects().await? {
            let object = self.read(&name).await.with_context(|| format!("cannot read {name}"))?;
            for line in BufReader::new(flate2::read::MultiGzDecoder::new(&object[..])).lines() {
                let line = line.with_context(|| format!("{name} is damaged"))?;
                lines.push(serde_json::from_str(&line).with_context(|| format!("{name} has a damaged line"))?);
            }
        }
        Ok(lines)
    }

    /// The request body that an archived line holds.
    pub fn body_of(line: &Value) -> Result<Vec<u8>> {
        match line["payload_text"].as_str() {
            Some(text) => Ok(text.into()),
            None => Ok(BASE64_STANDARD.decode(line["payload_base64"].as_str().context("a line has no body")?)?),
        }
    }

    async fn read(&self, name: &str) -> Result<Vec<u8>> {
        match self {
            Self::Folder(_) => Ok(std::fs::read(name)?),
            Self::S3 { client, bucket, .. } => {
                Ok(client.get_object().bucket(bucket).key(name).send().await?.body.collect().await?.to_vec())
            }
        }
    }

    /// Removes what is in S3; a folder goes with the cluster's directory.
    pub(crate) async fn delete(&self) -> Result<()> {
        if let Self::S3 { client, bucket, .. } = self {
            let delete = |(key, _)| client.delete_object().bucket(bucket).key(key).send();
            stream::iter(self.list("").await?).map(delete).buffer_unordered(8).try_for_each(async |_| Ok(())).await?;
        }
        Ok(())
    }
}

fn list_folder(folder: &Path, names: &mut Vec<(String, u64)>) -> Result<()> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            list_folder(&path, names)?;
        } else {
            names.push((path.display().to_string(), path.metadata().map_or(0, |file| file.len())));
        }
    }
    Ok(())
}
