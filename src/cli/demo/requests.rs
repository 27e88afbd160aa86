//! The S3 requests of the demo's jobs.

use anyhow::{Context as _, Result, ensure};
use http::Method;
use http::header::ETAG;
use serde::Serialize;
use serde_json::json;

use crate::cli::client::{Client, NOTHING, segment};

pub type File = (String, Vec<u8>);

pub async fn put(client: &Client, file: File) -> Result<()> {
    s3(client, Method::PUT, file, 200).await
}

pub async fn s3(client: &Client, method: Method, file: File, expected: u16) -> Result<()> {
    send(client, method, file, NOTHING, expected).await.map(drop)
}

/// Does what Spark does with Hadoop's magic committer and no wrapper. Each task leaves an upload and a note that names
/// it, and the driver then completes the uploads. This driver dies after `completed` of them.
pub async fn spark_job(client: &Client, output: &str, job: u32, files: Vec<File>, completed: usize) -> Result<()> {
    let mut pending = Vec::new();
    for (task, (name, bytes)) in files.into_iter().enumerate() {
        let key = format!("{output}{name}");
        let begun =
            send(client, Method::POST, (key.clone(), Vec::new()), &[("uploads", "")], 200).await?.text().await?;
        let upload = begun.split_once("<UploadId>").and_then(|(_, rest)| rest.split_once('<'));
        let upload = upload.context("the demo's upload got no id")?.0.to_owned();
        let query = [("partNumber", "1"), ("uploadId", upload.as_str())];
        let part = send(client, Method::PUT, (key.clone(), bytes), &query, 200).await?;
        let etag = part.headers().get(ETAG).context("the demo's part got no ETag")?.to_str()?.to_owned();
        let note = json!({ "commits": [{ "destinationKey": key, "uploadId": upload }] }).to_string();
        put(client, (format!("{output}__magic_job-{job}/job-{job}/00/task_{task}.pendingset"), note.into())).await?;
        pending.push((key, upload, etag));
    }
    for (key, upload, etag) in pending.into_iter().take(completed) {
        let part = format!("<Part><PartNumber>1</PartNumber><ETag>{etag}</ETag></Part>");
        let body = format!("<CompleteMultipartUpload>{part}</CompleteMultipartUpload>");
        send(client, Method::POST, (key, body.into()), &[("uploadId", upload)], 200).await?.text().await?;
    }
    Ok(())
}

async fn send(
    client: &Client,
    method: Method,
    (key, body): File,
    query: &impl Serialize,
    expected: u16,
) -> Result<reqwest::Response> {
    let path = key.split('/').fold("/lake".to_owned(), |path, name| format!("{path}/{}", segment(name)));
    let reply = client.send(method, &path, query, body).await?;
    let status = reply.status();
    ensure!(
        status == expected,
        "the demo's request for {key} got {status} and not {expected}: {}",
        reply.text().await?
    );
    Ok(reply)
}
