//! Looks for a sign that the cluster has lost writes, before the client grants anything.

use std::time::Duration;

use leasehold_core::Result;
use leasehold_core::backend::{DataLoss, Review};

use crate::history::Note;
use crate::namespace::Namespace;

pub(crate) async fn review(namespace: &Namespace, noted: Option<&str>) -> Result<Review> {
    let Namespace { cluster, survey, .. } = namespace;
    survey.ensure_one_cluster(cluster).await?;

    let noted = noted.and_then(Note::parse);
    let mut header = cluster.header().await?;
    if noted.is_some_and(|noted| header.raft_term() < noted.term) {
        header = cluster.committed_header(cluster.timeout).await?;
    }
    let (note, cause) = cluster.history.review(noted, header.cluster_id(), header.raft_term());

    let mut review = Review::default();
    review.note = (Some(note) != noted).then(|| note.to_string());
    review.loss = cause.map(|cause| DataLoss::new(cause, Duration::ZERO));
    review.counter = Some(header.revision().cast_unsigned());
    Ok(review)
}
