//! Lists live claims, by ranges of names.

use leasehold_core::Result;
use leasehold_core::backend::{Limit, Page, Scan, StoredClaim, StoredQueue};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::error::{column, garbled};
use crate::store::Store;

const LIST: &str =
    "SELECT name, id::text, tolerates, sequence, details FROM @schema@.leasehold_list($1, $2, $3, $4)";

pub(crate) async fn inspect(store: &Store, scan: &Scan) -> Result<Page> {
    let (rows, size) = range(store, LIST, scan).await?;
    let claims = rows.iter().map(claim).collect::<Result<Vec<_>>>()?;
    let mut page = Page::default();
    for queue in claims.chunk_by(|left, right| left.0 == right.0) {
        let Some((name, first)) = queue.first() else { continue };
        let claims = queue.iter().map(|(_, claim)| claim.clone());
        match str::from_utf8(name) {
            Ok(name) => page.queues.push(StoredQueue::new(name.into(), claims.collect())),
            Err(_) => page.strays.push(format!("the row of leasehold_claims with the id {}", first.id)),
        }
    }
    let full = page.queues.len() + page.strays.len() == size;
    page.next = page.queues.last().filter(|_| full).map(|queue| queue.name.clone());
    Ok(page)
}

/// Runs a query that takes the namespace, the lowest and the highest name, and how many names make a full page.
/// Returns that number too.
pub(crate) async fn range(store: &Store, query: &str, scan: &Scan) -> Result<(Vec<Row>, usize)> {
    // The least name after another has a NUL more, and no UTF-8 has the byte 255.
    let (low, high, size) = match scan {
        Scan::Name(name) => (name.as_bytes().to_vec(), name.as_bytes().to_vec(), usize::MAX),
        Scan::Prefix { prefix, cursor, size, .. } => {
            let low = cursor.as_ref().map_or_else(|| prefix.clone(), |last| format!("{last}\0"));
            (low.into_bytes(), [prefix.as_bytes(), &[u8::MAX]].concat(), *size)
        }
        other => return Err(other.unsupported()),
    };
    let most = i32::try_from(size).unwrap_or(i32::MAX);
    let parameters = [
        (&store.namespace as _, Type::TEXT),
        (&low as _, Type::BYTEA),
        (&high as _, Type::BYTEA),
        (&most as _, Type::INT4),
    ];
    Ok((store.read(query, &parameters).await?, size))
}

fn claim(row: &Row) -> Result<(&[u8], StoredClaim)> {
    let claim = StoredClaim::new(
        column::<&str>(row, "id")?.parse().map_err(garbled)?,
        Limit::from_stored(column::<i32>(row, "tolerates")?.unsigned_abs()),
        column::<i64>(row, "sequence")?.cast_unsigned(),
        String::from_utf8_lossy(column(row, "details")?).into_owned(),
    );
    Ok((column(row, "name")?, claim))
}
