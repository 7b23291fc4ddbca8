//! The two lease calls of a renewal, made directly.
//!
//! etcd-client needs a stream for a keepalive, and cannot read a list of keys above 4 MB.

use http::uri::PathAndQuery;
use prost::Message;
use prost::bytes::Bytes;
use tonic::Request;
use tonic_prost::ProstCodec;

use super::Session;
use crate::error::{Cause, Failure, Reply};

/// `LeaseKeepAliveRequest` and `LeaseTimeToLiveRequest`, which only adds a field to it.
#[derive(Message)]
struct LeaseRequest {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(bool, tag = "2")]
    keys: bool,
}

/// `LeaseKeepAliveResponse` and `LeaseTimeToLiveResponse`, likewise.
#[derive(Message)]
struct LeaseResponse {
    #[prost(int64, tag = "3")]
    ttl: i64,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    keys: Vec<Bytes>,
}

impl Session {
    /// Restarts the lease's TTL.
    pub async fn keep_alive(&self, lease: i64) -> Reply<()> {
        let request = LeaseRequest { id: lease, keys: false };
        let reply = self.lease_call("/etcdserverpb.Lease/LeaseKeepAlive", request).await?;
        if reply.ttl <= 0 {
            return Err(Failure::new(Cause::LeaseGone, "the lease has expired or was revoked"));
        }
        Ok(())
    }

    /// The keys on a lease, as the leader sees them. Writes that another member has answered may be missing.
    pub async fn lease_keys(&self, lease: i64) -> Reply<Vec<Bytes>> {
        let request = LeaseRequest { id: lease, keys: true };
        Ok(self.lease_call("/etcdserverpb.Lease/LeaseTimeToLive", request).await?.keys)
    }

    async fn lease_call(&self, path: &'static str, request: LeaseRequest) -> Reply<LeaseResponse> {
        let mut grpc = self.grpc();
        grpc.ready().await.map_err(|error| Failure::member(error.to_string()))?;
        let path = PathAndQuery::from_static(path);
        Ok(grpc.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }
}
