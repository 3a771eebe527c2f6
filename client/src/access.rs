//! The operator's control over who may get in, and do what.

use waypost_transport::{
    access::AccessRequest,
    call::{DirectoryRequest, Response},
};

use crate::{Client, Error, Grant, Name, Rule, Rules, Token, requests::expect};

impl Client {
    /// What a peer was granted and refused. Only viewers and operators may ask about another peer.
    pub async fn rules(&self, name: &Name) -> Result<Rules, Error> {
        expect!(self.access(name, AccessRequest::Rules).await?, Response::Rules(rules) => rules)
    }

    /// For operators: lets a peer do something, and returns its rules.
    pub async fn grant(&self, name: &Name, grant: Grant) -> Result<Rules, Error> {
        self.add_rule(name, Rule { grant, allows: true }).await
    }

    /// For operators: takes exactly this grant back if the peer has it. Otherwise withholds it,
    /// whatever the peer's profile and earlier grants allow. Returns the peer's rules.
    pub async fn ungrant(&self, name: &Name, grant: Grant) -> Result<Rules, Error> {
        self.add_rule(name, Rule { grant, allows: false }).await
    }

    /// For operators: makes a bearer token for a peer. The relay cannot show it again.
    pub async fn token(&self, name: &Name) -> Result<Token, Error> {
        expect!(self.access(name, AccessRequest::Token).await?, Response::Token(token) => token)
    }

    /// For operators: voids a peer's certificates, tokens and invites, and ends its sessions. Its
    /// messages and grants stay, and a new invite or token works.
    pub async fn revoke(&self, name: &Name) -> Result<(), Error> {
        self.access(name, AccessRequest::Revoke).await.map(drop)
    }

    /// For operators: removes a peer, with its credentials, grants and messages.
    pub async fn remove_peer(&self, name: &Name) -> Result<(), Error> {
        self.access(name, AccessRequest::Remove).await.map(drop)
    }

    async fn add_rule(&self, name: &Name, rule: Rule) -> Result<Rules, Error> {
        expect!(self.access(name, AccessRequest::Rule(rule)).await?, Response::Rules(rules) => rules)
    }

    async fn access(&self, name: &Name, request: AccessRequest) -> Result<Response, Error> {
        self.directory(DirectoryRequest::Access(name.clone(), request)).await
    }
}
