//! What sealing asks of the relay.

use std::ops::Range;

use waypost_transport::{
    call::{DirectoryRequest, OutboxRequest, Response},
    sealing::{KeyRequest, Listing, Reply, ReportRequest},
};

use crate::{Client, Error, Name, Seq, Seqs, requests::expect};

fn bytes(response: Response) -> Result<Option<Vec<u8>>, Error> {
    expect!(response, Response::Sealing(Reply::Bytes(bytes)) => bytes)
}

pub(super) async fn change_keys(client: &Client, request: KeyRequest) -> Result<(), Error> {
    client.directory(DirectoryRequest::Keys(request)).await.map(drop)
}

pub(super) async fn look_up(client: &Client, peer: &Name) -> Result<Option<Listing>, Error> {
    let response = client.directory(DirectoryRequest::Keys(KeyRequest::Look(peer.clone()))).await?;
    expect!(response, Response::Sealing(Reply::Listing(listing)) => listing)
}

pub(super) async fn claim_package(client: &Client, peer: &Name) -> Result<Option<Vec<u8>>, Error> {
    bytes(client.directory(DirectoryRequest::Keys(KeyRequest::Claim(peer.clone()))).await?)
}

pub(super) async fn fetch_report(client: &Client, by: &Name) -> Result<Option<Vec<u8>>, Error> {
    bytes(client.outbox(by, OutboxRequest::Reports(ReportRequest::Fetch)).await?)
}

pub(super) async fn file_report(client: &Client, to: &Name, report: Vec<u8>) -> Result<(), Error> {
    let request = OutboxRequest::Reports(ReportRequest::File(to.clone(), report));
    match client.outbox(client.name(), request).await {
        // The sender is gone, and nobody is left to tell.
        Ok(_) | Err(Error::Denied(crate::Denial::UnknownPeer(_))) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(super) async fn settled(client: &Client, ranges: Vec<Range<Seq>>) -> Result<Seqs, Error> {
    let request = OutboxRequest::Reports(ReportRequest::Settled(ranges));
    expect!(client.outbox(client.name(), request).await?, Response::Sealing(Reply::Settled(settled)) => settled)
}
