//! openraft's types, and ours for them. Only ours reach the disk and the wire, so that neither
//! changes with openraft's version.

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{BasicNode, EntryPayload, Membership};

use super::runtime::Coroutines;
use crate::store::replica::{Batch, Entry, EntryId, Members, NodeId, Payload, Summary, Term, Vote};

openraft::declare_raft_types!(pub Types: D = Batch, R = (), AsyncRuntime = Coroutines);

pub trait Theirs<T> {
    fn theirs(self) -> T;
}

pub trait Ours<T> {
    fn ours(self) -> T;
}

impl<A: Theirs<B>, B> Theirs<Option<B>> for Option<A> {
    fn theirs(self) -> Option<B> {
        self.map(A::theirs)
    }
}

impl<A: Ours<B>, B> Ours<Option<B>> for Option<A> {
    fn ours(self) -> Option<B> {
        self.map(A::ours)
    }
}

impl Theirs<LeaderId<u64, NodeId>> for Term {
    fn theirs(self) -> LeaderId<u64, NodeId> {
        LeaderId { term: self.number, node_id: self.node }
    }
}

impl Ours<Term> for LeaderId<u64, NodeId> {
    fn ours(self) -> Term {
        Term { number: self.term, node: self.node_id }
    }
}

impl Theirs<VoteOf<Types>> for Vote {
    fn theirs(self) -> VoteOf<Types> {
        openraft::Vote { leader_id: self.term.theirs(), committed: self.is_won }
    }
}

impl Ours<Vote> for VoteOf<Types> {
    fn ours(self) -> Vote {
        Vote { term: self.leader_id.ours(), is_won: self.committed }
    }
}

impl Theirs<LogIdOf<Types>> for EntryId {
    fn theirs(self) -> LogIdOf<Types> {
        openraft::LogId::new(self.term.theirs(), self.index)
    }
}

impl Ours<EntryId> for LogIdOf<Types> {
    fn ours(self) -> EntryId {
        EntryId { term: self.leader_id.ours(), index: self.index }
    }
}

impl Theirs<Membership<NodeId, BasicNode>> for Members {
    fn theirs(self) -> Membership<NodeId, BasicNode> {
        let nodes = self.addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr }));
        let nodes: std::collections::BTreeMap<_, _> = nodes.collect();
        Membership::new(self.voters, nodes).expect("every voter has an address")
    }
}

impl Ours<Members> for &Membership<NodeId, BasicNode> {
    fn ours(self) -> Members {
        let addresses = self.nodes().map(|(&id, node)| (id, node.addr.clone())).collect();
        Members { voters: self.get_joint_config().clone(), addresses }
    }
}

impl Theirs<EntryOf<Types>> for Entry {
    fn theirs(self) -> EntryOf<Types> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Members(members) => EntryPayload::Membership(members.theirs()),
            Payload::Batch(batch) => EntryPayload::Normal(batch),
        };
        openraft::Entry { log_id: self.id.theirs(), payload }
    }
}

impl Ours<Entry> for EntryOf<Types> {
    fn ours(self) -> Entry {
        let payload = match self.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Membership(members) => Payload::Members((&members).ours()),
            EntryPayload::Normal(batch) => Payload::Batch(batch),
        };
        Entry { id: self.log_id.ours(), payload }
    }
}

impl Theirs<SnapshotMetaOf<Types>> for Summary {
    fn theirs(self) -> SnapshotMetaOf<Types> {
        let (since, members) = (Some(self.members_id.theirs()), self.members.theirs());
        let last_membership = StoredMembershipOf::<Types>::new(since, members);
        openraft::SnapshotMeta { last_log_id: Some(self.id.theirs()), last_membership }
    }
}
