//! Copies and joins objects inside S3, so that their bytes never pass through the gateway.

use std::ops::Range;

use futures::stream::{self, StreamExt, TryStreamExt};
use http::Method;

use super::s3::{Call, S3, range_header};
use super::{Cloud, quoted, unquoted};
use crate::model::limits;
use crate::store::backing::{Backing, Fault, Outcome, Piece, Target};

const PARALLEL_PARTS: usize = 4;

/// One part of the result: a piece's index, and a range of that piece.
pub type Span = (usize, Range<u64>);

/// The parts to copy; none if S3's limits on parts rule it out.
pub fn plan(pieces: &[Piece]) -> Option<Vec<Span>> {
    let mut spans = Vec::new();
    for (index, piece) in pieces.iter().enumerate() {
        if piece.size == 0 || (piece.size < limits::MIN_PART_BYTES && index + 1 < pieces.len()) {
            return None;
        }
        let step = piece.size.div_ceil(piece.size.div_ceil(limits::PUT_BYTES));
        spans.extend((0..piece.size.div_ceil(step)).map(|n| (index, n * step..piece.size.min((n + 1) * step))));
    }
    (1..=limits::PARTS as usize).contains(&spans.len()).then_some(spans)
}

pub async fn copy(cloud: &Cloud, s3: &S3, target: Target<'_>, pieces: &[Piece], spans: &[Span]) -> Outcome<String> {
    let location = cloud.location(target.path)?;
    let key = location.as_ref();
    if let [_] = spans {
        let call = s3.creating(Method::PUT, key, target.metadata).header("x-amz-metadata-directive", Some("REPLACE"));
        let call = from(cloud, s3, call, &pieces[0]).await?;
        cloud.look_first(&location, target.mode).await?;
        return unquoted(s3.send(call).await?.xml()?.field(&["ETag"]));
    }
    let begun = s3.send(s3.creating(Method::POST, key, target.metadata).query("uploads", "")).await?.xml()?;
    let id = begun.field(&["UploadId"]).ok_or_else(|| Fault::unavailable("the store sent no upload id"))?;
    let about_upload = |method| Call::new(method, key).query("uploadId", id);
    let joined = async {
        let parts = stream::iter(0..spans.len()).map(|index| async move {
            let (piece, range, number) = (&pieces[spans[index].0], &spans[index].1, index + 1);
            let call = about_upload(Method::PUT).query("partNumber", &number.to_string());
            let call = call
                .header("x-amz-copy-source-range", (range.end - range.start < piece.size).then(|| range_header(range)));
            let etag = unquoted(s3.send(from(cloud, s3, call, piece).await?).await?.xml()?.field(&["ETag"]))?;
            let etag = quick_xml::escape::escape(quoted(&etag)).into_owned();
            Ok::<_, Fault>(format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"))
        });
        let parts: String = parts.buffered(PARALLEL_PARTS).try_collect::<Vec<_>>().await?.concat();
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let call = about_upload(Method::POST).only_if(target.mode).body(body.into());
        cloud.look_first(&location, target.mode).await?;
        let reply = s3.send(call.moving(pieces.iter().map(|piece| piece.size).sum())).await?;
        unquoted(reply.written(target.mode)?.xml()?.field(&["ETag"]))
    };
    let joined = joined.await;
    if joined.is_err() {
        // If this fails too, the bucket's lifecycle rule removes the parts.
        let _ = s3.send(about_upload(Method::DELETE)).await;
    }
    joined
}

/// Makes `call` a copy of `piece`. Where no ETag pins the piece, its size is checked and the ETag found is used.
async fn from<'a>(cloud: &Cloud, s3: &S3, call: Call<'a>, piece: &Piece) -> Outcome<Call<'a>> {
    let etag = match &piece.etag {
        Some(etag) => etag.clone(),
        None => {
            let stat = cloud.stat(&piece.path).await?.ok_or(Fault::Missing)?;
            piece.require_size(stat.size)?;
            stat.etag
        }
    };
    let call = call.header("x-amz-copy-source", Some(s3.copy_source(&cloud.key(&piece.path))));
    Ok(call.header("x-amz-copy-source-if-match", Some(quoted(&etag))).moving(piece.size.min(limits::PUT_BYTES)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_for(sizes: &[u64]) -> Option<Vec<Span>> {
        plan(&sizes.iter().map(|&size| Piece { path: String::new(), size, etag: None }).collect::<Vec<_>>())
    }

    #[test]
    fn piece_over_the_copy_limit_is_split_evenly() {
        let (size, half) = (limits::PUT_BYTES + 1, limits::PUT_BYTES / 2 + 1);
        assert_eq!(plan_for(&[size, 7]), Some(vec![(0, 0..half), (0, half..size), (1, 0..7)]));
    }

    #[test]
    fn pieces_that_cannot_be_parts_are_streamed() {
        assert_eq!([plan_for(&[]), plan_for(&[0]), plan_for(&[1, 1])], [None, None, None]);
    }
}
