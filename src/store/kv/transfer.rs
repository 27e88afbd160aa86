//! Moves a catalog from one engine to another. At no moment can gateways start on both copies, or on half of one.

use std::path::Path;

use super::{Batch, Engine, Kv, Source, open_any, successor};
use crate::model::{Code, Result, limits};

/// While this row is there, the store is no catalog to serve from. It sorts before every table.
const MARK: &[u8] = b"!moved";
const ARRIVING: &[u8] = b"arriving";
const LEFT: &[u8] = b"left";
const FIRST_ROW: &[u8] = b"\"";
const END: &[u8] = &[0xFF];

pub(super) async fn require_in_place(store: &dyn Source) -> Result<()> {
    match store.get(MARK).await?.as_deref() {
        None => Ok(()),
        Some(ARRIVING) => {
            Err(Code::Conflict.because("this catalog's move was cut off; run `lakegate catalog move` again"))
        }
        Some(_) => Err(Code::Conflict.because("this catalog has moved; start with --catalog postgres://...")),
    }
}

/// Moves the embedded catalog under `data` to `to`, and gives the number of rows. It can be repeated if cut off.
pub async fn move_catalog(data: &Path, to: &Engine) -> Result<u64> {
    if !matches!(to, Engine::Postgres(_)) {
        return Err(Code::InvalidArgument.because("a catalog moves to PostgreSQL only; give --to postgres://..."));
    }
    let from = super::embedded::engine_in(data).ok_or_else(|| {
        Code::NotFound.because(format!("{} holds no catalog; give the gateway's --data folder", data.display()))
    })?;
    let (from, to) = (open_any(&from, data).await?, open_any(to, data).await?);
    let moved = transfer(&*from, &*to).await;
    from.close().await?;
    to.close().await?;
    moved
}

async fn transfer(from: &dyn Kv, to: &dyn Kv) -> Result<u64> {
    let mark = |value: Option<&[u8]>| Batch::from([(MARK.to_vec(), value.map(<[u8]>::to_vec))]);
    let turn = to.turn().await?;
    if turn.get(MARK).await?.as_deref() != Some(ARRIVING) {
        require_in_place(from).await?;
        if !turn.scan(&[], END, 1).await?.is_empty() {
            return Err(Code::Conflict.because("that database holds a catalog already; give an empty one"));
        }
    }
    turn.commit(mark(Some(ARRIVING))).await?;
    // The source may have been served from since an earlier attempt, so nothing of that attempt can stay.
    copy_rows(to, to, |_| None).await?;
    let rows = copy_rows(from, to, Some).await?;
    from.turn().await?.commit(mark(Some(LEFT))).await?;
    to.turn().await?.commit(mark(None)).await?;
    Ok(rows)
}

async fn copy_rows(from: &dyn Kv, to: &dyn Kv, value: fn(Vec<u8>) -> Option<Vec<u8>>) -> Result<u64> {
    let (mut start, mut rows) = (FIRST_ROW.to_vec(), 0);
    loop {
        let page = from.scan(&start, END, limits::PAGE).await?;
        let Some((last, _)) = page.last() else { return Ok(rows) };
        start = successor(last);
        rows += page.len() as u64;
        to.turn().await?.commit(page.into_iter().map(|(key, bytes)| (key, value(bytes))).collect()).await?;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::kv::MemoryKv;

    async fn holding(rows: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) -> Arc<MemoryKv> {
        let store = MemoryKv::new();
        let batch = rows.into_iter().map(|(key, value)| (key, Some(value))).collect();
        store.turn().await.unwrap().commit(batch).await.unwrap();
        store
    }

    #[tokio::test]
    async fn cut_off_move_is_repeated_from_scratch_and_retires_its_source() {
        let rows: Vec<_> = (0..2500).map(|n| (format!("live:{n:04}").into_bytes(), vec![n as u8])).collect();
        let from = holding(rows.clone()).await;
        let to = holding([(MARK.to_vec(), ARRIVING.to_vec()), (b"live:stale".to_vec(), vec![])]).await;
        assert!(require_in_place(&*to).await.unwrap_err().message.contains("cut off"));
        assert_eq!(transfer(&*from, &*to).await.unwrap(), 2500);
        assert!(to.scan(&[], END, usize::MAX).await.unwrap() == rows);
        assert!(transfer(&*from, &*MemoryKv::new()).await.unwrap_err().message.contains("has moved"));
    }

    #[tokio::test]
    async fn another_catalog_is_never_overwritten() {
        let (from, to) = (holding([(b"a".to_vec(), vec![1])]).await, holding([(b"a".to_vec(), vec![2])]).await);
        assert!(transfer(&*from, &*to).await.unwrap_err().message.contains("holds a catalog already"));
        assert_eq!(to.get(b"a").await.unwrap(), Some(vec![2]));
        require_in_place(&*from).await.unwrap();
    }
}
