//! The namespace's record, which is one row.

use leasehold_core::Result;
use leasehold_core::backend::Record;
use tokio_postgres::types::Type;

use crate::connection::Access;
use crate::error::{column, only_row};
use crate::store::Store;

pub(crate) async fn read(store: &Store) -> Result<Option<Record>> {
    let query = "SELECT version, content FROM @schema@.leasehold_records WHERE namespace = $1";
    let rows = store.read(query, &[(&store.namespace, Type::TEXT)]).await?;
    let Some(row) = rows.first() else { return Ok(None) };
    let version = column::<i64>(row, "version")?.cast_unsigned();
    Ok(Some(Record::new(version, String::from_utf8_lossy(column(row, "content")?))))
}

pub(crate) async fn write(store: &Store, expected: Option<u64>, text: &str) -> Result<bool> {
    let expected = expected.map(u64::cast_signed);
    let text = text.as_bytes();
    let parameters =
        [(&store.namespace as _, Type::TEXT), (&expected as _, Type::INT8), (&text as _, Type::BYTEA)];
    let call = "CALL @schema@.leasehold_write_record($1, $2, $3, $4, NULL)";
    column(&only_row(store.call(Access::Create, call, &parameters).await?)?, "written")
}

pub(crate) async fn erase(store: &Store) -> Result<()> {
    let call = "CALL @schema@.leasehold_erase($1, $2)";
    store.call(Access::Existing, call, &[(&store.namespace, Type::TEXT)]).await?;
    Ok(())
}
