//! Bindings.

use plainsail_amqp::wire::FieldTable;

use super::{Destination, Topology};
use crate::model::{BindingDefinition, Error, ExchangeKey, arguments};
use crate::store::Id;

/// What makes two bindings of one source the same: destination, key and encoded arguments.
pub(super) type Identity = (Destination, String, Vec<u8>);

/// A binding's source and destination.
type Ends = (ExchangeKey, Destination);

pub struct Binding {
    pub source: ExchangeKey,
    pub destination: Destination,
    pub key: String,
    pub arguments: FieldTable,
    encoded_arguments: Vec<u8>,
    pub(super) is_stored: bool,
    /// False from its removal until it is swept.
    pub(super) is_live: bool,
}

impl Topology {
    pub fn binding(&self, id: Id) -> Option<&Binding> {
        self.bindings.get(&id).filter(|binding| binding.is_live)
    }

    pub fn binding_ids_from(&self, key: ExchangeKey) -> impl Iterator<Item = Id> {
        let all = self.exchanges[key].outgoing.iter();
        all.filter(|((to, ..), _)| !self.remains.has(*to)).map(|(_, &id)| id)
    }

    /// Those that lead from an exchange.
    pub fn bindings_from(&self, key: ExchangeKey) -> impl Iterator<Item = &Binding> {
        self.binding_ids_from(key).map(|id| &self.bindings[&id])
    }

    pub fn binding_ids_to(&self, to: Destination) -> impl Iterator<Item = Id> {
        self.all_binding_ids_to(to).filter(|&id| !self.has_remains() || self.binding(id).is_some())
    }

    /// Dead ones too.
    pub(super) fn all_binding_ids_to(&self, to: Destination) -> impl Iterator<Item = Id> {
        let from_first = self.bindings_by_destination.range((to, Id::default())..);
        from_first.take_while(move |found| found.0 == to).map(|found| found.1)
    }

    pub fn find_binding(&self, ends: Ends, like: &BindingDefinition) -> Result<Option<Id>, Error> {
        let identity = (ends.1, like.key.clone(), arguments::canonical(&like.arguments)?);
        Ok(self.exchanges[ends.0].outgoing.get(&identity).copied())
    }

    /// Whether `add_binding` would take it.
    pub fn check_binding(
        &self,
        source: ExchangeKey,
        wanted: &BindingDefinition,
    ) -> Result<(), Error> {
        self.exchanges[source].router.check(&wanted.key, &wanted.arguments)
    }

    /// It must not exist yet.
    pub fn add_binding(
        &mut self,
        id: Id,
        (source, destination): Ends,
        BindingDefinition { key, arguments, .. }: &BindingDefinition,
        is_stored: bool,
    ) -> Result<(), Error> {
        let encoded_arguments = arguments::canonical(arguments)?;
        let exchange = &mut self.exchanges[source];
        exchange.router.add(id, destination, key, arguments)?;
        exchange.outgoing.insert((destination, key.clone(), encoded_arguments.clone()), id);
        exchange.live_bindings += 1;
        self.bindings_by_destination.insert((destination, id));
        let (key, arguments) = (key.clone(), arguments.clone());
        let binding = Binding {
            source,
            destination,
            key,
            arguments,
            encoded_arguments,
            is_stored,
            is_live: true,
        };
        self.bindings.insert(id, binding);
        self.sweep_one();
        Ok(())
    }

    /// For a dead one, unless that has been done.
    pub(super) fn free_binding(&mut self, id: Id) {
        let Some(binding) = self.bindings.remove(&id) else { return };
        let Binding { source, destination, key, encoded_arguments, .. } = binding;
        self.bindings_by_destination.remove(&(destination, id));
        let exchange = &mut self.exchanges[source];
        exchange.router.remove(id, &key);
        exchange.outgoing.remove(&(destination, key, encoded_arguments));
    }
}
